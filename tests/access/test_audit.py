"""Who did what."""

import asyncio
import getpass

import pytest

from orchestrator import Invalid, NotFound, Orchestrator, acting_as, hours
from orchestrator.store.tables import audit
from orchestrator_web import create_app
from tests.access import flows
from tests.access.conftest import bearing
from tests.cli.conftest import Cli
from tests.support import insides

ACCOUNT = getpass.getuser()


def actors(run, *types):
    return [event.actor for event in run.history().items if event.type in types]


def done(engine, **filters):
    return [(one.actor, one.action, one.workflow_id or one.subject) for one in engine.audit(**filters).items][::-1]


def test_starts_and_operations_record_their_actor_from_every_interface(tmp_path):
    url = f"sqlite:///{tmp_path}/audit.db"
    with Orchestrator(flows, eager=True, database_url=url) as engine:
        insides.record_definitions(engine)
        cli, http = Cli(url), bearing(create_app(engine), engine.tokens.create("ops", "operator").token)

        async def awaited():
            with acting_as("bob"):
                await (await engine.aio.start(flows.order("aio"))).pause()

        engine.start(flows.order("python")).pause()
        with acting_as("ada"):
            engine.start_many([flows.order("named")])[0].pause()
        asyncio.run(awaited())
        cli("start", "order", "cli")
        cli("pause", "order-cli")
        http.post("/trigger-workflow", json={"workflowType": "order", "input": "http"})
        http.post("/pause?workflowId=order-http")
        http.post("/ui/workflows/order", data={"value/text": "console"})
        http.post(f"/ui/runs/order-console/pause?run={engine.run('order-console').row().id}")

        expected = {"python": f"python:{ACCOUNT}", "named": "ada", "aio": "bob", "cli": f"cli:{ACCOUNT}"}
        expected |= {"http": "ops", "console": "ops"}
        for way, actor in expected.items():
            assert actors(engine.run(f"order-{way}"), "runStarted", "operator") == [actor, actor]
        assert done(engine, action="pause") == [(actor, "pause", f"order-{way}") for way, actor in expected.items()]
        assert actors(engine.start(flows.payroll()), "runStarted") == [f"python:{ACCOUNT}"]
        assert http.get("/audit?actor=ada").json == cli.json("audit", "order-named")["items"]
        assert "ada" in cli("history", "order-named").stdout and "bob" in http.get("/ui/audit?verb=pause").text


def test_a_start_or_a_signal_adds_no_entry_and_a_workers_events_have_no_actor(engine):
    with acting_as("ada"):
        run = engine.start(flows.busy("a"))
        run.signal(flows.go, "x")
        (token,) = (one.token for one in run.describe().pending_activities if one.token)
    with acting_as("renderer"):
        engine.complete_task(token, "b")
    succeeded = {event.node: event.actor for event in run.history().items if event.type == "succeeded"}
    assert (succeeded["repeat"], succeeded["hand_out"], actors(run, "signal")) == (None, "renderer", ["ada"])
    assert insides.count_rows(engine, audit) == 0


def test_only_an_action_that_changes_something_is_listed(stored):
    run, broken = stored.start(flows.order("1")), stored.start(flows.failed("a"), id="broken")
    with acting_as("ada"):
        assert [run.pause(), run.pause(), run.resume()] == [True, False, True]
        run.tag({"a": 1})
        run.reset("go", dry_run=True)
        run.reset(event_id=next(event.event_id for event in run.history().items if event.node == "go"))
        broken.retry()
        stored.run("broken").skip("refuse")
        stored.bulk("terminate", workflow_type="order", dry_run=True)
        stored.bulk("terminate", workflow_type="order")
        with pytest.raises(NotFound):
            run.terminate()
    entries = stored.audit(actor="ada").items[::-1]
    assert [(one.action, one.subject) for one in entries] == [
        ("pause", None),
        ("resume", None),
        ("tag", None),
        ("reset", "go"),
        ("retry", None),
        ("skip", "refuse"),
        ("terminate", None),
    ]
    assert (entries[3].run_id, entries[3].workflow_type) == (run.run_id, "order")


def test_the_list_has_the_actions_on_no_run_and_outlives_erasure_and_retention(stored):
    with acting_as("ada"):
        for text in "12":
            stored.start(flows.order(text)).cancel("Her address is 1 Elm Street.")
        stored.schedules.create("nightly", flows.done("a"), every=hours(1))
        stored.schedules.create("nightly", flows.done("b"), every=hours(1), replace=True)
        stored.schedules.pause("nightly")
        stored.schedules.resume("nightly")
        assert actors(stored.schedules.run_now("nightly"), "runStarted") == ["ada"]
        stored.schedules.delete("nightly")
        stored.tokens.create("ci", "client")
        stored.tokens.revoke("ci")
        stored.run("order-1").erase()
        stored.retention.delete(hours(0), dry_run=True)
        stored.retention.delete(hours(0))
    assert stored.count() == 0
    assert [entry[1:] for entry in done(stored, actor="ada")][:-1] == [
        ("cancel", "order-1"),
        ("cancel", "order-2"),
        *((f"schedule.{verb}", "nightly") for verb in ("create", "replace", "pause", "resume", "run", "delete")),
        ("token.create", "ci (client)"),
        ("token.revoke", "ci"),
        ("erase", "order-1"),
    ]
    first = stored.audit(limit=5)
    assert first.items[0].action == "retention.delete"
    assert first.items + stored.audit(cursor=first.next_cursor).items == stored.audit().items
    assert "Elm" not in stored.audit().model_dump_json()
    with pytest.raises(Invalid, match="terminate"):
        stored.audit(action="terminated")
