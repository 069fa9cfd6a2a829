import json
import subprocess
import sys
from datetime import timedelta

import click
import pytest

from orchestrator.cli.group import COMMANDS
from orchestrator.cli.options import DURATION, JSON
from tests.support.ports import free_port
from tests.support.processes import ROOT

HEAVY = {"sqlalchemy", "celery", "pydantic", "flask"}
LIST_IMPORTS = """
import sys
from orchestrator.cli import main
for command in sys.argv[1:]:
    main([*command.split(), "--help"], standalone_mode=False)
print(*sys.modules, file=sys.stderr)
"""


def imported_by_help(*commands):
    done = subprocess.run([sys.executable, "-c", LIST_IMPORTS, *commands], capture_output=True, text=True, check=True)
    return set(done.stderr.split())


def test_help_imports_no_heavy_library():
    assert not imported_by_help("") & {*HEAVY, "rich", "msgspec"}


def test_no_commands_own_help_imports_a_heavy_library():
    assert not imported_by_help(*COMMANDS) & HEAVY


def test_python_m_runs_the_same_command(processes):
    run = processes.run(sys.executable, "-m", "orchestrator", "--help")
    assert run.output.startswith("Usage: orchestrator ")
    assert all(f"\n  {name} " in run.output for name in COMMANDS)


def test_the_reference_names_every_command():
    reference = (ROOT / "docs" / "cli.md").read_text()
    assert [name for name in COMMANDS if f"`{name}" not in reference] == []


def test_a_misspelt_command_gets_the_nearest_one(bare_cli):
    assert "Did you mean 'terminate'?" in bare_cli("termnate", exits=2).stderr


@pytest.mark.parametrize("verb", ["list", "show x", "start x", "signal x y", "cancel x", "status", "definitions"])
def test_a_verb_in_the_wrong_directory_says_so_and_makes_no_database(bare_cli, tmp_path, verb):
    error = bare_cli(*verb.split(), exits=2).stderr
    assert f"There is no database at {tmp_path / 'orchestrator.db'}" in error
    assert list(tmp_path.iterdir()) == []


def test_db_upgrade_sets_a_database_up_once(bare_cli, database_url):
    env = {"ORCHESTRATOR_DATABASE_URL": database_url}
    assert bare_cli("db", "upgrade", env=env).stdout.startswith("Set up")
    assert "up to date" in bare_cli("db", "upgrade", env=env).stdout
    assert bare_cli("count", env=env).stdout == "0\n"


@pytest.mark.parametrize("verb", ["list", "health", "db upgrade"])
def test_a_database_that_is_down_exits_5_and_keeps_its_password(bare_cli, verb):
    env = {"ORCHESTRATOR_DATABASE_URL": f"postgresql://me:hunter2@127.0.0.1:{free_port()}/shop"}
    output = bare_cli(*verb.split(), env=env, exits=5).output
    assert "unavailable" in output
    assert "hunter2" not in output


def test_a_wrong_setting_is_named(bare_cli):
    error = bare_cli("list", env={"ORCHESTRATOR_LEASE_SECONDS": "soon"}, exits=2).stderr
    assert error == "Error: ORCHESTRATOR_LEASE_SECONDS must be a number, not 'soon'.\n"


def test_with_json_an_error_is_json_on_stderr(idle_cli):
    result = idle_cli("show", "nobody", "--json", exits=3)
    assert result.stdout == ""
    assert json.loads(result.stderr)["error"] == "NotFound"


def test_a_verb_works_while_the_workflow_code_is_broken(idle_cli):
    assert idle_cli("count", env={"ORCHESTRATOR_MODULES": "no.such.module"}).stdout == "0\n"


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("0.5", 0.5), ("250ms", 0.25), ("1h 30m", 5400), ("2D", 172800), ("PT1M", 60)]
)
def test_durations_are_read_as_people_write_them(text, seconds):
    assert DURATION(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize("text", ["", "soon", "5 parsecs", "nan", "9" * 30 + "d", "1" * 100_000 + "x"], ids=len)
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(click.BadParameter, match="not a duration"):
        DURATION(text)


@pytest.mark.parametrize(("text", "value"), [("Ada", "Ada"), ("007", "007"), ("7", 7), ('"7"', "7"), ("NaN", "NaN")])
def test_a_bare_word_is_a_string(text, value):
    assert JSON(text) == value


@pytest.mark.parametrize("text", ["{name: Ada}", "{'a': 1}", "[1,", "[NaN]", "[" * 100_000], ids=lambda text: text[:12])
def test_broken_json_is_never_taken_for_a_string(text):
    with pytest.raises(click.BadParameter):
        JSON(text)
