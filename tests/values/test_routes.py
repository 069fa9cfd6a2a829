"""Drawn values of drawn types travel by every route. Each arrives identical, or is refused where it was given.

For a longer run, set VALUE_EXAMPLES to the factor by which to multiply the number of examples.
"""

import json
import os
import sys
from types import ModuleType, SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings

from orchestrator import Invalid, Node, Orchestrator, RunFailed, Signal, Steps, all_of, each, graph, script, task
from orchestrator.authoring.payloads.codec import Codec
from orchestrator_web import create_app
from tests.cli.conftest import Cli
from tests.engine.steps import PATIENCE, fail
from tests.support.drawn_types import fields_of, identical, samples
from tests.support.waiting import eventually

FACTOR = int(os.environ.get("VALUE_EXAMPLES", "1"))


def examples(count):
    quiet = list(HealthCheck)
    return settings(
        max_examples=count * FACTOR, derandomize=True, deadline=None, database=None, suppress_health_check=quiet
    )


def typed(name, **annotations):
    """Gives a function its name and its annotations. `returns` stands for "return"."""

    def annotate(fn):
        fn.__name__ = name
        fn.__annotations__ = {"return" if key == "returns" else key: hint for key, hint in annotations.items()}
        return fn

    return annotate


def tasks_for(sample, suffix=""):
    """Tasks of the sample's type, which note in `seen` what they get."""
    kind, seen = sample.kind.annotation, {}

    @task
    @typed(f"make{suffix}", returns=kind)
    def make():
        return sample.value

    @task
    @typed(f"take{suffix}", route=str, value=kind, returns=kind)
    def take(route, value):
        seen[route] = value
        return value

    @task
    @typed(f"take_many{suffix}", route=str, values=dict[str, list[kind]], returns=None)
    def take_many(route, values):
        seen.update({f"{route} {index}": value for index, value in enumerate(values["all"])})

    return SimpleNamespace(make=make, take=take, take_many=take_many, seen=seen)


def assert_arrived(seen, routes, sample):
    assert sorted(seen) == sorted(routes)
    for route, value in seen.items():
        assert identical(value, sample.value), (route, value)


@examples(200)
@given(samples(depth=3))
def test_a_value_is_read_back_identical_or_is_refused_and_no_ordinary_one_is(sample):
    codec = Codec(sample.kind.annotation)
    try:
        stored = codec.dump(sample.value, "value")
    except Invalid:
        assert not sample.kind.ordinary
        return
    assert identical(codec.load(stored, "value"), sample.value)
    assert identical(codec.load(codec.canonical(stored, "value"), "value"), sample.value)
    if sample.kind.spellable and sample.kind.ordinary:
        sent = Codec(object).dump(json.loads(json.dumps(sample.json)), "value")
        assert identical(codec.load(codec.canonical(sent, "value"), "value"), sample.value)


@examples(50)
@given(samples())
def test_a_value_arrives_identical_by_every_route_in_python(sample):
    kind, value, made = sample.kind.annotation, sample.value, tasks_for(sample)
    make, take, take_many = made.make, made.take, made.take_many
    outside, inside = Signal("outside", kind), Signal("inside", kind)
    hints, parts = getattr(kind, "__annotations__", {}), {}
    named = {name: part for name, part in fields_of(value).items() if name in hints} if isinstance(kind, type) else {}

    def take_part(name):
        return task(typed(f"take_{name}", part=hints[name])(lambda part: parts.update({name: part})))

    @task
    @typed("make_many", returns=list[kind])
    def make_many():
        return [value]

    @script
    @typed("child", given=kind, returns=Steps[kind])
    def child(given):
        result = yield from take("child", given)
        yield from inside.send_to_parent(result)
        return result

    @graph
    @typed("flow", given=kind, returns=Node[kind])
    def flow(start, given):
        start.then(take("argument", given))
        source = start.then(make())
        source.when(given).then(take("out", source.out))
        for name in named:
            start.then(take_part(name)(source.out[name] if isinstance(value, dict) else getattr(source.out, name)))
        start.then(take_many("mixed", {"all": [given, source.out]}))
        start.then(take("join", all_of(source, start).out[0]))
        mapped = start.then(each(start.then(make_many()).out, lambda item: take("map", item)))
        start.then(take("map's result", mapped.out[0]))
        start.then(take("signal", start.then(outside.wait()).out))
        start.then(take("child's signal", start.then(inside.wait()).out))
        return start.then(child(source.out))

    @graph
    def undone(start):
        start.then(make().undo(lambda result: take("undo", result))).then(fail("last"))

    with Orchestrator(make, take, eager=True) as engine:
        with pytest.raises(RunFailed) as failed:
            engine.start(undone()).result()
        try:
            call = flow(value)
        except Invalid:
            assert not sample.kind.ordinary
            assert (failed.value.failure.node, made.seen) == ("make", {})  # as a result, it is refused too
            return
        run = engine.start(call)
        run.signal(outside, value)
        assert identical(run.result(), value)
    routes = ["argument", "out", "mixed 0", "mixed 1", "join", "map", "map's result", "signal", "undo"]
    assert_arrived(made.seen, [*routes, "child", "child's signal"], sample)
    assert identical(dict(sorted(parts.items())), dict(sorted(named.items())))


