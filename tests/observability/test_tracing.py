"""A provider is set once per process, so each of these tests uses processes of its own."""

import threading

import httpx
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from werkzeug import Request, Response
from werkzeug.serving import make_server

from tests.support.ports import free_port
from tests.support.waiting import eventually

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
MODULE = "tests.observability.flows"
SPANS = ["run parent", "run single", "start parent", "task nested", *["task work"] * 4]

# redis-py imports OpenTelemetry wherever that is installed, so it matters who asks for it.
RUN_ONE = """
import builtins

importers, real_import = set(), builtins.__import__

def watched_import(name, globals=None, *rest, **options):
    if name.startswith("opentelemetry") and globals:
        importers.add(globals["__name__"].partition(".")[0])
    return real_import(name, globals, *rest, **options)

builtins.__import__ = watched_import

from orchestrator import Orchestrator
from orchestrator_web import create_app
from tests.observability import flows

engine = Orchestrator(flows, eager=True)
create_app(engine).test_client().post("/trigger-workflow", json={"workflowType": "single", "input": "fine"})
engine.start(flows.single("fine")).result()
print("imported:", any(name.startswith("orchestrator") for name in importers))
"""

OWN_PROVIDER = """
from orchestrator import Orchestrator
from tests.observability import flows

engine = Orchestrator(flows, eager=True)
engine.start(flows.single("before the provider is set")).result()

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
with trace.get_tracer("user").start_as_current_span("caller"):
    engine.start(flows.parent("flaky")).result()
spans = exporter.get_finished_spans()
print(sorted(span.name for span in spans), len({span.context.trace_id for span in spans}))
"""


@pytest.fixture
def collector():
    """Takes OTLP over HTTP, and keeps what it got in `bodies`."""

    @Request.application
    def receive(request):
        server.bodies.append(request.get_data())
        return Response(mimetype="application/x-protobuf")

    server = make_server("127.0.0.1", 0, receive, threaded=True)
    server.bodies, server.env = [], {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.port}"}
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    yield server
    server.shutdown()


def spans_in(bodies):
    resources = [each for body in bodies for each in ExportTraceServiceRequest.FromString(body).resource_spans]
    return [span for resource in resources for scope in resource.scope_spans for span in scope.spans]


def test_one_trace_runs_from_the_request_through_every_task_and_child(cluster_env, processes, collector):
    env, port = cluster_env | collector.env, free_port()
    worker = processes.orchestrator("worker", MODULE, "--pool", "prefork", "--concurrency", 2, env=env)
    web = processes.orchestrator("web", "--port", port, env=env)
    worker.wait_for_output("The worker is ready.")
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=90) as client:
        eventually(lambda: client.get("/metrics"), 60, ignoring=httpx.TransportError)
        start = {"workflowType": "parent", "id": "traced", "input": "flaky-s3cret"}
        client.post(
            "/trigger-workflow", json=start, headers={"traceparent": f"00-{TRACE}-{CALLER}-01"}
        ).raise_for_status()
        assert client.get("/workflows/traced/result?wait=60").json()["status"] == "COMPLETED"
    worker.stop()
    web.stop()

    spans = [span for span in spans_in(collector.bodies) if span.trace_id.hex() == TRACE]
    names = {span.span_id.hex(): span.name for span in spans} | {CALLER: "caller"}
    parents = {span.name: names[span.parent_span_id.hex()] for span in spans}
    assert sorted(span.name for span in spans) == ["POST /trigger-workflow", "own span", *SPANS]
    assert parents == dict.fromkeys(SPANS, "start parent") | {
        "POST /trigger-workflow": "caller",
        "start parent": "POST /trigger-workflow",
        "own span": "task nested",
    }
    errors = [each.value.string_value for span in spans for each in span.attributes if each.key == "error.type"]
    assert errors == ["RuntimeError"] * 2
    assert b"s3cret" not in b"".join(collector.bodies)


def test_a_provider_of_the_applications_own_gets_the_callers_trace(processes):
    program = processes.run("python", "-c", OWN_PROVIDER)

    assert f"{['caller', 'own span', *SPANS]} 1" in program.output


@pytest.mark.parametrize("switch", [None, {"OTEL_SDK_DISABLED": "true"}, {"OTEL_TRACES_EXPORTER": "none"}])
def test_nothing_is_imported_while_tracing_is_off(processes, collector, switch):
    program = processes.run("python", "-c", RUN_ONE, env=switch and collector.env | switch)

    assert "imported: False" in program.output


def test_without_the_extra_runs_go_on_and_one_warning_names_it(processes, collector):
    without = "import sys; sys.modules['opentelemetry'] = None"

    program = processes.run("python", "-c", without + RUN_ONE, env=collector.env)

    assert "imported: True" in program.output
    assert program.output.count("durable-orchestrator[otel]") == 1
