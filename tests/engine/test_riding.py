"""A claim that is stored on its run's row is like any other to readers, operators and the reaper."""

import threading

import pytest

from orchestrator import Node, Start, Status, current, graph, task
from orchestrator.client.reading import detail
from orchestrator.model.bounds import SECOND
from orchestrator.model.state import LEASE_WAITLIST, State
from orchestrator.runtime.maintenance.reaper import Reaper
from orchestrator.store import due_work
from tests.engine.steps import PATIENCE, double, nodes
from tests.support.waiting import eventually


@pytest.fixture
def caught(embedded, monkeypatch):
    """A run in the first attempt of its second step, which its worker claimed in place."""
    monkeypatch.setattr("orchestrator.runtime.worker.worker.SLICE_SECONDS", 600)
    monkeypatch.setattr(embedded._binding.service.worker, "_send_renewal", lambda context: None)
    inside, leave = threading.Event(), threading.Event()

    @task
    def linger(value: int) -> int:
        if current().attempt == 1:
            inside.set()
            leave.wait(60)
        return value + current().attempt

    @graph
    def flow(start: Start) -> Node[int]:
        first = start.then(double(5))
        return first.then(linger(first.out))

    run = embedded.start(flow())
    assert inside.wait(60) and run.row().riding
    yield run
    leave.set()


def test_every_reader_shows_it_running(caught, monkeypatch):
    assert nodes(caught)["linger"].state is State.RUNNING
    assert [node.state for node in caught.outline()] == [State.SUCCEEDED, State.SUCCEEDED, State.RUNNING]
    assert eventually(lambda: [worker.running for worker in caught.engine.fleet().workers]) == [1]
    for first_nodes in (detail.FIRST_NODES, 1):
        monkeypatch.setattr(detail, "FIRST_NODES", first_nodes)
        [pending] = caught.describe().pending_activities
        assert (pending.node, pending.node_state, pending.attempt) == ("linger", State.RUNNING, 1)


def test_the_reaper_ends_its_lease_when_it_lapses_and_not_before(caught):
    runtime, due = caught.engine.runtime, nodes(caught)["linger"].due
    with runtime.database.read() as connection:
        assert due_work.due(connection, LEASE_WAITLIST, due - 1, 10) == []

    runtime.clock.skew += runtime.lease + SECOND
    Reaper(runtime).sweep()

    assert caught.result(PATIENCE) == 12
    assert (nodes(caught)["linger"].info.losses, caught.row().riding) == (1, None)


def test_a_terminate_writes_it_to_its_own_row(caught):
    caught.terminate()
    row, node = caught.row(), nodes(caught)["linger"]
    assert (row.status, row.riding) == (Status.TERMINATED, None)
    assert (node.state, node.info.attempt, node.info.in_doubt) == (State.CANCELED, 1, True)
