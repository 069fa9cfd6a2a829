"""Two services that give a function the same name, and one service whose function moves."""

import pytest

from orchestrator import Invalid, Orchestrator, RunFailed, seconds
from orchestrator.model.homes import Fit, Wanted, fit
from tests.support.waiting import eventually

TASKS = """
from orchestrator import *

@task
def revert() -> None:
    with open(LEDGER, "a") as ledger:
        ledger.write("{who}\\n")

@task(undo=revert)
def process() -> str:
    return "{who}"
"""
FLOW = """
@script(name="{name}")
def flow(fail: bool = False) -> Steps[list[str]]:
    first = yield from process()
    yield from Signal("go").wait()
    if fail:
        raise Fail("no")
    return [first, (yield from process()), "{tail}"]
"""


@pytest.fixture
def serve(cluster_env, client, processes, tmp_path):
    def serve(module, **sources):
        folder = tmp_path / f"release-{len(processes.started)}"
        folder.mkdir()
        for name, source in sources.items():
            (folder / f"{name}.py").write_text(source.replace("LEDGER", repr(str(tmp_path / "reverted"))))
        before = {worker.id for worker in client.fleet().workers}
        worker = processes.orchestrator("worker", module, env=cluster_env, cwd=folder)
        eventually(lambda: {worker.id for worker in client.fleet().workers} - before)
        return worker

    return serve


@pytest.fixture
def client(cluster_env):
    settings = {
        name: cluster_env[f"ORCHESTRATOR_{name.upper()}"] for name in ("database_url", "broker_url", "namespace")
    }
    with Orchestrator(**settings) as engine:
        yield engine


def service(who, name=None, tail=""):
    return TASKS.format(who=who) + FLOW.format(name=name or who, tail=tail)


def at_its_signal(client, name, input=None):
    run = client.start_by_name(name, input)
    eventually(lambda: "signal go" in run.describe().waiting_for)
    return run


def test_a_step_and_its_undo_wait_for_their_own_service_and_say_so(serve, client, tmp_path):
    billing = serve("billing", billing=service("billing"))
    tasks = [{"id": "first", "action": "process"}, {"id": "go", "signal": "go", "dependsOn": ["first"]}]
    second = {"id": "second", "action": "process", "dependsOn": ["go"]}
    good, bad = (client.start_graph({"tasks": [*tasks, second]}) for _ in range(2))
    for run in (good, bad):
        eventually(lambda run=run: "signal go" in run.describe().waiting_for)
    serve("shipping", shipping=service("shipping"))
    billing.kill()
    good.signal("go")
    bad.cancel()
    for run in (good, bad):
        eventually(lambda run=run: "is in shipping, not in billing" in run.describe().waiting_for)
    serve("billing", billing=service("billing"))
    assert good.result(seconds(60)) == {"second": "billing"}
    with pytest.raises(RunFailed):
        bad.result(seconds(60))
    assert (tmp_path / "reverted").read_text() == "billing\n"


def test_a_name_that_two_live_services_define_cannot_be_used_from_json(serve, client):
    serve("billing", billing=service("billing"))
    serve("shipping", shipping=service("shipping"))
    with pytest.raises(Invalid, match="billing and in shipping"):
        client.start_graph({"tasks": [{"id": "it", "action": "process"}]})


def test_a_live_service_keeps_its_runs_from_a_copy_of_its_workflow(serve, client):
    serve("billing", billing=service("billing", "flow"))
    runs = [at_its_signal(client, "flow") for _ in range(4)]
    serve("shipping", shipping=service("shipping", "flow"))
    for run in runs:
        run.signal("go")
    assert [run.result(seconds(60)) for run in runs] == [["billing", "billing", ""]] * 4


def test_a_workflow_is_not_run_by_another_of_its_name_while_its_own_service_is_down(serve, client):
    billing = serve("billing", billing=service("billing", "flow", tail="b"))
    run = at_its_signal(client, "flow")
    serve("shipping", shipping=service("shipping", "flow", tail="s"))
    billing.kill()
    run.signal("go")
    eventually(lambda: "is in shipping, not in billing" in run.describe().waiting_for)
    serve("billing", billing=service("billing", "flow", tail="b"))
    assert run.result(seconds(60)) == ["billing", "billing", "b"]


def test_a_run_goes_on_after_its_functions_have_moved_and_changed(serve, client):
    old = serve("app", app=service("old", "flow"))
    run = at_its_signal(client, "flow")
    flows = "from orchestrator import *\nfrom tasks import process\n" + FLOW.format(name="flow", tail="moved")
    serve("app", app="from flows import flow\n", flows=flows, tasks=TASKS.format(who="new"))
    old.kill()
    run.signal("go")
    assert run.result(seconds(60)) == ["old", "new", "moved"]


@pytest.mark.parametrize(
    ("home", "workflow_home", "homes", "modules", "expected"),
    [
        ("", "", {"step": "other:9"}, [], Fit.SURE),
        ("tasks:1", "flows:2", {"step": "tasks:1"}, [], Fit.SURE),
        ("tasks:1", "flows:2", {"step": "tasks:9", "flow": "flows:8"}, [], Fit.SURE),
        ("tasks:1", "flows:2", {"step": "tasks:9"}, [], Fit.LIKELY),
        ("tasks:1", "flows:2", {"step": "moved:1"}, [], Fit.LIKELY),
        ("tasks:1", "flows:2", {"step": "moved:9"}, ["tasks"], Fit.LIKELY),
        ("tasks:1", "flows:2", {"step": "moved:9", "flow": "flows:2"}, [], Fit.LIKELY),
        ("app:1", "app:2", {"step": "renamed:9", "flow": "renamed:2"}, [], Fit.LIKELY),
        ("tasks:1", "flows:2", {"step": "other:9"}, ["other"], Fit.NO),
        ("tasks:1", "flows:2", {"step": "other:9", "flow": "other:8"}, ["other"], Fit.NO),
        ("app:1", "app:2", {"step": "app:9"}, ["app"], Fit.NO),
    ],
)
def test_a_function_fits_by_its_module_its_code_or_its_workflow(home, workflow_home, homes, modules, expected):
    assert fit(Wanted("default", True, "step", home, "flow", workflow_home), homes, modules) is expected
