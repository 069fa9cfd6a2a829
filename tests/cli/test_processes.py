"""The commands that keep running, as real processes."""

import json
import os
import signal
import socket

import httpx
import psutil
import pytest

from orchestrator import Orchestrator, seconds
from tests.cli import flows
from tests.support.ports import free_port
from tests.support.waiting import eventually

FLOWS = "tests.cli.flows"
PATIENCE = seconds(60)


@pytest.fixture
def cluster_env(cluster_env):
    """Nothing crashes here, so no lease should lapse, however busy the machine is."""
    return {**cluster_env, "ORCHESTRATOR_LEASE_SECONDS": "60"}


@pytest.fixture
def client(cluster_env):
    names = ("database_url", "broker_url", "namespace")
    with Orchestrator(flows, **{name: cluster_env[f"ORCHESTRATOR_{name.upper()}"] for name in names}) as engine:
        yield engine


def addresses(process):
    return {c.laddr.ip for c in psutil.Process(process.pid).net_connections() if c.status == psutil.CONN_LISTEN}


def flower_lists(port, what):
    if what == "workers":
        return httpx.get(f"http://127.0.0.1:{port}/workers?json=1").json()["data"]
    page = {"draw": 1, "start": 0, "length": 100, "search[value]": ""}
    order = {"order[0][column]": 0, "columns[0][data]": "name", "order[0][dir]": "asc"}
    return httpx.get(f"http://127.0.0.1:{port}/tasks/datatable", params=page | order).json()["data"]


