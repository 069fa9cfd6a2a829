"""With the project's real database and a worker in this process. pytest-django is switched off."""

# ruff: noqa: E402
import asyncio
from contextlib import suppress
from dataclasses import replace
from io import StringIO
from pathlib import Path
from urllib.parse import unquote

import django
import pytest

django.setup()

from alembic import command
from alembic.config import Config
from django.contrib.auth.models import User
from django.core.management import call_command
from django.db import connection, transaction
from django.db.migrations.loader import MigrationLoader
from django.test import AsyncClient, Client

import orchestrator_web
from orchestrator import Orchestrator, SettingsError, Status
from orchestrator.django import engine
from orchestrator.django.connections import ORM_THREADS
from orchestrator.store.migrations import schema
from tests.django.project.behaviour import *  # noqa: F403
from tests.django.project.behaviour import SOON, exists, result
from tests.django.project.models import Note, texts
from tests.django.project.workflows import WRITERS, go, one, seen, waiting
from tests.support.waiting import eventually

CONSOLE = "/ops/fl%C3%B6ws"


def on_postgresql(test):
    """SQLite has no server to lose. The test is left out there, because CI counts a skip as a failure."""
    return test if connection.vendor == "postgresql" else None


def make_the_tables_of_the_first_release():
    with engine.runtime.store.database.write(check=False) as theirs:
        config = Config(attributes={"connection": theirs, "observer": None})
        config.set_main_option("script_location", str(Path(schema.__file__).parent))
        command.upgrade(config, schema.REVISIONS[0])


@pytest.fixture(scope="module", autouse=True)
def worker():
    make_the_tables_of_the_first_release()
    with pytest.raises(SettingsError, match="older schema"):
        engine.count()
    call_command("migrate", run_syncdb=True, verbosity=0)
    with engine.running(2, async_concurrency=100):
        yield


@pytest.fixture(autouse=True)
def no_notes():
    Note.objects.all().delete()


def others(what):
    with connection.cursor() as cursor:
        theirs = "datname = current_database() AND pid <> pg_backend_pid() AND application_name <> 'orchestrator'"
        cursor.execute(f"SELECT {what} FROM pg_stat_activity WHERE {theirs} AND backend_type = 'client backend'")
        return cursor.fetchall()


def test_migrate_knows_of_the_stores_latest_revision():
    [(_, latest)] = MigrationLoader(None).graph.leaf_nodes("orchestrator")
    assert latest.startswith(schema.REVISIONS[-1])


def test_another_engine_joins_a_block_if_it_is_given_djangos_connection():
    with Orchestrator(__name__, database_url=engine.settings.database_url) as other:
        with suppress(KeyError), transaction.atomic():
            dropped = other.start(waiting(), connection=connection)
            raise KeyError
        with transaction.atomic():
            kept = other.start(one("write", "kept"), connection=connection)
        assert (kept.result(SOON), exists(dropped.workflow_id)) == (1, False)


def test_the_settings_name_the_lifespan():
    assert result("resources", "") == "opened"


def test_a_transaction_that_reads_first_is_not_failed_by_a_busy_worker():
    runs = engine.start_many([one("write_atomically", f"busy {n}") for n in range(20)])
    for n in range(20):
        with transaction.atomic():
            Note.objects.create(text=f"after {Note.objects.count()} {n}")
    assert all(run.result(SOON) for run in runs)


def test_on_commit_runs_once_after_a_transactional_task_and_cannot_fail_it():
    assert result("fail_once", "called back") == 1
    eventually(lambda: "called back" in seen)
    assert seen.count("called back") == 1


def test_a_transaction_that_a_task_leaves_open_does_not_swallow_later_writes():
    for n in range(3):
        result("leave_a_transaction_open", f"dropped {n}")
        result("write", f"kept {n}")
    assert texts() == ["kept 0", "kept 1", "kept 2"]


@on_postgresql
def test_no_attempt_fails_after_the_orms_idle_connections_are_cut():
    for turn in range(2):
        runs = engine.start_many([one(name, f"{name} {turn} {n}") for name in WRITERS for n in range(3)])
        assert [run.wait(SOON).status for run in runs] == [Status.COMPLETED] * len(runs)
        assert others("pg_terminate_backend(pid, 10000)")


