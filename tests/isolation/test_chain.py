"""The chain of middleware around starts, signals and attempts."""

import contextvars

import pytest
from msgspec.structs import replace

from orchestrator import AlreadyStarted, Node, Orchestrator, Signal, Start, graph
from orchestrator.runtime.chain import Chain, Interceptor
from tests.isolation.flows import one_step

go = Signal("go", int)
mark = contextvars.ContextVar("mark", default=None)


@graph
def waits(start: Start) -> Node[int]:
    return start.then(go.wait())


class Noting(Interceptor):
    def __init__(self, name, notes):
        self.name, self.notes = name, notes

    def _around(self, what, subject):
        self.notes.append(f"{self.name} before {what}")
        try:
            return (yield subject)
        finally:
            self.notes.append(f"{self.name} after {what}")

    def start(self, command):
        return self._around("start", command)

    def signal(self, command):
        return self._around("signal", command)

    def attempt(self, context):
        return self._around("attempt", context)


def test_the_first_middleware_is_outermost_and_tracing_is_outside_that():
    notes = []
    chain = Chain([Noting("a", notes), Noting("b", notes)], Noting("tracing", notes), lambda: True)

    with pytest.raises(StopIteration):
        chain.attempt(None, lambda _: next(iter(())))

    names = ["tracing", "a", "b"]
    assert notes == [f"{name} before attempt" for name in names] + [f"{name} after attempt" for name in names[::-1]]


def test_starts_and_signals_pass_through_the_chain_and_other_verbs_do_not():
    notes = []
    with Orchestrator(waits, eager=True) as engine:
        engine.runtime.chain = Chain([Noting("a", notes)])
        run = engine.start(waits())
        run.pause()
        run.signal(go, 1)

    assert notes == ["a before start", "a after start", "a before signal", "a after signal"]


def test_each_start_of_a_batch_is_wrapped_on_its_own():
    found, refused = [], []

    class SameId(Interceptor):
        def start(self, command):
            found.append(mark.get())
            mark.set("taken")
            try:
                return (yield replace(command, workflow_id="same"))
            except AlreadyStarted:
                refused.append(mark.get())
                raise

    with Orchestrator(waits, eager=True) as engine:
        engine.runtime.chain = Chain([SameId()])
        with pytest.raises(AlreadyStarted):
            engine.start_many([waits(), waits()])

        assert (found, refused, mark.get(), engine.count()) == ([None, None], ["taken"], None, 1)


def test_what_middleware_sets_reaches_an_async_handler_and_it_sees_the_awaited_result():
    class Marking(Interceptor):
        def attempt(self, context):
            mark.set("set")
            return (yield context).upper()

    async def handler():
        return mark.get()

    with Orchestrator(waits, eager=True) as engine:
        engine.runtime.chain = Chain([Marking()])
        assert engine.start(one_step(handler)).result() == "SET"