@pytest.mark.parametrize("command", [["worker", FLOWS], ["beat"], ["flower"]], ids=lambda command: command[0])
def test_a_separate_process_on_the_memory_broker_is_refused_with_the_remedy(processes, tmp_path, command):
    run = processes.run("orchestrator", *command)
    assert run.returncode == 2
    assert "ORCHESTRATOR_BROKER_URL" in run.output
    assert "orchestrator dev" in run.output
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("source", "message"),
    [("", "no task or workflow"), ("import os\nos.nope\n", 'mine.py", line 2'), ("def (:\n", "SyntaxError")],
)
def test_a_module_that_cannot_serve_is_refused_without_our_frames(processes, redis, tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    run = processes.run("orchestrator", "worker", "mine.py", env={"ORCHESTRATOR_BROKER_URL": redis.url})
    assert run.returncode == 2
    assert message in run.output
    assert "importlib" not in run.output
    assert "orchestrator/cli" not in run.output


@pytest.mark.parametrize(("pool", "key"), [("threads", signal.SIGINT), ("prefork", signal.SIGTERM)])
def test_a_worker_says_what_it_serves_and_finishes_its_task_before_it_stops(
    processes, cluster_env, client, tmp_path, pool, key
):
    worker = processes.orchestrator("worker", FLOWS, "--pool", pool, env=cluster_env)
    banner = worker.wait_for_output("The worker is ready.")
    slots = 16 if pool == "threads" else len(psutil.Process().cpu_affinity())
    for fact in ("default, math", f"{pool}, {slots} at once", cluster_env["ORCHESTRATOR_DATABASE_URL"]):
        assert fact in banner
    assert (client.start(flows.where()).result(PATIENCE) == worker.pid) == (pool == "threads")

    run = client.start(flows.held(str(tmp_path / "go")), id="slow")
    worker.wait_for_output("[slow hold #1] Holding.")
    os.killpg(worker.pid, key) if key == signal.SIGINT else worker.signal(key)
    worker.wait_for_output("Warm shutdown")
    (tmp_path / "go").touch()

    assert worker.wait() == 0
    assert run.result(seconds(0)) == 1
    assert client.fleet().workers == []
    assert "Traceback" not in worker.output


def test_a_worker_takes_only_its_queues_and_can_log_json(processes, cluster_env, client):
    env = {**cluster_env, "ORCHESTRATOR_LOG_FORMAT": "json"}
    worker = processes.orchestrator("worker", FLOWS, "--queues", "default, maht", "--concurrency", 3, env=env)
    adding = client.start(flows.total(1))
    assert client.start(flows.hello("Ada")).result(PATIENCE) == "Hello, Ada"

    assert adding.node("add").state == "ready"
    assert [(w.queues, w.concurrency) for w in client.fleet().workers] == [(["default", "maht"], 3)]
    records = {record["message"]: record for record in map(json.loads, worker.output.splitlines())}
    assert records["Greeting."]["workflow_id"] == "hello-Ada"
    assert records["orchestrator worker is starting."]["queues"] == "default, maht"
    assert "Nothing in these modules uses the queue 'maht'. Did you mean 'math'?" in records


@pytest.mark.parametrize("key", [signal.SIGINT, signal.SIGTERM], ids=lambda key: key.name)
def test_beat_signs_off_when_it_stops(processes, cluster_env, client, tmp_path, key):
    beat = processes.orchestrator("beat", env=cluster_env)
    beat.wait_for_output("Beat is ready.")
    eventually(lambda: client.fleet().reaper)
    beat.signal(key)
    assert beat.wait() == 0
    assert client.fleet().reaper is None
    assert list(tmp_path.iterdir()) == []


def test_flower_lists_workers_and_tasks_by_handler_name_on_loopback(processes, cluster_env, client):
    port = free_port()
    workers = [processes.orchestrator("worker", FLOWS, env=cluster_env) for _ in range(2)]
    flower = processes.orchestrator("flower", "--port", port, env=cluster_env)
    flower.wait_for_output(f"http://127.0.0.1:{port}")
    assert addresses(flower) == {"127.0.0.1"}

    names = {f"worker-{worker.pid}@{socket.gethostname()}" for worker in workers}
    eventually(lambda: {worker["hostname"] for worker in flower_lists(port, "workers")} == names)

    def run_and_look():  # Flower switches task events on a moment after it sees a worker
        client.start(flows.total(1)).result(PATIENCE)
        return {task["name"] for task in flower_lists(port, "tasks")} - {None}

    assert eventually(run_and_look) == {"add"}
    taken = processes.run("orchestrator", "flower", "--port", port, env=cluster_env)
    assert (taken.returncode, "--port" in taken.output) == (2, True)
    assert flower.stop() == 0


def test_plain_celery_runs_the_worker_beat_and_flower(processes, cluster_env, client):
    env, port = {**cluster_env, "ORCHESTRATOR_MODULES": FLOWS}, free_port()
    worker, beat, flower = (
        processes.celery("-A", "orchestrator.celery", *command, env=env)
        for command in (["worker", "-l", "INFO"], ["beat"], ["flower", f"--port={port}"])
    )
    assert client.start(flows.hello("Ada")).result(PATIENCE) == "Hello, Ada"
    assert "[hello-Ada greet #1] Greeting." in worker.output
    eventually(lambda: (reaper := client.fleet().reaper) and not reaper.standing_in)
    eventually(lambda: flower_lists(port, "workers"), ignoring=httpx.TransportError)
    assert addresses(flower) == {"127.0.0.1"}

    for process in (worker, beat, flower):
        process.signal(signal.SIGTERM)
    assert [process.wait() for process in (worker, beat, flower)] == [0, 0, 0]


SET_UP_TOGETHER = """
import multiprocessing, sys
import alembic.command, psycopg, orchestrator.client.engine
from orchestrator.cli import main

def upgrade(barrier):
    barrier.wait()
    main(["db", "upgrade"])

def first_use(barrier):
    barrier.wait()
    with orchestrator.Orchestrator() as engine:
        assert engine.count() == 0

forks = multiprocessing.get_context("fork")
barrier = forks.Barrier(6)
children = [forks.Process(target=target, args=[barrier]) for target in [upgrade, first_use] * 3]
for child in children:
    child.start()
for child in children:
    child.join()
sys.exit(any(child.exitcode for child in children))
"""


def test_several_processes_set_one_empty_database_up_at_once(processes, database_url):
    run = processes.python("-c", SET_UP_TOGETHER, env={"ORCHESTRATOR_DATABASE_URL": database_url})
    assert run.wait() == 0
    assert run.output.count("Set up") <= 1
    assert run.output.count("Set up") + run.output.count("up to date") == 3
