"""A deploy mistake blocks a run. It never compensates it."""

import pytest

from orchestrator import Orchestrator, Start, Status, graph, seconds, task
from tests.engine import steps
from tests.engine.steps import calls, ending, go, undoable
from tests.support import insides


def release(ship_needs=False, undo_needs=False, child_needs=False):
    def ship(parcel: str) -> None:
        calls.append("ship")

    def ship_with_carrier(parcel: str, carrier: str) -> None: ...

    def unpack() -> None:
        calls.append("unpack")

    def unpack_with_reason(reason: str) -> None: ...

    def notify(start: Start) -> None: ...

    def notify_by(start: Start, channel: str) -> None: ...

    return (
        task(ship_with_carrier if ship_needs else ship, name="ship"),
        task(unpack_with_reason if undo_needs else unpack, name="unpack"),
        graph(notify_by if child_needs else notify, name="notify"),
    )


@pytest.fixture
def deploy(database_url):
    def deployed(**mistakes):
        return Orchestrator(steps, order, *release(**mistakes), eager=True, database_url=database_url)

    ship, unpack, notify = definitions = release()

    @graph
    def order(start: Start) -> None:
        packed = start.then(undoable("charge")).then(steps.step("pack").undo(unpack())).then(go.wait())
        packed.then(ship("parcel")).then(notify())

    with Orchestrator(steps, order, *definitions, eager=True, database_url=database_url) as engine:
        engine.start(order(), id="order")
    return deployed


def test_a_task_whose_stored_arguments_no_longer_fit_blocks_until_the_code_is_mended(deploy):
    with deploy(ship_needs=True) as engine:
        engine.run("order").signal(go)
        assert "needs the argument 'carrier'" in engine.run("order").row().blocked
    with deploy() as engine:
        insides.jump(engine, seconds(60))
        run = engine.run("order")
        run.result()
        assert (calls, run.node("ship").attempt) == (["charge", "pack", "ship"], 1)


def test_the_history_of_a_blocked_task_does_not_grow_while_it_is_checked_again(deploy):
    with deploy(ship_needs=True) as engine:
        run = engine.run("order")
        run.signal(go)
        events = run.row().events
        for _ in range(5):
            insides.jump(engine, seconds(60))
            assert run.row().events == events
    with deploy() as engine:
        insides.jump(engine, seconds(60))
        engine.run("order").result()
        of_ship = [event.type for event in engine.run("order").history().items if event.node == "ship"]
    assert of_ship == ["scheduled", "started", "released", "blocked", "started", "succeeded"]


def test_a_child_whose_stored_input_no_longer_fits_blocks(deploy):
    with deploy(child_needs=True) as engine:
        engine.run("order").signal(go)
        [child] = engine.list(blocked=True).items
        assert (child.workflow_type, engine.run("order").status) == ("notify", Status.RUNNING)
    assert calls == ["charge", "pack", "ship"]


def test_an_undo_whose_stored_arguments_no_longer_fit_goes_on_after_a_deploy(deploy):
    with deploy(undo_needs=True) as engine:
        engine.run("order").cancel()
        assert "undo:pack" in engine.run("order").row().blocked
    with deploy() as engine:
        insides.jump(engine, seconds(60))
        assert ending(engine.run("order")).standing == []
    assert calls[-2:] == ["unpack", "undo charge"]


def test_a_blocked_task_never_ran_so_a_cancel_leaves_no_doubt(deploy):
    with deploy(ship_needs=True) as engine:
        run = engine.run("order")
        run.signal(go)
        run.cancel()
        assert (ending(run).status, run.describe().in_doubt, run.row().blocked) == (Status.CANCELED, [], None)
