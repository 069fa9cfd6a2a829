"""Filters, the query language, sorting and paging, over one set of runs on each database."""

import operator
import random
from datetime import timedelta

import pytest

from orchestrator import Invalid, Orchestrator, Start, Status, TooLarge, graph, seconds
from tests.reading import flows
from tests.reading.pages import every


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def shop(request):
    url = "sqlite://" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
    with Orchestrator(flows, eager=True, database_url=url) as engine:
        flows.broken.add("bad")
        engine.start(flows.quick(), id="done-1", tags={"customer": "ann", "total": 10, "vip": True})
        engine.start(flows.quick(), id="Done_2", tags={"customer": "o'hara", "total": 9.5, "two words": "x"})
        engine.start(flows.quick("bad"), id="failed,really", tags={"customer": "bob", "total": 100})
        engine.start(flows.gated(), id="canceled").cancel()
        engine.start(flows.gated(), id="terminated", queue="other").terminate()
        engine.start(flows.hurried(), id="late").wait(seconds(5))
        engine.start(flows.looping(1), id="loop")
        engine.start(flows.family(2), id="family")
        engine.start_many([flows.gated() for _ in range(5)])
        engine.run("reserved").signal(flows.go, keep=True)
        yield engine


def ids(engine, query=None, **options):
    return [run.workflow_id for run in engine.list(query, **options).items]


def test_a_row_has_the_operators_field_names(shop):
    [row] = shop.list(workflow_id="done-1").model_dump(mode="json")["items"]
    wanted = {"workflowType": "quick", "status": "COMPLETED", "lastActivity": "do", "lastActivityState": "completed"}
    assert row.items() >= wanted.items()
    assert row["startTime"].endswith("Z")
    assert row["closeTime"] >= row["startTime"]


def test_all_seven_statuses_are_counted_and_a_kept_signal_is_no_run(shop):
    counts = {"RUNNING": 7, "COMPLETED": 4, "FAILED": 1, "CANCELED": 1, "TERMINATED": 1, "CONTINUED_AS_NEW": 1}
    assert shop.counts_by_status() == shop.counts_by_status("RunId IS NOT NULL") == {**counts, "TIMED_OUT": 1}
    assert shop.count() == len(ids(shop)) == 16
    assert "reserved" not in ids(shop, "CloseTime IS NULL OR NOT ExecutionStatus = 'Running'")


@pytest.mark.parametrize("status", ["TIMED_OUT,failed", ["TimedOut", "Failed"], ["timed_out, FAILED", ""]])
def test_statuses_come_in_any_case_spelling_and_grouping(shop, status):
    assert ids(shop, status=status) == ["late", "failed,really"]


def test_filters_and_the_query_must_all_hold(shop):
    assert ids(shop, "total > 9.9 OR total < 0", status="completed", workflow_type="quick,gated") == ["done-1"]
    assert ids(shop, workflow_id="late,done-1") == ["late", "done-1"]
    assert ids(shop, workflow_id="failed,really") == ["failed,really"]


@pytest.mark.parametrize(
    ("query", "wanted"),
    [
        ('workflowid = "late"', ["late"]),
        ("WorkflowId STARTS_WITH 'done'", ["done-1"]),
        ("WorkflowId STARTS_WITH 'Don_'", []),
        ("WorkflowId STARTS_WITH '%'", []),
        (
            "WorkflowType = 'quick' and ParentWorkflowId is null and WorkflowId not starts_with 'f'",
            ["Done_2", "done-1"],
        ),
        ("ExecutionStatus IN ('ContinuedAsNew', 'Canceled')", ["loop", "canceled"]),
        ("ExecutionStatus NOT IN ('Running', 'Completed') AND WorkflowId BETWEEN 'd' AND 'g'", ["failed,really"]),
        ("TaskQueue <> 'default'", ["terminated"]),
        ("ExecutionStatus = 'TimedOut' AND ExecutionDuration BETWEEN '900ms' AND '1h30m'", ["late"]),
        ("ExecutionStatus = 'TimedOut' AND ExecutionDuration >= 1 AND ExecutionDuration < 'PT1H'", ["late"]),
        ("ExecutionDuration > '01:00:00' OR StartTime < '2001-01-01' OR HistoryLength > 99999999999", []),
        ("RootWorkflowId = 'family' AND ParentWorkflowId IS NULL", ["family"]),
        ("customer = 'o''hara'", ["Done_2"]),
        ("customer = 'o\\'hara'", ["Done_2"]),
        ("customer != 'ann'", ["failed,really", "Done_2"]),
        ("total BETWEEN 9 AND 10", ["Done_2", "done-1"]),
        ("total IN ('100', 10.0)", ["failed,really", "done-1"]),
        ("vip = true", ["done-1"]),
        ("`two words` IS NOT NULL", ["Done_2"]),
        ("tags.unused = 1", []),
        ("total = 10 OR total = 100 AND customer = 'nobody'", ["done-1"]),
        ("total > 0 ORDER BY total DESC", ["failed,really", "done-1", "Done_2"]),
        ("WorkflowId = 'x'' OR 1=1 --'", []),
    ],
)
def test_a_query_finds_its_runs(shop, query, wanted):
    assert ids(shop, query) == wanted


