"""A signal and a timer decide on the same state of a run. Each test chooses which of them commits first."""

import pytest

from orchestrator import Orchestrator, Signal, Start, graph, hours, sleep
from tests.faults.checker import check
from tests.support import insides

go = Signal("go")
end = Signal("end")


@graph
def expiring(start: Start) -> None:
    """The gate opens after one hour, and expires after another."""
    gate = start.then(sleep(hours(1))).then(go.wait(timeout=hours(1)))
    gate.received.stage("RECEIVED")
    gate.timed_out.stage("EXPIRED")
    start.then(end.wait())


@pytest.mark.parametrize(
    ("gate", "first", "stage"),
    [
        ("opens", "signal", "RECEIVED"),
        ("opens", "timer", "RECEIVED"),
        ("expires", "signal", "RECEIVED"),
        ("expires", "timer", "EXPIRED"),
    ],
)
def test_a_signal_as_its_gate_opens_or_expires_has_one_winner(postgres_url, monkeypatch, gate, first, stage):
    with (
        Orchestrator(expiring, eager=True, database_url=postgres_url) as sender,
        Orchestrator(expiring, eager=True, database_url=postgres_url) as timekeeper,
    ):
        run, committed = sender.start(expiring()), []

        def timer():
            insides.jump(timekeeper, hours(1))
            insides.settle(timekeeper)
            committed.append("timer")

        def signal():
            run.signal(go)
            committed.append("signal")

        if gate == "expires":
            timer()
        winner, overtaken = (signal, timer) if first == "signal" else (timer, signal)
        insides.before_the_next_save(monkeypatch, winner)
        overtaken()

        assert (committed[-2], run.row().info.stage) == (first, stage)
    [stored] = check(postgres_url)[run.run_id].signals
    assert (stored.consumer is not None) == (stage == "RECEIVED")
