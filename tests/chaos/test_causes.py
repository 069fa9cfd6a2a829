"""The chaos run proves little unless its rule about repeats can fail."""

import pytest

from orchestrator.model.bounds import SECOND
from orchestrator.model.events import Event, EventType
from orchestrator.model.failure import Failure
from tests.chaos.causes import Fault, needless_repeats
from tests.faults.stored import Happened, StoredRun
from tests.support.ledger import Entry

WORKER, OTHER_WORKER = frozenset({100}), frozenset({200})


class Row:
    workflow_id = "w"


def is_needless(faults=(), failure="WorkerLost", raised=None, transactional=False):
    """Worker 100 claims a node at 10 s, and its claim is given up at 15 s. Worker 200 then runs the handler again."""
    events = [
        (10, Event(EventType.STARTED, 1, "step", 1)),
        (15, Event(EventType.ATTEMPT_FAILED, 1, "step", 1, failure=Failure(failure, ""))),
        (16, Event(EventType.STARTED, 1, "step", 2)),
        (17, Event(EventType.SUCCEEDED, 1, "step", 2)),
    ]
    history = [Happened(id, at * SECOND, event.type, event) for id, (at, event) in enumerate(events, 1)]
    node = {"run": "r", "seq": 1, "node": "step", "transactional": transactional}
    entries = [
        Entry("attempt", {**node, "attempt": 1, "worker": 100}, 100, 10.1),
        Entry("attempt", {**node, "attempt": 2, "worker": 200}, 200, 16.1),
        *([Entry("raised", {**node, "attempt": 1, "error": raised}, 100, 11)] if raised else []),
    ]
    return any(needless_repeats({"r": StoredRun(Row(), of_node={1: history})}, entries, list(faults)))


def test_a_lost_lease_alone_is_no_cause():
    assert is_needless()


def test_a_failure_is_a_cause_only_if_the_handler_itself_raised_it_or_overran():
    assert not is_needless(failure="ValueError", raised="ValueError")
    assert not is_needless(failure="Timeout")
    assert is_needless(failure="SystemExit")
    assert is_needless(raised="CancelledError")


@pytest.mark.parametrize(
    ("began", "ended", "stopped", "needless"),
    [(11, 12, WORKER, False), (11, 12, OTHER_WORKER, True), (2, 8, WORKER, True), (15.5, 20, WORKER, True)],
    ids=["in time", "another worker", "before the claim", "after the loss"],
)
def test_a_fault_is_a_cause_only_if_it_stopped_that_worker_during_that_claim(began, ended, stopped, needless):
    assert is_needless([Fault("frozen", "worker", began, ended, stopped)]) is needless


def test_a_cut_connection_is_a_cause_only_for_a_transactional_task():
    cut = Fault("cut", "postgres", 11, 11, disconnected=WORKER)
    assert (is_needless([cut]), is_needless([cut], transactional=True)) == (True, False)
