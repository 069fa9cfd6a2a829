import runpy
import uuid
from copy import deepcopy

import pytest
from celery import Celery, current_app

from orchestrator import Orchestrator, Steps, days, script, seconds, task
from tests.support.processes import ROOT
from tests.support.waiting import eventually


@task
def double(value: int) -> int:
    return 2 * value


@script
def slow(value: int) -> Steps[int]:
    yield days(30)
    return (yield from double(value))


def test_joining_adds_one_task_and_changes_no_setting():
    with Celery("shop", broker="memory://localhost", set_as_current=False) as app:
        app.conf.task_default_queue = "shop"
        settings, tasks, current = deepcopy(dict(app.conf)), set(app.tasks), current_app._get_current_object()
        with Orchestrator(slow, celery=app) as engine:
            assert engine.celery is app
        assert dict(app.conf) == settings
        assert set(app.tasks) - tasks == {"orchestrator.work"}
        assert current_app._get_current_object() is current
    assert "orchestrator.work" not in Celery("other", set_as_current=False).tasks


@pytest.mark.parametrize("set_first", [True, False])
def test_an_always_eager_app_runs_workflows_inline_and_in_memory(set_first, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Celery("shop", broker="memory://localhost", set_as_current=False) as app:
        app.conf.task_always_eager = set_first
        with Orchestrator(slow, celery=app) as engine:
            app.conf.task_always_eager = True

            @app.task(shared=False)
            def begin(value):
                return engine.start(slow(value)).workflow_id

            assert engine.run(begin.delay(4).get()).result() == 8
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("pool", ["prefork", "threads"])
def test_the_projects_own_worker_runs_workflows_beside_its_other_tasks(
    pool, postgres_url, redis, processes, ledger, monkeypatch
):
    monkeypatch.setenv("SHOP_BROKER", redis.url)
    monkeypatch.setenv("SHOP_PREFIX", uuid.uuid4().hex)
    monkeypatch.setenv("ORCHESTRATOR_DATABASE_URL", postgres_url)
    command = ["-A", "tests.adoption.shop", "worker", "--pool", pool, "--concurrency", 2, "--without-mingle"]
    worker = processes.celery(*command)
    shop = runpy.run_path(ROOT / "tests/adoption/shop.py", run_name=__name__)
    with shop["app"], shop["engine"] as engine:
        run = engine.start(shop["billing"](1))
        ordinary = shop["bill"].delay(10)
        assert ordinary.get(timeout=60) == 20
        assert run.result(seconds(60)) == 4
        ordinary.forget()
    for amount in (10, 1, 2):
        assert [entry["retries"] for entry in ledger.entries("bill", amount=amount)] == [0, 1]
    assert worker.stop() == 0


def test_a_routed_task_runs_only_on_the_workers_of_its_queue(postgres_url, redis, processes, monkeypatch):
    monkeypatch.setenv("SHOP_BROKER", redis.url)
    monkeypatch.setenv("SHOP_PREFIX", uuid.uuid4().hex)
    monkeypatch.setenv("ORCHESTRATOR_DATABASE_URL", postgres_url)
    command = ["-A", "tests.adoption.shop", "worker", "--pool", "threads", "--without-mingle"]
    processes.celery(*command)
    shop = runpy.run_path(ROOT / "tests/adoption/shop.py", run_name=__name__)
    with shop["app"], shop["engine"] as engine:
        run = engine.start(shop["rendering"]())
        eventually(lambda: "no worker serves queue graphics" in run.describe().waiting_for)
        processes.celery(*command, "-Q", "graphics", env={"SHOP_ROLE": "graphics"})
        assert run.result(seconds(60)) == "graphics"
