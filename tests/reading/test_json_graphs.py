"""Graphs given as JSON."""

import copy
import json
import random

import pytest

from orchestrator import AlreadyStarted, Invalid, Orchestrator, RunFailed, Status, TooLarge
from orchestrator.client.json_graphs import compiler
from orchestrator.client.json_graphs.graph_document import GraphDocument
from orchestrator.model import bounds
from tests.reading import flows

IMPORT = {
    "id": "import-7",
    "name": "Import",
    "timeout": "P1D",
    "tags": {"source": "crm"},
    "tasks": [
        {"id": "tell", "action": "echo", "input": {"value": "é"}, "dependsOn": ["put", "late"], "join": "any"},
        {"id": "get", "action": "numbers", "input": {"count": 3}, "retry": {"attempts": 5, "delay": 2}},
        {"id": "ok", "signal": "go", "timeout": "PT1H", "dependsOn": ["get"]},
        {"id": "wait", "sleep": 5, "dependsOn": [{"id": "ok", "on": "received"}]},
        {
            "id": "put",
            "action": "double",
            "each": {"$from": "get"},
            "limit": 2,
            "input": {"n": {"$from": "$item"}},
            "dependsOn": ["wait"],
            "undo": {"action": "echo", "input": {"value": {"$from": "$result"}}},
        },
        {"id": "late", "workflow": "quick", "input": "late", "dependsOn": [{"id": "ok", "on": "timedOut"}]},
    ],
}


def do(name, *after, **fields):
    return {"id": name, "action": "do", "input": {"name": name}, "dependsOn": list(after), **fields}


def echo(name, value, *after, **fields):
    return {"id": name, "action": "echo", "input": {"value": value}, "dependsOn": list(after), **fields}


def run(engine, *tasks):
    return engine.start_graph({"tasks": list(tasks)})


@pytest.mark.parametrize("signaled", [True, False])
def test_a_graph_takes_either_branch_whatever_the_order_of_its_tasks(engine, signaled):
    started = engine.start_graph(IMPORT)
    if signaled:
        started.signal("go")
    assert started.result() == {"tell": "é"}
    assert started.node("put").output == ([0, 2, 4] if signaled else None)
    assert started.node("late").state == ("skipped" if signaled else "succeeded")
    [row] = engine.list("source = 'crm' AND ParentRunId IS NULL").items
    assert (row.workflow_id, row.workflow_type) == ("import-7", "Import")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", None])