def drawn(count):
    """Samples that plain JSON can spell. They are drawn first, so that one worker can serve them all."""
    found = []

    @examples(count)
    @given(samples(where=lambda kind: kind.ordinary and kind.spellable))
    def collect(sample):
        found.append(sample)

    collect()
    return found


def flow_for(sample, suffix, module):
    kind, made = sample.kind.annotation, tasks_for(sample, suffix)
    made.signal = Signal(f"signal{suffix}", kind)

    @typed(f"flow{suffix}", route=str, given=kind, returns=Node[kind])
    def flow(start, route, given):
        start.then(made.take(f"{route} signal", start.then(made.signal.wait()).out))
        return start.then(made.take(f"{route} input", given))

    flow.__module__ = module.__name__
    made.flow = graph(flow)
    vars(module).update({f"{name}{suffix}": one for name, one in vars(made).items()})
    return made


def json_graph(sample, suffix):
    literal, later = {"$literal": sample.json}, {"$from": "make"}
    tasks = [
        {"id": "make", "action": f"make{suffix}"},
        {"id": "one", "action": f"take{suffix}", "input": {"route": "graph", "value": literal}},
        {"id": "two", "action": f"take_many{suffix}", "input": {"route": "graph", "values": {"all": [literal, later]}}},
    ]
    return {"id": f"graph{suffix}", "tasks": tasks}


def test_plain_json_arrives_identical_by_http_the_command_line_and_a_json_graph(tmp_path, monkeypatch):
    module, url = ModuleType("drawn_flows"), f"sqlite:///{tmp_path / 'values.db'}"
    monkeypatch.setitem(sys.modules, module.__name__, module)
    flows = [(sample, str(index), flow_for(sample, str(index), module)) for index, sample in enumerate(drawn(25))]
    with (
        Orchestrator(module, database_url=url) as worker,
        worker.running(),
        Orchestrator(ModuleType("no_code"), database_url=url) as client,
    ):
        eventually(lambda: len(client.catalog.definitions()) >= 4 * len(flows))
        http, cli = create_app(client).test_client(), Cli(url)

        def post(path, body):
            answer = http.post(path, data=json.dumps(body))
            assert answer.status_code == 202, answer.text

        for sample, n, _ in flows:
            arguments = {"route": "http", "given": sample.json}
            post("/trigger-workflow", {"workflowType": f"flow{n}", "id": f"http{n}", "input": arguments})
            post(f"/workflows/http{n}/signals/signal{n}", sample.json)
            post("/workflows", json_graph(sample, n))
            cli("start", f"flow{n}", json.dumps({**arguments, "route": "cli"}), "--id", f"cli{n}")
            cli("signal", f"cli{n}", f"signal{n}", "-", input=json.dumps(sample.json))
        for sample, n, made in flows:
            results = [client.run(f"{route}{n}").result(PATIENCE) for route in ("http", "cli", "graph")]
            routes = ["http input", "http signal", "cli input", "cli signal", "graph", "graph 0", "graph 1"]
            assert_arrived(made.seen, routes, sample)
            shown = http.get(f"/workflows/http{n}/result").json["result"]
            assert shown == cli.json("result", f"http{n}")["result"] == results[0]
            assert made.take.result.load(Codec(object).dump(shown, "result"), "result") == sample.value
