import json
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from orchestrator import Orchestrator, Steps, script, task
from orchestrator.cli import main
from tests.support.processes import SCRIPTS


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cli(*arguments, answer=None):
    return CliRunner().invoke(main, arguments, input=answer)


def files():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file() and ".db" not in path.name}


def passes(processes, *command, **options):
    done = processes.run(*command, env={"PYTHONPATH": ""}, **options)
    assert done.returncode == 0, done.output
    return done.output


PYTEST = (SCRIPTS / "pytest", "-q", "--disable-plugin-autoload", "-p", "orchestrator")


def test_a_new_project_runs_and_passes_its_test(processes, tmp_path):
    assert cli("init", "my shop").exit_code == 0
    assert "Hello, world!" in passes(processes, sys.executable, "main.py", cwd=tmp_path / "my shop")
    assert "2 passed" in passes(processes, *PYTEST, cwd=tmp_path / "my shop")


def test_everything_that_is_generated_passes_its_test_and_loads_together(processes):
    for arguments in (
        ["workflow", "Onboarding"],
        ["workflow", "class", "--graph"],
        ["task", "onboarding"],
        ["workflow", "größe", "shop.billing"],
        ["task", "SendEmail", "shop/billing/"],
    ):
        assert cli("new", *arguments).exit_code == 0
    assert "10 passed" in passes(processes, *PYTEST)
    code = "from orchestrator import *; print(sorted(Orchestrator('workflows', 'shop.billing').registry.workflows))"
    expected = "['class_workflow', 'größe_workflow', 'onboarding_workflow']"
    assert expected in passes(processes, sys.executable, "-c", code)


@pytest.mark.parametrize(
    "name", ["OrderSync", "order-sync", " Order sync ", "order_sync_workflow", "OrderSyncWorkflow"]
)
def test_each_spelling_of_a_name_gives_the_same_files(name):
    assert "workflows/order_sync_workflow.py" in cli("new", "workflow", name).output
    assert Path("tests/test_order_sync_workflow.py").is_file()


def test_a_package_under_src_is_found():
    Path("src/shop").mkdir(parents=True)
    cli("new", "task", "ship", "shop")
    assert set(files()) == {"src/shop/ship_task.py", "tests/__init__.py", "tests/test_shop_ship_task.py"}


@pytest.mark.parametrize(
    "arguments", [["../up"], [""], ["1st"], ["x" * 300], ["ok", "../up"], ["ok", "a..b"], ["ok", "import"]]
)
def test_a_name_that_python_could_not_import_is_refused(arguments):
    assert cli("new", "workflow", *arguments).exit_code == 2
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("existing", "command"),
    [
        ("workflows/a_workflow.py", ["new", "workflow", "a"]),
        ("tests/test_a_workflow.py", ["new", "workflow", "a"]),
        ("workflows.py", ["new", "workflow", "a"]),
        ("unrelated.py", ["new", "workflow", "a", "json"]),
        ("tests", ["new", "task", "a"]),
        ("main.py", ["init", "."]),
    ],
)
def test_nothing_is_written_if_anything_would_be_overwritten_or_hidden(existing, command):
    Path(existing).parent.mkdir(exist_ok=True)
    Path(existing).write_text("mine")
    before = sorted(Path().rglob("*"))
    refused = cli(*command)
    assert (refused.exit_code != 0, refused.output[:6]) == (True, "Error:")
    assert (sorted(Path().rglob("*")), files()) == (before, {existing: b"mine"})


def test_init_keeps_an_existing_readme():
    Path("README.md").write_text("mine")
    assert cli("init", ".").exit_code == 0
    assert Path("README.md").read_text() == "mine"


def test_delete_asks_and_removes_only_the_file_and_its_test():
    cli("init", ".")
    before = files()
    cli("new", "workflow", "Extra")
    generated = files()
    for answer in ("n\n", "\n", ""):
        assert cli("delete", "workflow", "extra", answer=answer).exit_code == 1
        assert files() == generated
    assert cli("delete", "workflow", "extra", answer="y\n").exit_code == 0
    assert files() == before
    assert not Path("orchestrator.db").exists()
    missing = cli("delete", "workflow", "helo", "--yes")
    assert (missing.exit_code, "Did you mean 'hello_workflow'" in missing.output) == (3, True)


@script
def unrelated() -> Steps[None]:
    yield from ()


@pytest.mark.parametrize(
    ("kind", "edit", "running"),
    [
        ("workflow", {}, "ship_workflow"),
        ("workflow", {"workflows/ship_workflow.py": "def broken("}, "ship_workflow"),
        ("workflow", {"workflows/ship_workflow.py": "@script(name='Renamed')\ndef other(): ..."}, "Renamed"),
        ("task", {"flows.py": "from workflows.ship_task import ship_task\n@script\ndef user(): ..."}, "user"),
        ("task", {}, None),
    ],
)
def test_delete_refuses_while_a_run_that_needs_the_file_is_open(kind, edit, running):
    cli("new", kind, "ship")
    for path, text in edit.items():
        Path(path).write_text(text)
    before = files()
    with Orchestrator(unrelated, task(name="ship_task")(lambda: None)) as engine:
        engine.start(unrelated())
        if running:
            run = engine.start(script(name=running)(unrelated.code())(), id="needy")
        else:
            run = engine.start_graph(
                json.dumps({"id": "needy", "tasks": [{"id": "a", "action": "ship_task"}]}).encode()
            )
        refused = cli("delete", kind, "ship", "--yes")
        assert (refused.exit_code, "'needy'" in refused.output, files()) == (4, True, before)
        run.terminate()
    assert cli("delete", kind, "ship", "--yes").exit_code == 0
    assert not Path(f"workflows/ship_{kind}.py").exists()