def test_a_time_with_an_offset_is_the_same_moment(shop):
    [run] = shop.list(workflow_id="late").items
    local = (run.start_time + timedelta(hours=2)).isoformat().replace("+00:00", "+02:00")
    assert ids(shop, f"StartTime = '{local}'") == ["late"]


@pytest.mark.parametrize(
    ("query", "position", "advice"),
    [
        ("WorkflowTyp = 'a'", 1, "Did you mean 'WorkflowType'"),
        ("Status = 'Running'", 1, "Did you mean 'ExecutionStatus'"),
        ("total = 1 AND custmer = 'a'", 15, "Did you mean 'customer'"),
        ("ExecutionStatus = 'Cancelled'", 19, "Did you mean 'CANCELED'"),
        ("ExecutionStatus = 'Reserved'", 19, "no status"),
        ("ExecutionStatus = Running", 19, "quotes"),
        ("WorkflowId = \u2018a\u2019", 14, "straight quotes"),
        ("WorkflowId = 'a", 14, "never closed"),
        ("total = 1 adn total = 2", 11, "Did you mean 'AND'"),
        ("(total = 1", 11, "ends where"),
        ("StartTime > 'yesterday'", 13, "not a time"),
        ("CloseTime = NULL", 13, "IS NULL"),
        ("HistoryLength STARTS_WITH '1'", 27, "holds text"),
        ("RunId = 'a\0'", 11, "printable"),
    ],
)
def test_a_mistake_is_refused_with_its_position_and_advice(shop, query, position, advice):
    with pytest.raises(Invalid, match=f"position {position}: .*{advice}") as refusal:
        shop.list(query)
    assert refusal.value.field == "query"


@pytest.mark.parametrize(
    "query",
    ["(" * 1_000_000, "NOT " * 3000 + "total = 1", " OR ".join(["total = 1"] * 201)],
    ids=["length", "depth", "comparisons"],
)
def test_a_query_past_a_limit_is_refused(shop, query):
    with pytest.raises(TooLarge):
        shop.list(query)


def test_a_query_at_the_limits_runs(shop):
    deep = "total IN (10, 3)"
    for level in range(16):
        deep = f"total = 10 {'AND' if level % 2 else 'OR'} ({deep})"
    long = f"total IN ({','.join(map(str, range(10, 100)))}{',1' * 7000})"
    for query in (deep, " OR ".join(["total = 10"] * 200), "(" * 5000 + "total = 10" + ")" * 5000, long):
        assert ids(shop, query, sort="total, customer") == ["done-1"]


@pytest.mark.parametrize("direction", ["ASC", "DESC"])
@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("StartTime", lambda run: run.start_time),
        ("CloseTime", lambda run: run.close_time),
        ("ExecutionDuration", lambda run: run.close_time and run.close_time - run.start_time),
        ("WorkflowId", lambda run: run.workflow_id),
        ("ParentWorkflowId", lambda run: run.parent_workflow_id),
        ("total", lambda run: run.tags.get("total")),
        ("customer", lambda run: run.tags.get("customer")),
    ],
)
def test_pages_give_every_run_once_in_order_with_missing_values_last(shop, field, value, direction):
    sort = f"{field} {direction}, CloseTime"
    paged = every(shop.list, sort=sort, limit=3)
    present = sorted((value(run) for run in paged if value(run) is not None), reverse=direction == "DESC")
    assert [value(run) for run in paged] == present + [None] * (16 - len(present))
    assert paged == shop.list(sort=sort).items


def test_runs_that_start_between_pages_cause_no_repeat(engine):
    first = engine.start_many([flows.gated() for _ in range(4)])
    page = engine.list(limit=2)
    engine.start(flows.gated())
    rest = engine.list(cursor=page.next_cursor)
    assert sorted(run.run_id for run in page.items + rest.items) == sorted(run.run_id for run in first)


def test_a_foreign_cursor_or_a_bad_option_is_refused(shop):
    for cursor in ("nonsense", "é", shop.list(limit=1, sort="WorkflowId").next_cursor):
        with pytest.raises(Invalid, match="cursor"):
            shop.list(cursor=cursor)
    with pytest.raises(Invalid, match="1 to 1,000"):
        shop.list(limit=0)
    with pytest.raises(Invalid, match="Did you mean 'workflow_type'"):
        shop.list(workflowtype="a")


