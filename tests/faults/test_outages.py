import resource
import time
from itertools import count

import httpx
import psutil
import pytest

from orchestrator import Unavailable
from orchestrator.model.events import EventType
from orchestrator.model.state import State
from tests.faults import flows
from tests.faults.cluster import FLOWS, LONG, NO_EXPIRY, PATIENCE, Cluster, ready
from tests.support import insides
from tests.support.ports import free_port
from tests.support.waiting import eventually


@pytest.fixture
def serve():
    """Starts `web` or `dev` for a cluster, and gives the process and an HTTP client."""
    port = free_port()
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE, trust_env=False) as http:

        def start(cluster, command):
            server = cluster.processes.orchestrator(command, FLOWS, "--port", port, env=cluster.env)
            server.wait_for_output("Press Ctrl-C", PATIENCE)
            return server, http

        yield start


def test_runs_queued_in_a_redis_that_restarts_empty_finish_at_no_cost_in_attempts(new_cluster, own_redis):
    cluster = new_cluster(broker=own_redis)
    with cluster.client() as starter:  # closing it finishes its publishing
        runs = [cluster.engine.run(run.workflow_id) for run in starter.start_many(flows.chain() for _ in range(50))]
    assert insides.queue_depth(cluster.engine, "default") > 0
    own_redis.restart()
    assert insides.queue_depth(cluster.engine, "default") == 0

    cluster.worker(), cluster.beat()

    for run in runs:
        run.result(LONG)
    assert [entry["attempt"] for entry in cluster.ledger.entries("attempt")] == [1] * 150
    cluster.check()


def test_a_worker_whose_connection_keeps_being_cut_goes_on_working(new_cluster, own_redis):
    cluster = new_cluster(broker=own_redis)
    ready(worker := cluster.worker(), cluster.beat())
    runs = []
    for cut in range(1, 4):
        with own_redis.client() as client:
            eventually(lambda: any(other["cmd"] == "brpop" for other in client.client_list()), PATIENCE)
        own_redis.cut_connections()
        runs.append(cluster.engine.start(flows.chain()))
        worker.wait_for_output("Connection to broker lost", PATIENCE, count=cut)

    assert [run.result(LONG) for run in runs] == [1, 1, 1]
    cluster.check()


@pytest.mark.parametrize(("fault", "mend"), [("kill", "start"), ("freeze", "thaw")])
def test_a_start_succeeds_while_the_broker_is_out_and_goes_on_later(new_cluster, own_redis, fault, mend):
    cluster = new_cluster(broker=own_redis)
    cluster.worker(), cluster.beat()
    cluster.engine.start(flows.chain()).result(LONG)
    getattr(own_redis, fault)()

    run = cluster.engine.start(flows.chain())

    eventually(lambda: insides.publishing_has_failed(cluster.engine), PATIENCE)
    assert cluster.node(run, "a").state is State.READY
    getattr(own_redis, mend)()
    assert run.result(LONG) == 1
    cluster.check()


def test_with_the_database_down_callers_are_told_so_and_nothing_is_stored(new_cluster, own_postgres, serve):
    cluster = new_cluster(database=own_postgres)
    _, http = serve(cluster, "web")
    run = cluster.engine.start(flows.gated())
    assert http.post("/trigger-workflow", json={"workflowType": "chain"}).status_code == 202
    own_postgres.stop()

    for request in (lambda: cluster.engine.start(flows.chain()), lambda: run.signal(flows.go, 1), run.cancel):
        with pytest.raises(Unavailable, match=r"The database postgresql://.* is unavailable"):
            request()
    for path, body in [
        ("/trigger-workflow", {"workflowType": "chain"}),
        (f"/workflows/{run.workflow_id}/signals/go", 1),
    ]:
        refusal = http.post(path, json=body)
        assert (refusal.status_code, "unavailable" in refusal.text) == (503, True)
    assert http.get("/health").status_code == 503

    own_postgres.start()
    stored = cluster.check()
    assert (len(stored), stored[run.run_id].signals, stored[run.run_id].row.info.ending) == (2, [], None)
    assert http.post("/trigger-workflow", json={"workflowType": "chain"}).status_code == 202


def test_with_the_disk_full_a_start_is_refused_whole_and_accepted_runs_finish_later(processes, tmp_path, serve):
    cluster = Cluster(processes, tmp_path, f"sqlite:///{tmp_path}/full.db", "memory://", NO_EXPIRY)
    server, http = serve(cluster, "dev")
    limits = psutil.Process(server.pid).rlimit(resource.RLIMIT_FSIZE)
    psutil.Process(server.pid).rlimit(resource.RLIMIT_FSIZE, (2_000_000, limits[1]))

    for accepted in count():
        body = {"workflowType": "bulky", "id": f"bulky-{accepted}", "input": "x" * 100_000}
        if (reply := http.post("/trigger-workflow", json=body)).status_code != 202:
            break

    assert (reply.status_code, "full.db is unavailable" in reply.text) == (503, True)
    psutil.Process(server.pid).rlimit(resource.RLIMIT_FSIZE, limits)
    assert {cluster.engine.run(f"bulky-{number}").result(LONG) for number in range(accepted)} == {1}
    assert len(cluster.check()) == accepted
    cluster.close()


def test_a_cluster_outlasts_a_database_outage_and_another_during_its_recovery(new_cluster, own_postgres):
    lease = 3
    cluster = new_cluster(lease, database=own_postgres)
    cluster.latches.hold("b", "long")
    ready(*(fleet := [cluster.worker(), cluster.worker(), cluster.beat()]))
    long = cluster.engine.start(flows.single("long"))
    cluster.wait_for_attempts(node="long")
    runs = cluster.engine.start_many(flows.chain() for _ in range(100))
    cluster.wait_for_attempts(20, node="b")

    own_postgres.stop()
    cluster.latches.release("b")
    cluster.ledger.wait_for("returned", 20, PATIENCE, node="b")
    time.sleep(lease + 1)  # the length of the outage
    cluster.latches.hold("c")
    own_postgres.start()
    cluster.wait_for_attempts(node="c")
    own_postgres.kill()
    cluster.latches.release("c")
    own_postgres.start()

    for run in runs:
        run.result(LONG)
    eventually(lambda: (cluster.node(long, "long").due or 0) > insides.microseconds(cluster.engine), PATIENCE)
    cluster.latches.release()
    long.result(LONG)
    assert all(process.running for process in fleet)
    assert not cluster.check()[long.run_id].events(EventType.ATTEMPT_FAILED)


@pytest.mark.parametrize("pool", ["threads", "prefork"])
def test_a_busy_worker_outlives_a_broker_that_dies_under_it(new_cluster, own_redis, pool):
    cluster = new_cluster(broker=own_redis)
    cluster.latches.hold("meanwhile", "afterwards")
    worker, _ = cluster.worker("--pool", pool, "--concurrency", 3), cluster.beat()
    meanwhile, afterwards = (cluster.engine.start(flows.single(name)) for name in ("meanwhile", "afterwards"))
    cluster.wait_for_attempts(2)

    own_redis.kill()
    worker.wait_for_output("Connection to broker lost", PATIENCE)
    cluster.latches.release("meanwhile")
    assert meanwhile.result(LONG) == 1
    own_redis.start()
    cluster.engine.start(flows.chain()).result(LONG)
    cluster.latches.release("afterwards")

    assert (afterwards.result(LONG), cluster.engine.start(flows.chain()).result(LONG)) == (1, 1)
    assert worker.running
    cluster.check()