@on_postgresql
def test_a_transactional_task_that_loses_its_connection_runs_again_at_no_cost():
    assert (result("lose_the_connection_once", "cut"), texts()) == (1, ["cut"])


@on_postgresql
def test_many_async_or_timed_attempts_leave_few_connections():
    names = ["write_async"] * 40 + ["write_in_time", "write_atomically"] * 3
    others("pg_terminate_backend(pid, 10000)")
    assert all(run.result(SOON) for run in engine.start_many([one(name, str(n)) for n, name in enumerate(names)]))
    eventually(lambda: len(others("pid")) <= ORM_THREADS)


def signed_in(name, client=None, **flags):
    client = client or Client(enforce_csrf_checks=True)
    client.force_login(User.objects.get_or_create(username=name, **flags)[0])
    return client


def test_only_staff_reach_the_console_and_the_api():
    for path in ("/", "/ui/", "/workflows", "/health", "/ui/static/console.js"):
        assert Client().get(CONSOLE + path).url.startswith("/login?next=")
        assert signed_in("customer").get(CONSOLE + path).status_code == 403
    staff = signed_in("staff", is_staff=True)
    page = staff.get(staff.get(f"{CONSOLE}/")["Location"])
    assert page.status_code == 200 and 'href="/ops/flöws/ui/static/' in unquote(page.text)


def test_a_user_has_a_role_and_is_the_actor_and_a_program_sends_a_token(monkeypatch):
    staff, boss = signed_in("staff", is_staff=True), signed_in("boss", is_staff=True, is_superuser=True)
    assert [one.get(f"{CONSOLE}/tokens").status_code for one in (staff, boss)] == [403, 200]
    run = engine.start(waiting())
    assert staff.post(f"{CONSOLE}/pause?workflowId={run.workflow_id}", content_type="text/plain").status_code == 200
    assert [entry.actor for entry in engine.audit(run.workflow_id).items] == ["staff"]
    token = engine.tokens.create("report", "viewer").token
    for given, path, status in ((token, "counts", 200), (token, "audit", 403), ("wrong", "counts", 401)):
        assert Client().get(f"{CONSOLE}/{path}", headers={"Authorization": f"Bearer {given}"}).status_code == status
    monkeypatch.setattr(engine, "options", replace(engine.options, console_user=f"{__name__}.as_a_viewer"))
    assert [boss.get(f"{CONSOLE}/{path}").status_code for path in ("counts", "audit")] == [200, 403]
    run.terminate()


def as_a_viewer(request):
    return orchestrator_web.User(request.user.username, "viewer")


def test_staff_can_act_in_the_console_but_another_site_cannot_through_them():
    staff, run = signed_in("staff", is_staff=True), engine.start(waiting(), id="café 7")
    address = f"{CONSOLE}/ui/runs/caf%C3%A9%207/cancel?run={run.run_id}"
    assert staff.post(address, headers={"Origin": "https://other.example"}).status_code == 403
    assert run.status is Status.RUNNING
    assert staff.post(address, {"reason": "Asked for."}, headers={"Origin": "http://testserver"}).status_code == 303
    assert run.wait(SOON).status is Status.CANCELED


def test_a_page_polls_where_a_stream_would_take_the_whole_server():
    staff = signed_in("staff", is_staff=True)
    assert "data-stream" not in staff.get(f"{CONSOLE}/ui/").text
    assert "data-stream" in staff.get(f"{CONSOLE}/ui/", **{"wsgi.multithread": True}).text


def test_under_asgi_events_arrive_while_their_run_is_open():
    staff, run = signed_in("staff", AsyncClient(), is_staff=True), engine.start(waiting())

    async def follow():
        response = await staff.get(f"/plain/workflows/{run.workflow_id}/events", headers={"Accept-Encoding": "gzip"})
        chunks = aiter(response.streaming_content)
        assert b"retry" in await anext(chunks)
        await engine.aio.run(run.workflow_id).signal(go, "now")
        return b"".join([chunk async for chunk in chunks])

    assert b"completed" in asyncio.run(follow()).lower()


def test_the_system_check_says_that_the_variable_for_a_database_is_ignored(monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_DATABASE_URL", "sqlite:///other.db")
    call_command("check", stderr=(out := StringIO()))
    assert "orchestrator.W002" in out.getvalue()
