"""An application's middleware."""

import asyncio
from contextlib import contextmanager, suppress

import pytest

from orchestrator import (
    AlreadyStarted,
    DefinitionError,
    Fail,
    Invalid,
    Middleware,
    Orchestrator,
    RunFailed,
    Signal,
    Steps,
    graph,
    script,
    side_effect,
    task,
)
from orchestrator.testing import Sandbox
from orchestrator_web import create_app
from tests.application import shop

go = Signal("go", int)


@task
def plain() -> int:
    return 1


@task
async def awaited() -> int:
    return 2


@script
def flow(size: int) -> Steps[int]:
    return (yield from go.wait()) + (yield from plain()) + (yield from awaited())


class Noting(Middleware):
    def __init__(self, name, notes):
        self.name, self.notes = name, notes

    def note(self, what):
        self.notes.append(f"{self.name}>{what}")
        yield
        self.notes.append(f"{self.name}<")

    def start(self, start):
        yield from self.note(f"{start.workflow}{start.arguments}")

    def signal(self, signal):
        yield from self.note(f"{signal.name}={signal.payload}")

    def attempt(self, attempt):
        yield from self.note(attempt.task)


class Awaiting(Noting):
    async def async_attempt(self, attempt):
        await asyncio.sleep(0)
        self.notes.append(f"{self.name}>>{attempt.task}")
        result = yield
        self.notes.append(f"{self.name}<<{result}")


def test_the_first_middleware_is_outermost_around_starts_signals_and_attempts():
    notes = []
    with Sandbox(middleware=[Noting("a", notes), Awaiting("b", notes), Noting("c", notes)]) as workflows:
        run = workflows.start(flow(7))
        assert " ".join(notes) == "a>flow{'size': 7} b>flow{'size': 7} c>flow{'size': 7} c< b< a<"
        notes.clear()
        run.signal(go, 4)
        assert run.result() == 7
    assert " ".join(note for note in notes[3:-3]) == (
        "a>plain b>plain c>plain c< b< a< a>awaited b>>awaited c>awaited c< b<<2 a<"
    )
    assert notes[:3] + notes[-3:] == ["a>go=4", "b>go=4", "c>go=4", "c<", "b<", "a<"]


def test_what_the_caller_has_set_reaches_the_run_from_every_kind_of_start(workflows):
    async def start():
        return await (await shop.engine.aio.start(shop.report())).result()

    token = shop.tenant.set("acme")
    try:
        shop.engine.start_many([shop.report(), shop.report()])
        shop.engine.start_by_name("report")
        create_app(shop.engine).test_client().post("/trigger-workflow", json={"workflowType": "report"})
        assert asyncio.run(start()) == "acme"
    finally:
        shop.tenant.reset(token)
    assert [call.result for call in workflows.calls()] == ["acme"] * 5


def test_a_hook_refuses_a_signal_by_any_route_and_nothing_is_stored():
    class Guard(Middleware):
        def signal(self, signal):
            raise Invalid(f"Nobody may signal {signal.workflow_id}.")

    with Sandbox(middleware=[Guard()]) as workflows:
        run = workflows.start(flow(1), id="one")
        with pytest.raises(Invalid, match="signal one"):
            workflows.start(flow(1), id="one", signal=go, payload=1)
        reply = create_app(workflows).test_client().post("/workflows/one/signals/go", json=1)
        assert (reply.status_code, "Nobody may" in reply.text) == (400, True)
        assert run.describe().signals == []


def test_a_hook_cannot_hide_an_error_or_lose_a_result():
    class Careless(Middleware):
        def start(self, start):
            with suppress(AlreadyStarted):
                yield

        attempt = start

        async def async_attempt(self, attempt):
            with suppress(Fail):
                yield

    with Sandbox(middleware=[Careless()]) as workflows:
        assert workflows.start(flow(1), signal=go, payload=4).result() == 7
        run = workflows.start(flow(1), id="one")
        with pytest.raises(AlreadyStarted):
            workflows.start(flow(1), id="one")
        workflows.fail(awaited, Fail("no"))
        run.signal(go, 1)
        with pytest.raises(RunFailed, match="no"):
            run.result()


def test_a_hook_may_be_a_context_manager_and_may_replace_an_error():
    class Translating(Middleware):
        @contextmanager
        def attempt(self, attempt):
            try:
                yield
            except ZeroDivisionError as error:
                raise Fail("It will never work.") from error

    @script
    def divide() -> Steps[float]:
        return (yield from side_effect(lambda: 1 / 0))

    with Sandbox(middleware=[Translating()]) as workflows, pytest.raises(RunFailed, match="never work"):
        workflows.result(divide())


def test_what_a_hook_adds_to_a_start_is_checked():
    class Tagging(Middleware):
        def start(self, start):
            start.tags["size"] = start.arguments["size"]

    @graph
    def sized(start, size: list[int]): ...

    with Sandbox(middleware=[Tagging()]) as workflows:
        assert workflows.start(flow(3)).describe().tags == {"size": 3}
        with pytest.raises(Invalid, match="tag 'size'"):
            workflows.start(sized([1]))


class AsyncStart(Middleware):
    async def start(self, start): ...


class NoYield(Middleware):
    async def async_attempt(self, attempt): ...


@pytest.mark.parametrize(
    ("given", "remedy"),
    [
        (shop.Tenants(), "takes a list"),
        ([shop.Tenants], "instance"),
        ([AsyncStart()], "plain `def`"),
        ([NoYield()], "that yields"),
    ],
)
def test_mistaken_middleware_is_refused_with_the_remedy(given, remedy):
    with pytest.raises(DefinitionError, match=remedy):
        Orchestrator(plain, middleware=given)
