import pytest
from pydantic import BaseModel

from orchestrator import AlreadyStarted, Invalid, Node, NotFound, Orchestrator, Start, Status, graph
from tests.engine.steps import PATIENCE, double, go, number


class Request(BaseModel):
    order_id: str


@graph(id="order-{request.order_id}")
def order(start: Start, request: Request) -> Node[int]:
    return start.then(number.wait())


@graph
def twice(start: Start, value: int, times: int = 1) -> Node[int]:
    return start.then(double(value * times))


ORDER = order(Request(order_id="7"))


def test_the_policies_for_an_open_id(stored):
    first = stored.start(ORDER)
    with pytest.raises(AlreadyStarted) as taken:
        stored.start(ORDER)
    assert (taken.value.workflow_id, taken.value.run_id) == ("order-7", first.run_id)
    same = stored.start(ORDER, if_open="use_existing")
    assert (same.run_id, same.created, first.created) == (first.run_id, False, True)
    second = stored.start(ORDER, if_open="terminate")
    assert (first.status, second.status) == (Status.TERMINATED, Status.RUNNING)


@pytest.mark.parametrize(
    ("policy", "completed", "allowed"),
    [
        ("allow", True, True),
        ("allow_if_failed", False, True),
        ("allow_if_failed", True, False),
        ("reject", False, False),
    ],
)
def test_the_policies_for_a_closed_id(engine, policy, completed, allowed):
    first = engine.start(ORDER)
    first.signal(number, 1) if completed else first.cancel()
    if allowed:
        assert engine.start(ORDER, if_closed=policy).created
    else:
        with pytest.raises(AlreadyStarted, match=policy):
            engine.start(ORDER, if_closed=policy)


def test_an_old_handle_never_reaches_a_later_run_of_its_id(engine):
    old = engine.start(ORDER, signal=number, payload=1)
    new = engine.start(ORDER)
    assert not old.cancel()
    with pytest.raises(NotFound):
        old.signal(go)
    assert (old.result(), new.status) == (1, Status.RUNNING)


def test_a_repeated_idempotency_key_gets_the_first_run_even_after_later_ones(stored):
    first = stored.start(ORDER, idempotency_key="k", signal=number, payload=1)
    stored.start(ORDER)
    again = stored.start(ORDER, idempotency_key="k", signal=number, payload=1)
    assert (again.run_id, again.created, stored.run("order-7").status) == (first.run_id, False, Status.RUNNING)
    assert len({stored.start(twice(1), idempotency_key="no id").run_id for _ in range(2)}) == 1


def test_signal_with_start_reaches_an_open_run(engine):
    first = engine.start(ORDER)
    assert engine.start(ORDER, signal=number, payload=3).run_id == first.run_id
    assert first.result() == 3


def test_many_runs_start_together(embedded):
    assert [run.result(PATIENCE) for run in embedded.start_many(map(twice, range(300)))] == list(range(0, 600, 2))


def test_a_process_without_the_code_starts_by_name_and_bad_input_is_refused(database_url):
    with Orchestrator(order, twice, database_url=database_url) as served, served.running():
        with Orchestrator(double, database_url=database_url) as client:
            assert client.start_by_name("twice", {"value": 2, "times": 5}).result(PATIENCE) == 20
            assert client.start_by_name("order", {"order_id": "8"}).workflow_id == "order-8"
        for engine in (client, served):
            for name, given, message in [
                ("twise", None, "Did you mean 'twice'"),
                ("twice", {"value": "many"}, "'value'"),
                ("twice", {"valu": 1}, "valu"),
                ("twice", 3, "an object with value, times"),
                ("order", {}, "order_id"),
            ]:
                with pytest.raises(Invalid, match=message):
                    engine.start_by_name(name, given)
        client.close()


@pytest.mark.parametrize("id", ["", "a/b", "line\nbreak", "nul\0", "\ud800", " padded", "x" * 256, 7])
def test_a_bad_id_is_refused(engine, id):
    with pytest.raises(Invalid, match="workflow id"):
        engine.start(twice(1), id=id)


def test_the_key_of_a_start_that_joined_a_run_is_remembered(stored):
    first = stored.start(ORDER)
    stored.start(ORDER, if_open="use_existing", idempotency_key="k")
    first.signal(number, 1)
    assert stored.start(ORDER, if_open="use_existing", idempotency_key="k").run_id == first.run_id
