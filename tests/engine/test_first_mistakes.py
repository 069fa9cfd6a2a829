"""What newcomers write by mistake gets a message with the remedy."""

from datetime import datetime, timedelta
from decimal import Decimal

import pytest

from orchestrator import (
    DefinitionError,
    Invalid,
    Node,
    Orchestrator,
    RunFailed,
    Start,
    Steps,
    current,
    days,
    each,
    graph,
    script,
    task,
)
from tests.engine.steps import calls, do, double, go, step, undoable

DAY = days(1)


@pytest.mark.parametrize(
    ("write", "remedy"),
    [
        (lambda start: double(start.then(double(1))), r"give it the \.out"),
        (lambda start: start.then(double(double(1))), "not the step or its node"),
        (lambda start: double(1).then(double(2)), r"Write start\.then"),
        (lambda start: start.then(each(double, [1])), "the items first"),
        (lambda start: start.then(go), r"Use its \.wait\(\)"),
        (lambda start: start.then([double(1), double(2)]), "all_of"),
    ],
)
def test_a_mistake_in_a_graph_names_its_line_and_remedy(engine, write, remedy):
    @graph
    def flow(start: Start) -> None:
        write(start)

    with pytest.raises(DefinitionError, match=rf"test_first_mistakes.py, line \d+: .*({remedy})"):
        engine.start(flow())


def test_a_graph_that_forgets_its_start_is_refused_where_it_is_defined():
    with pytest.raises(DefinitionError, match="must be `start: Start`"):

        @graph
        def flow(order_id: int) -> None: ...


def test_a_script_that_yields_from_a_duration_is_told_what_to_write(engine):
    @script
    def flow() -> Steps[None]:
        yield from days(1)

    assert "yield from sleep(days(1))" in engine.start(flow()).row().blocked


@graph
def child(start: Start) -> None:
    start.then(do("child"))


@pytest.mark.parametrize("make", [lambda: do("lost"), child, lambda: go.send("somebody")])
def test_a_task_that_makes_a_step_and_drops_it_fails(engine, make):
    @task
    def outer() -> None:
        make()

    @graph
    def flow(start: Start) -> None:
        start.then(outer())

    with pytest.raises(RunFailed, match=r"test_first_mistakes.py, line \d+: The step \w+ is made but never runs"):
        engine.start(flow()).result()


def test_a_task_may_start_runs_and_children_and_call_plain_functions(engine):
    @task
    async def outer() -> int:
        current().start_child(child())
        current().signal_parent(go)
        engine.start(child())
        return double.fn(2)

    @graph
    def flow(start: Start) -> Node[int]:
        return start.then(outer())

    assert engine.start(flow()).result() == 4
    assert calls == ["child", "child"]


def test_a_result_that_a_timeout_skipped_names_the_wait(engine):
    @graph
    def flow(start: Start) -> Node[str]:
        return start.then(undoable("charge")).then(go.wait(timeout=days(1))).then(step("pack")).then(step("ship"))

    with pytest.raises(RunFailed, match="SignalTimeout in go: No 'go' signal came in time"):
        engine.start(flow()).result()
    assert calls == ["charge", "undo charge"]


@graph
def bill(start: Start, price: Decimal = Decimal(1), at: datetime | None = None, grace: timedelta = DAY) -> None:
    pass


def test_a_process_without_the_code_checks_decimals_and_times_and_keeps_the_order_of_parameters(database_url):
    with Orchestrator(bill, database_url=database_url) as served, served.running():
        pass
    with Orchestrator(double, database_url=database_url) as client:
        for name, wrong in (("price", "9,90"), ("at", "tomorrow"), ("grace", "a while")):
            with pytest.raises(Invalid, match=f"wrong at '{name}'"):
                client.start_by_name("bill", {name: wrong})
        run = client.start_by_name("bill", {"grace": "PT5M", "at": "2027-01-02 09:00", "price": "9.90"}).describe()
        assert (run.input_names, run.input[0]) == (["price", "at", "grace"], '"9.90"')


def test_arguments_are_shown_with_their_names_in_the_order_of_the_parameters(engine):
    run = engine.start_by_name(engine.start(bill()).row().workflow, {"grace": "PT5M", "price": "2"}).describe()
    assert dict(zip(run.input_names, run.input, strict=True)) == {"price": '"2"', "at": "null", "grace": '"PT5M"'}
    assert run.input_names == ["price", "at", "grace"]
