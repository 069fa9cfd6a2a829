"""Mistakes in a definition are refused where they are made."""

import inspect

import pytest
from pydantic import BaseModel

from orchestrator import (
    DefinitionError,
    Invalid,
    Limit,
    Node,
    Orchestrator,
    Retry,
    Start,
    all_of,
    current,
    graph,
    seconds,
    sleep,
    task,
)
from tests.engine.steps import do, double, go, step


@pytest.mark.parametrize(
    "use", [bool, list, str, len, lambda out: f"{out}", lambda out: out == 1, lambda out: out > 1, lambda out: out + 1]
)
def test_using_a_later_result_as_a_value_names_the_line(engine, use):
    @graph
    def flow(start: Start) -> None:
        use(start.then(double(1)).out)

    with pytest.raises(DefinitionError, match=r"test_authoring.py, line \d+: `.out` stands for a later result"):
        engine.start(flow())


def test_a_step_that_is_never_placed_names_its_line(engine):
    @graph
    def flow(start: Start) -> None:
        do("forgotten")

    line = inspect.currentframe().f_lineno - 2
    with pytest.raises(DefinitionError, match=f"line {line}: The step do is made but never placed"):
        engine.start(flow())


class Receipt(BaseModel):
    charge_id: str


@task
def charge() -> Receipt:
    return Receipt(charge_id="1")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda start: start.then(do(start.then(charge()).out.chargeid)), "Did you mean 'charge_id'"),
        (lambda start: start.then(do), "Call it with its arguments"),
        (lambda start: start.then(double("many")), "argument 'value' of double"),
        (lambda start: start.then(double(1, 2)), "called wrongly"),
        (lambda start: start.then(go.wait()).timed_out, "no timeout"),
        (lambda start: start.then(sleep(5)), "must be a timedelta"),
        (lambda start: start.then(step("a")).then(step("a")), "Two nodes are named 'a'"),
        (lambda start: all_of(do("a")), "needs one or more nodes"),
        (lambda start: (lambda a: a.failed.then(do(a.out)))(start.then(do("a"))), "could never run"),
        (lambda start: start.then(do("a").undo(lambda result: do(result), in_doubt=True)), "no result"),
        (lambda start: 5, "must return a node or None"),
    ],
)
def test_a_mistake_in_a_graph_is_refused_at_the_start(engine, build, message):
    @graph
    def flow(start: Start):
        return build(start)

    with pytest.raises(Invalid, match=message):
        engine.start(flow(), id="refused")
    with pytest.raises(LookupError):
        engine.run("refused").row()


def plain(customer_id: str) -> None: ...


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: task(retries=3)(plain), "Did you mean 'retry'"),
        (lambda: task(retry=3)(plain), r"Retry\(attempts=3\)"),
        (lambda: task(timeout=5)(plain), "must be a timedelta"),
        (lambda: task(name="a/b")(plain), "no '/'"),
        (lambda: task(queue="a.retry")(plain), "not end in"),
        (lambda: task(limit=Limit(1, key="{customer}"))(plain), "Did you mean 'customer_id'"),
        (lambda: task(undo=double)(plain), "double needs 'value'"),
        (lambda: graph(lambda start: (yield), name="g"), "yields its steps"),
        (lambda: Retry(attempts=0), "from 1"),
        (lambda: Retry(delay=seconds(-1)), "between zero and"),
        (current, "only inside a task"),
    ],
)
def test_a_wrong_option_is_refused_where_it_is_declared(declare, message):
    with pytest.raises(Invalid, match=message):
        declare()


def test_two_definitions_with_one_name_are_refused():
    with pytest.raises(DefinitionError, match="Two definitions are named 'do'"):
        Orchestrator(do, task(name="do")(plain))


def test_a_contract_waits_for_its_implementation(engine):
    @task(contract=True)
    def quote(item: str) -> int:
        raise NotImplementedError

    @graph
    def flow(start: Start) -> Node[int]:
        return start.then(quote("tea"))

    with pytest.raises(DefinitionError, match="takes"):
        quote.implement(lambda other: 1)
    engine.load(quote.implement(lambda item: len(item)))
    assert engine.start(flow()).result() == 3


def test_fn_calls_the_plain_function():
    assert double.fn(4) == 8
