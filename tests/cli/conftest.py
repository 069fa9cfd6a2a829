import json
import uuid

import pytest
from click.testing import CliRunner

from orchestrator import Orchestrator
from orchestrator.cli import main
from tests.cli import flows


class Cli:
    """Runs commands in this process. An exception that would be a traceback fails the test."""

    def __init__(self, database_url=None):
        self._runner = CliRunner(env={"ORCHESTRATOR_DATABASE_URL": database_url}, catch_exceptions=False)

    def __call__(self, *arguments, exits=0, input=None, env=None):
        __tracebackhide__ = True
        result = self._runner.invoke(main, list(map(str, arguments)), input=input, env=env)
        assert result.exit_code == exits, result.output
        return result

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    """A worker on a database that a module's tests share."""
    url = f"sqlite:///{tmp_path_factory.mktemp('cli') / 'shared.db'}"
    with Orchestrator(flows, database_url=url) as engine, engine.running():
        yield engine


@pytest.fixture
def cli(engine):
    return Cli(engine.settings.database_url)


@pytest.fixture
def idle(tmp_path):
    """An engine with a database of its own, and no worker."""
    with Orchestrator(flows, database_url=f"sqlite:///{tmp_path / 'idle.db'}") as engine:
        engine.count()
        yield engine


@pytest.fixture
def idle_cli(idle):
    return Cli(idle.settings.database_url)


@pytest.fixture
def bare_cli(tmp_path, monkeypatch):
    """With no settings, in an empty directory."""
    monkeypatch.chdir(tmp_path)
    return Cli()


@pytest.fixture
def id():
    return f"run-{uuid.uuid4().hex[:8]}"
