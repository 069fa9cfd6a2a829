"""Whatever a handler sets or raises stays with its own attempt."""

import asyncio
import contextvars
import decimal
import logging
import signal
import threading

import pytest

from orchestrator import Fail, RunFailed, Skip, Start, Status, Steps, current_script, graph, script, side_effect
from orchestrator.model.state import State
from tests.isolation.flows import PATIENCE, call, one_step
from tests.support import insides
from tests.support.waiting import eventually

tenant = contextvars.ContextVar("tenant", default=None)


class Odd(BaseException):
    pass


def careless():
    tenant.set("acme")
    decimal.getcontext().prec = 3


async def careless_coroutine():
    careless()


def seen():
    return [tenant.get(), decimal.getcontext().prec]


def raising(error):
    def handler():
        raise error

    return handler


def step_of(engine, run):
    run.wait(PATIENCE)
    return next(node for node in insides.stored_nodes(engine, run.run_id) if node.spec.name == "step")


@graph
def careless_graph(start: Start) -> None:
    careless()


@script
def careless_script() -> Steps[None]:
    careless()
    yield from side_effect(careless)


@pytest.mark.parametrize(
    "make",
    [lambda: one_step(careless), lambda: one_step(careless, 30), lambda: one_step(careless_coroutine), careless_script],
    ids=["task", "task with a timeout", "async task", "script and side effect"],
)
def test_what_an_attempt_sets_reaches_neither_the_next_nor_the_caller(engine, make):
    before = seen()
    engine.start(make()).result(PATIENCE)

    assert engine.start(one_step(seen)).result(PATIENCE) == before == seen()


def test_what_a_graph_function_sets_on_a_worker_stays_there(workflows):
    @script
    def parent() -> Steps[None]:
        yield from careless_graph()

    before = seen()
    workflows.result(parent())

    assert workflows.result(one_step(seen)) == before == seen()


def test_an_eager_attempt_sees_the_tests_context_but_not_that_of_an_attempt_that_waits_for_it(workflows):
    def outer():
        tenant.set("outer")
        return workflows.result(one_step(tenant.get))

    def test():
        tenant.set("the test's")
        return workflows.result(one_step(outer))

    assert contextvars.copy_context().run(test) == "the test's"


@pytest.mark.parametrize("replays", [False, True])
def test_a_script_keeps_its_own_context_across_yields(workflows, replays):
    @script
    def remembers() -> Steps[list]:
        token = tenant.set("mine")
        elsewhere = yield from side_effect(tenant.get)
        mine = tenant.get()
        tenant.reset(token)
        return [mine, elsewhere]

    if replays:
        workflows.replay_every_yield()
    assert workflows.result(remembers()) == ["mine", None]


@pytest.mark.parametrize("error", [Odd, KeyboardInterrupt, GeneratorExit, SystemExit, StopIteration])
@pytest.mark.parametrize("timeout", [None, 30])
def test_anything_that_a_handler_raises_is_a_failed_attempt(engine, error, timeout):
    step = step_of(engine, engine.start(one_step(raising(error), timeout)))

    assert [one.failure.type for one in step.info.errors] == [error.__name__] * 2


@pytest.mark.parametrize("error", [Odd, KeyboardInterrupt, asyncio.CancelledError])
def test_anything_that_a_script_raises_blocks_only_its_run(engine, error):
    @script
    def broken() -> Steps[None]:
        yield from side_effect(lambda: 1)
        raise error

    run = engine.start(broken())

    assert error.__name__ in eventually(lambda: run.row().blocked)
    assert engine.start(one_step(lambda: 1)).result(PATIENCE) == 1


def test_a_real_ctrl_c_in_a_handler_stops_an_eager_test(workflows):
    with pytest.raises(KeyboardInterrupt):
        workflows.start(one_step(lambda: signal.raise_signal(signal.SIGINT)))
    assert len(workflows.calls(call)) == 1


@pytest.mark.parametrize("outcome", [pytest.fail, pytest.skip, pytest.xfail])
@pytest.mark.parametrize("timeout", [None, 30])
def test_pytests_outcomes_in_a_handler_end_an_eager_test(workflows, outcome, timeout):
    with pytest.raises(outcome.Exception):
        workflows.start(one_step(lambda: outcome("enough"), timeout))


@pytest.mark.parametrize(
    ("members", "state", "attempts", "in_doubt"),
    [
        ([Fail("declined")], State.FAILED, 1, False),
        ([Skip(), ExceptionGroup("inner", [Fail("declined")])], State.FAILED, 1, False),
        ([OSError(), Fail("declined")], State.FAILED, 1, True),
        ([Skip(), Skip()], State.SKIPPED, 1, False),
        ([Skip(), OSError()], State.FAILED, 2, True),
    ],
)
def test_an_exception_group_is_read_by_its_members(workflows, members, state, attempts, in_doubt):
    step = step_of(workflows, workflows.start(one_step(raising(ExceptionGroup("several", members)))))

    assert (step.state, step.info.attempt, step.info.in_doubt) == (state, attempts, in_doubt)


def test_a_fail_in_a_task_group_keeps_its_message(engine):
    async def decline():
        raise Fail("card declined")

    async def charge():
        async with asyncio.TaskGroup() as group:
            group.create_task(decline())
            group.create_task(asyncio.Event().wait())

    with pytest.raises(RunFailed, match="Fail in step: card declined"):
        engine.start(one_step(charge)).result(PATIENCE)


def test_runs_go_on_while_a_scripts_finally_or_a_log_handler_hangs(live):
    """Each hangs until another run has completed, which needs the committer."""
    hanging, go_on = threading.Semaphore(0), threading.Semaphore(0)

    def hang(*_):
        hanging.release()
        go_on.acquire(timeout=PATIENCE.seconds)

    class Finalized:
        __del__ = hang

    @script
    def lingers() -> Steps[None]:
        current_script().log.warning("hello")
        _kept = Finalized()
        try:
            yield from side_effect(lambda: 1)
            yield PATIENCE * 10
        finally:
            hang()

    logger, handler = logging.getLogger("orchestrator.workflow"), logging.Handler()
    handler.emit = hang
    live.start(one_step(lambda: 1)).result(PATIENCE)
    live._binding.service.worker.executor.scripts.keep_at_most(0)
    logger.addHandler(handler)
    try:
        run = live.start(lingers())
        for _place in ("the log handler", "finally", "the finalizer"):
            assert hanging.acquire(timeout=PATIENCE.seconds)
            assert live.start(one_step(lambda: 2)).result(PATIENCE / 4) == 2
            go_on.release()
        assert run.status is Status.RUNNING
    finally:
        logger.removeHandler(handler)
        go_on.release(100)


def test_a_graphs_log_line_is_not_handled_on_the_committers_thread(live, caplog):
    @graph
    def speaks(start: Start) -> None:
        start.log("hello")

    with caplog.at_level(logging.INFO, "orchestrator.workflow"):
        live.start(speaks()).wait(PATIENCE)
        [record] = eventually(lambda: [record for record in caplog.records if record.message == "hello"])

    assert "logging" in record.threadName
