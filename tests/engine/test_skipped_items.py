"""A skipped item gives None where its reader can take that, and fails its map where it cannot."""

import pytest

from orchestrator import (
    Node,
    RunFailed,
    Signal,
    Skip,
    Start,
    Status,
    Steps,
    StepSkipped,
    all_of,
    any_of,
    each,
    graph,
    script,
    settled,
    task,
)
from orchestrator.testing import Sandbox, check_history


@task
def odd(n: int) -> int:
    if n == 2:
        raise Skip
    return n


@task
def odd_or_none(n: int) -> int | None:
    return odd.fn(n)


@task
def total(values: list[int]) -> int:
    return sum(values)


@task
def count(values: list[int | None]) -> int:
    return len(values)


@task
def same(n: int) -> int:
    return n


def flow_of(result, finish):
    @graph
    def flow(start: Start) -> Node[result]:
        return finish(start.then(each([1, 2, 3], odd)))

    return flow()


@pytest.mark.parametrize(
    ("result", "finish"),
    [
        (list[int], lambda m: m),
        (list[int] | None, lambda m: any_of(m.stage("done"))),
        (tuple[list[int], int], lambda m: all_of(m, m.then(same(1)))),
        (int, lambda m: m.then(total(m.out))),
        (int, lambda m: m.then(same(m.out[1]))),
        (list[int], lambda m: m.then(each(m.out, same))),
    ],
)
def test_a_map_fails_if_its_reader_cannot_take_none(workflows, result, finish):
    with pytest.raises(RunFailed, match=r"in each:odd: 'each:odd\[1\]' ended skipped.*\| None"):
        workflows.result(flow_of(result, finish))


@pytest.mark.parametrize(
    ("result", "finish", "expected"),
    [
        (list[int | None], lambda m: m, [1, None, 3]),
        (list, lambda m: m, [1, None, 3]),
        (int, lambda m: m.then(count(m.out)), 3),
        (int, lambda m: m.then(same(m.out[2])), 3),
        (int, lambda m: m.then(same(7)), 7),
    ],
)
def test_none_stays_where_it_is_accepted_or_not_read(workflows, result, finish, expected):
    assert workflows.result(flow_of(result, finish)) == expected


def test_settled_fails_only_at_a_place_that_cannot_hold_none(workflows):
    def flow_to(result):
        @graph(name=f"flow{len(str(result))}")
        def flow(start: Start) -> Node[result]:
            return settled(start.then(odd(1)), start.then(odd(2)))

        return flow()

    assert workflows.result(flow_to(tuple[int, int | None])) == (1, None)
    with pytest.raises(RunFailed, match="'odd-2' ended skipped"):
        workflows.result(flow_to(tuple[int, int]))


@pytest.mark.parametrize(
    ("reader", "status"),
    [
        ({"action": "total", "input": {"values": {"$from": "m"}}}, Status.FAILED),
        ({"action": "same", "input": {"n": {"$from": "m", "path": "1"}}}, Status.FAILED),
        ({"action": "same", "input": {"n": {"$from": "$item"}}, "each": {"$from": "m"}}, Status.FAILED),
        ({"action": "count", "input": {"values": {"$from": "m"}}}, Status.COMPLETED),
        ({"action": "same", "input": {"n": {"$from": "m", "path": "0"}}}, Status.COMPLETED),
    ],
)
def test_a_json_graph_follows_the_same_rule(reader, status):
    mapped = {"id": "m", "action": "odd", "input": {"n": {"$from": "$item"}}, "each": [1, 2, 3]}
    with Sandbox(odd, total, count, same) as workflows:
        run = workflows.start_graph({"tasks": [mapped, {"id": "reader", **reader}]})
        assert (run.status, run.node("m").state == "failed") == (status, status is Status.FAILED)


def yielding(item, **options):
    @script(name="flow")
    def flow() -> Steps[str]:
        try:
            text = str((yield from each([1, 2], item, **options)))
        except StepSkipped as error:
            text = str(error)
        yield count([len(text)])
        yield Signal("go").wait()
        return text

    return flow


@pytest.mark.parametrize(
    ("flow", "expected"),
    [
        (yielding(odd), r"each:odd[1]: The item was skipped, and None is no int"),
        (yielding(odd_or_none), "[1, None]"),
        (yielding(odd, errors="collect"), "Collected(value=None, failure=None)"),
    ],
)
def test_a_scripts_map_raises_if_none_does_not_fit_the_items_type(workflows, flow, expected):
    workflows.replay_every_yield()
    run = workflows.start(flow())
    run.signal("go")
    assert expected in run.result()
    check_history(flow, run)


def test_a_history_that_has_gone_on_with_none_replays_with_it(workflows):
    run = workflows.start(yielding(odd_or_none)())
    check_history(yielding(task(odd.fn, name="odd_or_none")), run)