def test_a_file_with_a_bom_and_crlf_starts_as_a_clean_one(memory, encoding):
    text = json.dumps(IMPORT, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    saved = text.encode(encoding) if encoding else "\ufeff" + text
    assert compiler.command(memory.catalog, saved, {}).plan == compiler.command(memory.catalog, IMPORT, {}).plan


def test_options_override_the_document_and_an_open_id_is_taken(memory):
    memory.start_graph(IMPORT, id=None)
    with pytest.raises(AlreadyStarted):
        memory.start_graph(IMPORT)
    assert memory.start_graph(IMPORT, id="again", tags={"by": "me"}).describe().tags == {"source": "crm", "by": "me"}


def test_a_process_without_the_code_checks_against_what_workers_recorded(database_url):
    with Orchestrator(flows, database_url=database_url) as worker, worker.running():
        assert worker.start(flows.quick()).result() == "a"
        with Orchestrator(flows.gated, database_url=database_url) as client:
            assert run(client, {"id": "n", "action": "double", "input": {"n": 4}}).result() == {"n": 8}
            with pytest.raises(Invalid, match="not of type 'integer'"):
                run(client, {"id": "n", "action": "double", "input": {"n": "x"}})


def test_a_reference_picks_a_part_and_adds_a_dependency(memory):
    parts = [{"$from": "start", "path": "rows.1"}, {"$from": "start", "path": ["a.b"]}, {"$literal": {"$from": 1}}]
    line = {"sku": "a", "count": {"$from": "start", "path": "rows.0"}}
    started = run(
        memory,
        echo("use", parts),
        {"id": "book", "action": "book", "input": {"day": "2027-01-02", "line": line}},
        echo("start", {"rows": [1, 2], "a.b": 3}),
    )
    assert started.result() == {"use": [2, 3, {"$from": 1}], "book": "2027-01-02"}
    assert started.node("use").depends_on == ["start"]
    assert started.reset("start", dry_run=True).afresh == ["start", "use", "book"]


def test_an_any_join_still_waits_for_a_result_that_it_uses(memory):
    gate = {"id": "sum", "signal": "amount"}
    started = run(memory, do("a"), do("b"), gate, echo("use", {"$from": "sum"}, "a", "b", join="any"))
    assert started.status is Status.RUNNING
    started.signal("amount", 5)
    assert started.result() == {"use": 5}


def test_when_and_failed_edges_branch(memory):
    flows.broken.add("risky")
    started = run(
        memory,
        echo("value", None),
        do("null", {"id": "value", "when": None}),
        do("zero", {"id": "value", "when": 0}),
        do("risky"),
        echo("why", {"$from": "risky", "path": "message"}, {"id": "risky", "on": "failed"}),
        do("end", "null", "zero", join="settled"),
    )
    assert started.result() == {"why": "risky is broken", "end": "end"}
    assert started.node("zero").state == "skipped"


def test_undos_and_hooks_run_whether_declared_or_given(memory, calls):
    flows.broken.add("last")
    item = {"name": {"$from": "$item"}}
    started = run(
        memory,
        {"id": "held", "action": "hold", "input": {"name": "h"}},
        do("items", "held", input=item, each=["x", "y"], limit=1, undo={"action": "reverse", "input": item}),
        do("last", "items", onFailure={"action": "report", "input": {"failure": {"$from": "$failure"}}}),
    )
    with pytest.raises(RunFailed):
        started.result()
    assert calls[3:] == [("report", "last is broken"), ("reverse", "y"), ("reverse", "x"), ("reverse", "h")]


@pytest.mark.parametrize("in_doubt", [True, False])
def test_a_step_in_doubt_is_undone_only_on_request(memory, calls, in_doubt):
    undo = {"action": "reverse", "input": {"name": "f"}, "inDoubt": in_doubt}
    run(memory, {"id": "f", "action": "flaky", "input": {"failures": 9}, "retry": {"attempts": 2}, "undo": undo}).wait()
    assert calls == [("reverse", "f")] * in_doubt


def test_a_map_of_children_can_collect_errors(memory):
    flows.broken.add("b")
    task = {"id": "m", "workflow": "quick", "each": ["a", "b"], "input": {"$from": "$item"}, "errors": "collect"}
    good, bad = run(memory, task).result()["m"]
    assert (good["value"], bad["failure"]["type"]) == ("a", "ChildFailed")


@pytest.mark.parametrize(("policy", "status"), [({}, "RUNNING"), ({"onClose": "request_cancel"}, "CANCELED")])
def test_a_detached_child_follows_its_close_policy(memory, policy, status):
    started = run(memory, {"id": "c", "workflow": "gated", "workflowId": "kid", "detached": True, **policy})
    assert started.result() == {"c": "kid"}
    assert memory.run("kid").status == status


def test_options_reach_the_node(memory):
    started = run(memory, do("a", queue="far", timeout="PT2M", delay=60, retry={"attempts": None}))
    node = started.node("a")
    assert (node.queue, node.timeout.seconds, node.max_attempts, node.state) == ("far", 120, None, "waiting")


@pytest.mark.parametrize(
    ("tasks", "field", "message"),
    [
        ([do("a", "c"), do("b", "a"), do("c", "b")], "tasks", "cycle: 'a' -> 'b' -> 'c' -> 'a'"),
        ([echo("a", {"$from": "a"})], "tasks", "cycle: 'a' -> 'a'"),
        ([do("a", action="duoble")], "tasks.0.action", "Did you mean 'double'"),
        ([do("fetch"), do("b", "fecth")], "tasks.1.dependsOn", "task 'b'.*Did you mean 'fetch'"),
        ([do("fetch"), echo("b", {"$from": "fetc"})], "tasks.1.input", "Did you mean 'fetch'"),
        ([do("a"), do("a")], "tasks.1.id", "same id"),
        ([do("a"), do("undo:a")], "tasks.1.id", "own use"),
        ([do("a/b")], "tasks.0", "no '/'"),
        ([do("a", depends_on=[])], "tasks.0.depends_on", "Did you mean 'dependsOn'"),
        ([do("a", retry={"atempts": 2})], "tasks.0.retry.atempts", "Did you mean 'attempts'"),
        ([do("a", input={"nme": "x"})], "tasks.0.input", "Did you mean 'name'"),
        ([do("a", input={})], "tasks.0.input", "'name' is a required"),
        ([{"id": "a", "action": "book", "input": {"day": "soon"}}], "tasks.0.input", "at 'day'"),
        ([do("a", each=["x", 3], input={"name": {"$from": "$item"}})], "tasks.0.each", "3 is not of type"),
        ([do("a", each="abc")], "tasks.0.each", "must be a list"),
        ([echo("a", {"$from": "$item"})], "tasks.0.input", "only with each"),
        ([do("a", sleep=1)], "tasks.0", "exactly one of"),
        ([{"id": "a", "sleep": 1, "queue": "q"}], "tasks.0.queue", "does not apply with sleep"),
        ([{"id": "a", "sleep": -1}], "tasks.0", "between zero"),
        ([{"id": "a", "sleep": True}], "tasks.0.sleep", "seconds or ISO 8601"),
        ([do("a"), do("b", {"id": "a", "on": "timedOut"})], "tasks.1.dependsOn", "does not wait for a signal"),
        ([do("a"), do("b", "a", {"id": "a", "on": "failed"})], "tasks.1.dependsOn", "two outcomes"),
        ([], "tasks", "at least 1"),
    ],
)
def test_a_mistake_is_refused_by_name_and_stores_nothing(memory, tasks, field, message):
    with pytest.raises(Invalid, match=message) as refusal:
        run(memory, *tasks)
    assert refusal.value.field == field
    assert memory.count() == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b'{"tasks": [], "tasks": []}', "'tasks' twice"),
        (b'{"tasks": [\n{"id": "a",}]}', "line 2"),
        (b'{"tasks": NaN}', "NaN"),
        ('{"id": "é"}'.encode("cp1252"), "Save it as UTF-8"),
        (b"[]", "JSON object"),
        (b"", "not valid JSON"),
    ],
)
def test_text_that_is_no_graph_names_the_cause(memory, text, message):
    with pytest.raises(Invalid, match=message):
        memory.start_graph(text)


