"""The small views that several reads share."""

from orchestrator.client.times import to_time
from orchestrator.client.views.base import ActivityState, AttemptError, FailureView, RunSummary
from orchestrator.model.failure import Failure
from orchestrator.model.state import FailedAttempt, Run, State

_ACTIVITY_STATES = {
    State.RUNNING: ActivityState.STARTED,
    State.SUCCEEDED: ActivityState.COMPLETED,
    State.FAILED: ActivityState.FAILED,
    State.SKIPPED: ActivityState.SKIPPED,
    State.CANCELED: ActivityState.CANCELED,
}


def activity_state(state: State, failure: Failure | None) -> ActivityState:
    if state is State.FAILED and failure and failure.type == "Timeout":
        return ActivityState.TIMED_OUT
    return _ACTIVITY_STATES.get(state, ActivityState.SCHEDULED)


def failure_view(failure: Failure | None, traceback: bool = True) -> FailureView | None:
    return _view(failure, traceback) if failure else None


def attempt_error(failed: FailedAttempt, traceback: bool = True) -> AttemptError:
    return AttemptError(attempt=failed.attempt, time=to_time(failed.at), failure=_view(failed.failure, traceback))


def _view(failure: Failure, traceback: bool) -> FailureView:
    trace = failure.traceback if traceback else None
    return FailureView(type=failure.type, message=failure.message, traceback=trace, node=failure.node)


def summary(run: Run, last_failure: Failure | None) -> RunSummary:
    """`last_failure` is that of the run's last task."""
    info, last = run.info, run.info.last_task
    return RunSummary(
        workflow_id=run.workflow_id,
        run_id=run.id,
        workflow_type=run.workflow,
        status=run.status,
        start_time=to_time(run.started_at),
        close_time=to_time(run.closed_at),
        last_activity=last.action if last else None,
        last_activity_state=activity_state(last.state, last_failure) if last else None,
        task_queue=run.queue,
        history_length=run.events,
        parent_workflow_id=run.parent_workflow_id,
        stage=info.stage,
        paused=info.paused,
        sealed=bool(info.key_ids),
        blocked=run.blocked,
        in_doubt=info.in_doubt.names if info.in_doubt else [],
        in_doubt_count=info.in_doubt.count if info.in_doubt else 0,
        standing=info.standing.names if info.standing else [],
        standing_count=info.standing.count if info.standing else 0,
        tags=info.tags,
    )
