"""Runs the tests of `project/`, on each kind of database."""

from pathlib import Path

import pytest
from sqlalchemy import create_engine, inspect

from tests.support.processes import SCRIPTS

PROJECT = Path(__file__).parent / "project"
PYTEST = (SCRIPTS / "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "-x", "--timeout=60")


def tables_in(url):
    engine = create_engine(url)
    try:
        return inspect(engine).get_table_names()
    finally:
        engine.dispose()


def test_with_a_real_worker(processes, project_env):
    done = processes.run(*PYTEST, "-p", "no:django", PROJECT / "live.py", env=project_env, timeout=170)
    assert done.returncode == 0


# The shop's tests do the same on SQLite.
@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_under_pytest_django_nothing_reaches_the_real_database(processes, project_env, database_url):
    # pytest-django only warns if a connection is left open, which keeps it from dropping the test database.
    strictly = ("-W", "error::pytest.PytestWarning", "-o", "django_find_project=false")
    done = processes.run(*PYTEST, *strictly, PROJECT / "sandboxed.py", env=project_env, timeout=170)
    assert (done.returncode, tables_in(database_url)) == (0, [])


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_an_engine_that_is_made_before_django_is_ready_gives_the_remedy(processes, project_env):
    done = processes.python(
        "-c", "import orchestrator as o; o.Orchestrator('tests.django.project.workflows')", env=project_env
    )
    assert done.wait() == 1 and 'Add "orchestrator.django" to INSTALLED_APPS' in done.output


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_under_djangos_own_runner_nothing_reaches_the_real_database(processes, project_env, database_url):
    done = processes.python("-m", "django", "test", "--noinput", "tests.django.project.test_cases", env=project_env)
    assert (done.wait(170), tables_in(database_url)) == (0, [])
    assert "Ran 5 tests" in done.output