def test_input_past_a_limit_is_refused(memory):
    for graph in (
        b" " * (33 << 20),
        b"[" * 100_000,
        {"tasks": [{}] * bounds.MAX_NODES},
        {"tasks": [do("a", each=[0] * bounds.MAX_NODES)]},
        {"tasks": [echo("a", json.loads("[" * 101 + "]" * 101))]},
    ):
        with pytest.raises(TooLarge):
            memory.start_graph(graph)


def test_a_long_chain_given_backwards_needs_no_recursion(memory):
    tasks = [{"id": f"t{i}", "sleep": 0, "dependsOn": [f"t{i - 1}"] if i else []} for i in reversed(range(5000))]
    plan = compiler.command(memory.catalog, {"tasks": tasks}, {}).plan
    assert [spec.name for spec in plan.specs] == [f"t{i}" for i in range(5000)]


def test_the_schema_describes_the_documents_that_start():
    from jsonschema import validate

    schema = GraphDocument.model_json_schema()
    validate(IMPORT, schema)
    assert schema["additionalProperties"] is False


def holders(value):
    if isinstance(value, dict | list) and value:
        yield value
        for inner in value.values() if isinstance(value, dict) else value:
            yield from holders(inner)


def test_mangled_graphs_are_refused_or_run_to_an_end(memory):
    rng, started = random.Random(3), 0
    keys = ["each", "undo", "onFailure", "join", "when", "on", "path", "input", "delay", "workflow", "$from", "\ud800"]
    values = [None, True, -1, 0, 2, 1e308, 10**30, "", "get", "ok", "any", "failed", "\0", "\ud800", [], ["get"], {}]
    values += [{"$from": "get"}, {"$from": "$item"}, {"$from": "get", "path": "9"}, {"action": "echo"}, {"\ud800": 1}]
    for _ in range(600):
        graph = copy.deepcopy(IMPORT)
        for _ in range(rng.randint(1, 2)):
            holder = rng.choice(list(holders(graph)))
            places = [*holder, rng.choice(keys)] if isinstance(holder, dict) else range(len(holder))
            holder[rng.choice(places)] = copy.deepcopy(rng.choice(values))
        try:
            handle = memory.start_graph(json.dumps(graph), id=f"run-{started}")
        except Invalid as refusal:
            assert f"{refusal} {refusal.field}".encode()
            continue
        started += 1
        handle.signal("go", keep=True)
        if handle.wait().blocked:  # A result does not fit the task that it was given to.
            assert handle.row().blocked.startswith("Unfit"), graph
            handle.terminate()
        assert handle.wait().status is not Status.RUNNING, graph
        assert handle.describe().model_dump_json() and handle.graph().model_dump_json()
    assert 30 < started < 500