def test_children_are_paged_and_filtered(engine):
    parent = engine.start(flows.family(5))
    engine.start(flows.family(1))
    assert len({child.run_id for child in every(parent.children, limit=2)}) == 5
    assert [child.workflow_type for child in parent.children(status="running").items] == ["gated"] * 2
    assert [child.status for child in parent.children(workflow_type="quick").items] == [Status.COMPLETED] * 3


SUBJECTS = {
    "WorkflowId": (lambda run: run.workflow_id, ["done-1", "Done_2", "family", "l", ""]),
    "ParentWorkflowId": (lambda run: run.parent_workflow_id, ["family", "a"]),
    "RootWorkflowId": (lambda run: run.parent_workflow_id or run.workflow_id, ["family", "late"]),
    "HistoryLength": (lambda run: run.history_length, [0, 3, 6, 9]),
    "customer": (lambda run: run.tags.get("customer"), ["ann", "b", "bob"]),
    "total": (lambda run: run.tags.get("total"), [9.5, 10, 50]),
}
COMPARISONS = {"=": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt}


def random_condition(rng, depth):
    """A query, and a function that says whether a run matches it."""
    if depth and rng.random() < 0.7:
        (one, first), (other, second) = random_condition(rng, depth - 1), random_condition(rng, depth - 1)
        return rng.choice(
            [
                (f"({one} AND {other})", lambda run: first(run) and second(run)),
                (f"({one} or {other})", lambda run: first(run) or second(run)),
                (f"NOT {one}", lambda run: not first(run)),
            ]
        )
    name = rng.choice(list(SUBJECTS))
    read, values = SUBJECTS[name]
    a, b, symbol = rng.choice(values), rng.choice(values), rng.choice(list(COMPARISONS))
    text, holds = rng.choice(
        [
            (f"{symbol} {a!r}", lambda value: COMPARISONS[symbol](value, a)),
            (f"IN ({a!r}, {b!r})", lambda value: value in (a, b)),
            (f"NOT IN ({a!r})", lambda value: value != a),
            (f"BETWEEN {a!r} AND {b!r}", lambda value: a <= value <= b),
            (f"NOT BETWEEN {a!r} AND {b!r}", lambda value: not a <= value <= b),
            ("IS NOT NULL", lambda value: True),
        ]
    )
    return f"{name} {text}", lambda run: read(run) is not None and holds(read(run))


def test_random_queries_match_what_python_finds(shop):
    rng, runs = random.Random(1), shop.list().items
    for _ in range(250):
        query, matches = random_condition(rng, 3)
        assert shop.list(query).items == [run for run in runs if matches(run)], query


def test_mangled_queries_are_answered_or_refused(shop):
    rng, answered = random.Random(2), 0
    fields = ["StartTime", "CloseTime", "ExecutionDuration", "HistoryLength", "ExecutionStatus", "RunId", "total"]
    values = [
        "1e400",
        "-1",
        "1e18",
        "9" * 18,
        "1.5",
        "true",
        "''",
        "'9999-12-31T23:59:59-23:00'",
        "'P9999999Y'",
        "'1h'",
    ]
    noise = [*"()'\"`\\,%\0\ud800é", " NOT ", " ORDER BY ", " IS ", " NULL "]
    for _ in range(1500):
        test = rng.choice(["= {}", "> {}", "IN ({}, {})", "BETWEEN {} AND {}", "STARTS_WITH {}"])
        query = f"{rng.choice(fields)} {test.format(rng.choice(values), rng.choice(values))}"
        if rng.random() < 0.4:
            at = rng.randrange(len(query))
            query = query[:at] + rng.choice(noise) + query[at + rng.randrange(3) :]
        try:
            shop.list(query, limit=1)
            answered += 1
        except Invalid as refusal:
            assert str(refusal).encode()
    assert 100 < answered < 1400


@graph
def staged(start: Start, label: str) -> None:
    start.stage("PLACED").stage(label).then(flows.go.wait())


def test_runs_are_found_and_sorted_by_their_latest_stage_unless_a_tag_has_that_name(engine):
    engine.start(flows.gated(), id="none")
    for label in ("SHIPPED", "PAID"):
        engine.start(staged(label), id=label.lower(), tags={"stage": "prod"})
    assert ids(engine, "Stage = 'PAID'") == ["paid"]
    assert ids(engine, "Stage IS NULL OR Stage = 'PLACED'") == ["none"]
    assert ids(engine, sort="Stage") == ["paid", "shipped", "none"]
    assert ids(engine, "stage = 'prod'") == ["paid", "shipped"]
