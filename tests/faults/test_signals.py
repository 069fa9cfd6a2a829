from concurrent.futures import ThreadPoolExecutor

from orchestrator import Status
from orchestrator.model.state import State
from tests.faults import flows
from tests.faults.cluster import LONG, PATIENCE
from tests.support.waiting import eventually


def test_a_run_and_its_waiter_move_on_when_the_bus_delivers_nothing(cluster, own_redis):
    with own_redis.client() as bus:
        bus.execute_command("ACL", "SETUSER", "default", "-publish")
        run = cluster.client(bus_url=own_redis.url).start(flows.gated())
        with ThreadPoolExecutor() as pool:
            result = pool.submit(run.result, LONG)
            eventually(bus.pubsub_channels, PATIENCE)
            run.signal(flows.go, 1)
            assert result.result() == 1
        assert eventually(bus.acl_log, PATIENCE)[0]["object"] == "publish"
    cluster.check()


def finish(cluster, run):
    """Returns the branch that won, and what consumed each of the run's go signals."""
    run.signal(flows.end)
    run.result(LONG)
    [winner] = [name for name in ("received", "timed-out") if cluster.attempts(run, name)]
    consumers = "SELECT consumer IS NOT NULL FROM orchestrator_signals WHERE run_id = %s AND name = 'go' ORDER BY seq"
    return winner, [consumed for (consumed,) in cluster.sql(consumers, run.run_id)]


def test_a_signal_before_its_gate_wins_and_a_second_stays_visible(cluster):
    cluster.latches.hold("before")
    run = cluster.engine.start(flows.expiring(0))
    for key in ("first", "first", "second"):
        run.signal(flows.go, 1, idempotency_key=key)
    assert cluster.node(run, "go").state is State.PENDING
    cluster.latches.release("before")

    assert finish(cluster, run) == ("received", [True, False])
    cluster.check()


def test_signals_sent_while_a_script_continues_as_new_are_consumed_once_and_in_order(cluster):
    run = cluster.engine.start(flows.collector([], 60))

    def send(first):
        sender = cluster.client().run(run.workflow_id)
        for payload in range(first, 60, 3):
            sender.signal(flows.go, payload)

    with ThreadPoolExecutor() as pool:
        list(pool.map(send, range(3)))

    got = run.result(LONG)
    for first in range(3):
        assert [payload for payload in got if payload % 3 == first] == list(range(first, 60, 3))
    statuses = [stored.row.status for stored in cluster.check().values() if stored.row.workflow_id == run.workflow_id]
    assert statuses.count(Status.CONTINUED_AS_NEW) == 59
