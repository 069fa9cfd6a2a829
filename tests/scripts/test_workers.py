"""Workers that are driven one attempt at a time, so that a test picks who does what, and when."""

import itertools
import secrets
from contextlib import ExitStack

import pytest

from orchestrator import (
    Orchestrator,
    Status,
    StepFailed,
    Steps,
    current_script,
    each,
    race,
    script,
    seconds,
    side_effect,
    until,
)
from orchestrator.model.commands import Claim, Claimant, Finish, Wake
from orchestrator.model.state import TIMER_WAITLIST, UNSENT_WAITLIST
from orchestrator.runtime.worker.context import Context
from orchestrator.runtime.worker.host import Host
from orchestrator.store import due_work
from tests.scripts import steps
from tests.scripts.steps import add, double, go, note, quadruple, refuse

beginnings = []


class Worker:
    """An engine of its own, which shares nothing with the others but the database."""

    def __init__(self, database_url):
        self.engine = Orchestrator(steps, __name__, database_url=database_url)
        self.runtime = self.engine.runtime
        self.executor = self.runtime.new_executor(Host())

    def _first_in(self, waitlist):
        with self.runtime.store.database.read() as connection:
            return [(row.run_id, row.seq) for row in due_work.due(connection, waitlist, 2**62, 1)]

    def claim(self):
        registry = self.engine.registry
        claimant = Claimant("worker", self.runtime.lease, None, registry.tasks, registry.workflows)
        return next(iter(self.runtime.call(Claim(self._first_in(UNSENT_WAITLIST), claimant)).attempts), None)

    def finish(self, attempt):
        executed = self.executor.execute(Context(attempt, None))
        finished = self.runtime.call(Finish(attempt.run_id, attempt.seq, attempt.token, executed.outcome))
        if executed.script and (follow_up := self.executor.scripts.settle(executed, finished.decided)):
            follow_up()

    def step(self):
        """Returns False if there was nothing to do."""
        if attempt := self.claim():
            self.finish(attempt)
        elif timers := self._first_in(TIMER_WAITLIST):
            self.runtime.call(Wake(timers))
        else:
            return False
        return True

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.executor.close()
        self.engine.close()


@script
def everything() -> Steps[list]:
    beginnings.append(True)
    me, heard = current_script(), []
    drawn = [me.random.random(), me.now(), (yield from side_effect(secrets.token_hex))]
    seen = [(yield from double(1)), (yield seconds(0)), (yield [double(2), quadruple(2), lambda: 9])]
    seen.append((yield from each([1, 2], double)))
    seen.append((yield from race(double(3), seconds(3600))).value)
    try:
        yield refuse()
    except StepFailed as error:
        seen.append(error.failure.message)
    me.on(add, heard.append)
    seen += [(yield from until(lambda: heard)), heard, (yield go.wait()), me.version("flag")]
    return [*seen, (yield from note(repr(drawn))) == repr(drawn)]


EVERYTHING = [2, None, [4, 8, 9], [2, 4], 6, "no", True, [5], None, True, True]


def start_everything(worker):
    beginnings.clear()
    run = worker.engine.start(everything())
    run.signal(add, 5)
    run.signal(go)
    return run


def test_the_result_is_the_same_when_the_engine_restarts_after_every_yield(database_url):
    with Worker(database_url) as first:
        run = start_everything(first)
        while first.step():
            pass
        assert (run.result(seconds(30)), len(beginnings)) == (EVERYTHING, 1)

        run, busy = start_everything(first), True
        while busy:
            with Worker(database_url) as restarted:
                busy = restarted.step()
        assert run.result(seconds(30)) == EVERYTHING
        assert len(beginnings) > run.row().info.script.yield_number


@pytest.mark.parametrize("count", [2, 3])
def test_workers_that_take_turns_each_catch_up_from_where_they_were(database_url, count):
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(database_url)) for _ in range(count)]
        run = start_everything(workers[0])
        for worker in itertools.cycle(workers):
            if not worker.step():
                break
        assert run.result(seconds(30)) == EVERYTHING
        assert 1 < len(beginnings) <= count


@script
def branching() -> Steps[list[str]]:
    heard = []
    current_script().on(add, heard.append)
    yield double(1)
    first = yield from note(f"heard {heard}")
    yield note("later")
    return [first, f"in the end {heard}"]


@script
def racing() -> Steps[list[str]]:
    winner = yield from race(double(1), add.wait())
    first = yield from note(f"won by {winner.index}")
    return [first, f"still {winner.index}"]


@pytest.mark.parametrize(
    ("flow", "signal_first", "expected"),
    [
        (branching, True, ["heard [5]", "in the end [5]"]),
        (branching, False, ["heard []", "in the end [5]"]),
        (racing, True, ["won by 1", "still 1"]),
        (racing, False, ["won by 0", "still 0"]),
    ],
)
def test_replay_takes_the_branch_of_whichever_came_first(database_url, flow, signal_first, expected):
    with Worker(database_url) as first:
        run = first.engine.start(flow())
        first.step()
        task = first.claim()
        happenings = [lambda: run.signal(add, 5), lambda: first.finish(task)]
        for happen in happenings if signal_first else reversed(happenings):
            happen()
        while run.status is Status.RUNNING:
            with Worker(database_url) as restarted:
                assert restarted.step()
        assert run.result() == expected


def test_an_outcome_does_not_overtake_a_signal_that_came_while_the_script_was_deciding(database_url):
    with Worker(database_url) as worker:
        run = worker.engine.start(branching())
        worker.step()
        task = worker.claim()
        run.signal(add, 1)
        decision = worker.claim()
        run.signal(add, 2)
        worker.finish(task)
        worker.finish(decision)
        while worker.step():
            pass
        assert run.result(seconds(30))[0] == "heard [1, 2]"
