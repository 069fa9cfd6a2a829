"""While a sandbox is active, the application's own engines work in it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator import Orchestrator, OrchestratorError, days, hours
from orchestrator.testing import Sandbox
from orchestrator_web import create_app
from tests.application import shop


def test_a_module_level_engine_and_its_earlier_handles_use_the_sandbox(workflows):
    workflows.stub(shop.whose, returns="stubbed")
    run = shop.engine.start_by_name("checkout", id="order")
    shop.order.signal(shop.paid, 5)
    assert run.result() == [5, "stubbed"]
    assert workflows.steps == ["whose"]
    assert shop.engine.count() == workflows.count() == 1


def test_a_stub_replaces_the_workflow_that_the_application_starts(workflows):
    workflows.stub(shop.report, returns="stubbed")
    assert shop.engine.start(shop.report()).result() == "stubbed"


def test_the_applications_middleware_comes_along_and_its_declared_schedules_do_not(workflows):
    assert shop.engine.start(shop.report(), context={"tenant": "acme"}).result() == "acme"
    shop.schedules.create("daily", shop.report(), every=days(1))
    workflows.advance(hours(1))
    assert [one.name for one in workflows.schedules.list()] == ["daily"]


def test_an_engine_made_in_the_test_uses_the_sandbox_from_any_thread(workflows, tmp_path):
    with Orchestrator(shop, database_url=f"sqlite:///{tmp_path}/real.db") as engine, engine.running():
        client = create_app(engine).test_client()
        with ThreadPoolExecutor(1) as pool:
            reply = pool.submit(client.post, "/trigger-workflow", json={"workflowType": "report"}).result()
    assert reply.status_code == 202
    assert workflows.steps == ["whose"]
    assert not list(tmp_path.iterdir())


def test_each_sandbox_is_fresh_and_the_engine_is_its_own_again_afterwards():
    with Sandbox() as outer:
        shop.engine.start(shop.checkout())
        with Sandbox():
            assert (shop.engine.count(), outer.count()) == (0, 1)
        assert shop.engine.count() == 1
    with pytest.raises(OrchestratorError, match="nowhere"), shop.engine:
        shop.engine.count()
