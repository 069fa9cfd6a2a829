"""A program for release 0.1.0. It takes runs to each state that an upgrade may find, and then waits to be killed."""

import json
import threading
import time
from pathlib import Path

from orchestrator import Orchestrator, days, seconds
from orchestrator.model.errors import OrchestratorError
from orchestrator.store import lanes, outbox
from orchestrator.testing import export_history
from tests.support.ledger import Ledger
from tests.support.waiting import eventually
from tests.upgrade import flows, payloads
from tests.upgrade.payloads import go

engine = Orchestrator(flows, payloads)
ledger = Ledger.from_environment()


def slow_the_clock():
    """No timer, backoff or lease ends in this process, however loaded the machine is. The next finds them due."""
    began = time.time_ns() // 1000 - 10_000_000
    engine.runtime.clock.now = lambda: began + (time.time_ns() // 1000 - began) // 10_000


def start(id, call, **options):
    return engine.start(call, id=id, **options)


def reach(run, name, state):
    def reached():
        return any(node.spec.name == name and node.state == state for node in run.outline())

    eventually(reached, 60, ignoring=OrchestratorError)
    return run


def closed(run):
    run.wait(seconds(60))
    return run


def at_gate(run):
    eventually(lambda: "go" in run.describe().awaited_signals, 60)
    return run


def fill_the_archive():
    closed(start("archived", flows.simple("old"), idempotency_key="once", tags={"shop": "north"}))
    closed(start("archived-doubt", flows.doubtful()))
    at_gate(start("archived-standing", flows.waiting_saga())).terminate()
    eventually(lambda: engine.retention.archive(seconds(0)) and not engine.count())


def close_some():
    closed(start("completed", flows.simple("done"), tags={"shop": "south", "size": 3}))
    closed(start("undone", flows.saga()))
    closed(start("doubt", flows.doubtful()))
    closed(start("doubt-undone", flows.doubtful(undo_in_doubt=True)))
    closed(start("doubt-without-undo", flows.doubtful_without_undo()))
    closed(closed(start("doubt-retried", flows.doubtful())).retry())
    closed(reach(start("undo-skipped", flows.saga("badly")), "undo:charge", "blocked").skip("undo:charge"))
    closed(reach(start("standing-to-retry", flows.saga("badly")), "undo:charge", "blocked").skip("undo:charge"))
    closed(reach(start("undone-by-hand", flows.saga("badly")), "undo:charge", "blocked").skip("undo:charge", None))
    reach(start("undo-terminated", flows.saga("badly")), "undo:charge", "blocked").terminate()
    at_gate(start("terminated", flows.waiting_saga())).terminate()
    running = start("terminated-in-flight", flows.held_saga())
    ledger.wait_for("attempt", workflow=running.workflow_id)
    running.terminate()
    closed(start("doubt-erased", flows.erased_doubt()))
    closed(start("doubt-completed", flows.recovering()))
    closed(start("doubt-top", flows.top()))
    closed(start("doubt-to-undo", flows.doubtful()))
    closed(start("outbox", flows.announcing()))


def carry_payloads():
    runs = [start("parts", payloads.take_apart())]
    for name, carriers in payloads.CARRIERS.items():
        value = payloads.VALUES[name][1]
        for kind, flow in (("graph", carriers.graph), ("script", carriers.script)):
            runs.append(start(f"{kind}-{name}", flow(value), signal=carriers.signal, payload=value))
        delayed = start(f"unplanned-{name}", carriers.graph(value), delay=seconds(1))
        delayed.signal(carriers.signal, value)
    for run in runs:
        at_gate(run)


def leave_waiting():
    reach(start("backoff", flows.backing_off()), "flaky", "backoff")
    for id, length in (("timer", 1), ("long-timer", 86_400)):
        run = start(id, flows.sleeping(length))
        eventually(lambda run=run: run.describe().timers)
    at_gate(start("expiring", flows.expiring()))
    at_gate(start("expiring-saga", flows.waiting_saga(1)))
    at_gate(start("saga-to-cancel", flows.waiting_saga()))
    at_gate(start("gated", flows.gated(), priority=5))
    paused = at_gate(start("paused", flows.gated()))
    paused.pause()
    paused.signal(go, idempotency_key="click")
    at_gate(start("reset", flows.waiting_saga())).reset("go")
    at_gate(engine.run("reset"))
    engine.run("kept").signal(go, keep=True)
    reach(start("blocked-undo", flows.saga("badly")), "undo:charge", "blocked")
    buggy = start("buggy", flows.buggy())
    eventually(lambda: buggy.row().blocked)

    aside = at_gate(start("set-aside", flows.expiring()))
    gate = next(node for node in aside.outline() if node.spec.name == "go")
    reason = f"The engine cannot handle node {gate.seq}, and tries again each minute: DecodeError."
    with engine.runtime.database.write() as connection:
        lanes.set_aside(connection, (aside.run_id, gate.seq), gate.due, reason)


def leave_scripts():
    export_history(at_gate(start("drawing", flows.drawing())), Path("drawing.json"))
    account = start("account", flows.account(10))
    account.signal(flows.amount, 5)
    assert account.update(flows.withdraw, 12, idempotency_key="first") == 3
    totals = start("totals", flows.totals([]))
    for number in range(8):
        totals.signal(flows.amount, number)
    at_gate(engine.run("totals"))


def leave_in_lines():
    at_gate(start("exclusive-1", flows.exclusive("key")))
    for id in ("exclusive-2", "exclusive-3"):
        start(id, flows.exclusive("key"))
    reach(start("rated", flows.rated()), "each:paced[3]", "throttled")
    for number in range(3):
        start(f"rated-run-{number}", flows.rated_run())
    start("debounced", flows.debounced("key", "first"))
    start("briefly-debounced", flows.briefly_debounced("first"))
    engine.start(flows.briefly_debounced("second"))
    engine.schedules.create("often", lambda at: flows.scheduled(at), every=seconds(2))
    engine.schedules.create("nightly", lambda at: flows.scheduled(at), cron="30 2 * * MON", timezone="Europe/Paris")
    engine.schedules.pause("nightly", "on hold")
    start("far-off", flows.simple("later"), delay=days(1))


def leave_in_flight():
    for id, call, node, count in (
        ("in-flight", flows.in_flight(), "hold", 1),
        ("in-flight-script", flows.in_flight_script(), "hold", 1),
        ("compensating", flows.saga("slowly"), "undo:charge", 1),
        ("map", flows.mapping(), None, 2),
        ("limited", flows.limited(), None, 1),
    ):
        start(id, call)
        ledger.wait_for("attempt", count, workflow=id, **({"node": node} if node else {}))
    closed(start("doubt-inherited", flows.doubtful_script())).retry()
    ledger.wait_for("attempt", 2, workflow="doubt-inherited", node="hold_if_repeated")
    start("parent", flows.parent())
    ledger.wait_for("attempt", workflow="held-child", node="hold")
    at_gate(engine.run("child"))


def write_views():
    archived = [engine.run(id).row() for id in ("archived", "archived-doubt", "archived-standing")]
    views = {}
    for workflow_id, run_id in [
        *((row.workflow_id, row.run_id) for row in engine.list(limit=1000).items),
        *((row.workflow_id, row.id) for row in archived),
    ]:
        run = engine.run(workflow_id, run_id)
        views[run_id] = {
            "detail": run.describe().model_dump(mode="json", by_alias=False),
            "history": [event.model_dump(mode="json", by_alias=False) for event in run.history(limit=1000).items],
        }
    Path("views.json").write_text(json.dumps(views))


if __name__ == "__main__":
    slow_the_clock()
    outbox.take = lambda *_: []  # the process is killed before its relay gets to the message
    with engine.running(concurrency=32):
        fill_the_archive()
        close_some()
        carry_payloads()
        leave_waiting()
        leave_scripts()
        leave_in_lines()
        leave_in_flight()
        write_views()
        print("Filled.")
        threading.Event().wait()
