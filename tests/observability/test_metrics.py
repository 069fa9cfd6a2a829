import json
import os
import re
import signal
from pathlib import Path

import pytest
import yaml
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from orchestrator import Orchestrator, Start, current, graph, minutes, seconds, task
from orchestrator.client.metrics import MetricsCollector
from orchestrator.model.errors import Unavailable
from orchestrator.runtime.observability import telemetry
from orchestrator.store.store import Counters
from orchestrator_web import create_app
from tests.observability import flows
from tests.support import insides
from tests.support.waiting import eventually

CONFIG = Path(__file__).parents[2] / "config"


@task
def dies_once() -> None:
    if current().attempt == 1:
        os.kill(os.getpid(), signal.SIGKILL)


@graph
def deadly(start: Start) -> None:
    start.then(dies_once())


class Scrape:
    def __init__(self, engine):
        text = generate_latest(MetricsCollector(engine)).decode()
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def __call__(self, name, **labels):
        found = [s.value for s in self.samples if s.name == f"orchestrator_{name}" and s.labels == labels]
        return found[0] if found else None


def test_runs_and_tasks_are_counted_by_outcome(workflows):
    for secret in ("fine", "flaky", "fail", "skip"):
        workflows.start(flows.single(secret)).wait()

    value = Scrape(workflows)

    assert value("runs_started_total", workflow="single") == 4
    closed = {end: value("runs_closed_total", workflow="single", outcome=end) for end in ("completed", "failed")}
    assert closed == {"completed": 3, "failed": 1}
    assert value("runs_closed_total", workflow="single", outcome="timed_out") == 0
    assert [value("tasks_total", task="work", outcome=end) for end in ("succeeded", "failed", "skipped")] == [4, 1, 1]
    assert value("task_retries_total", task="work") == 2
    assert value("task_duration_seconds_count", task="work") == 8
    assert value("queue_wait_seconds_count", queue="default") == 8


def test_times_land_in_their_buckets(workflows):
    run = workflows.start(flows.sleepy())
    insides.jump(workflows, seconds(105))  # a minute past the timer, in one jump
    run.signal(flows.go)

    value = Scrape(workflows)

    assert [value("timer_lateness_seconds_bucket", le=le) for le in ("30.0", "120.0", "+Inf")] == [0, 1, 1]
    assert 60 <= value("timer_lateness_seconds_sum") < 120
    assert 105 <= value("run_duration_seconds_sum", workflow="sleepy") < 200


def test_gauges_show_what_waits(tmp_path):
    with Orchestrator(flows, database_url=f"sqlite:///{tmp_path}/flows.db") as engine:
        engine.start_many(flows.single("fine") for _ in range(3))
        insides.jump(engine, seconds(60))

        value = Scrape(engine)

    assert (value("runs_open"), value("workers"), value("reaper_up")) == (3, 0, 0)
    assert (value("queue_depth", queue="default"), value("queue_workers", queue="default")) == (3, 0)
    assert value("queue_oldest_wait_seconds", queue="default") >= 60


def test_a_failed_undo_shows_as_blocked(workflows):
    workflows.start(flows.stuck())

    value = Scrape(workflows)

    assert (value("runs_blocked"), value("tasks_total", task="work", outcome="blocked")) == (1, 1)
    assert value("task_retries_total", task="work") == 0


def test_names_past_the_limit_are_counted_together_whichever_process_saw_them(database_url, monkeypatch):
    monkeypatch.setattr(telemetry, "MOST_NAMES", 2)
    for number in (0, 1, 2, 3, 0):
        named = graph(name=f"flow-{number}")(flows.single.handler)
        with Orchestrator(named, eager=True, database_url=database_url) as engine:
            engine.start(named("fine"))

    with engine:
        started = [s for s in Scrape(engine).samples if s.name == "orchestrator_runs_started_total"]

    assert {s.labels["workflow"]: s.value for s in started} == {"flow-0": 2, "flow-1": 1, "(other)": 2}


def test_counts_that_could_not_be_stored_are_stored_later(workflows, monkeypatch):
    def refuse(*_):
        raise Unavailable("The database is locked.")

    workflows.result(flows.single("fine"))
    with monkeypatch.context() as patch:
        patch.setattr(Counters, "add", refuse)
        assert Scrape(workflows)("runs_started_total", workflow="single") is None

    assert [Scrape(workflows)("task_duration_seconds_count", task="work") for _ in range(2)] == [2, 2]


def test_a_scrape_does_no_more_work_for_more_closed_runs(workflows):
    def instructions_of_a_scrape():
        Scrape(workflows)
        executed = []
        with workflows.transaction() as connection:
            connection.connection.driver_connection.set_progress_handler(lambda: executed.append(1), 1)
        Scrape(workflows)
        return len(executed)

    workflows.start_many(flows.single(secret) for secret in ("fine", "fail"))
    few = instructions_of_a_scrape()
    workflows.start_many(flows.single(secret) for secret in ("fine", "fail") * 100)

    assert 0 < instructions_of_a_scrape() < few + 100


def test_a_scrape_says_so_if_the_database_is_down(tmp_path):
    with Orchestrator(flows, database_url=f"sqlite:///{tmp_path}/missing/flows.db") as engine:
        response = create_app(engine).test_client().get("/metrics")

    assert (response.status_code, response.mimetype) == (200, "text/plain")
    assert response.text.endswith("orchestrator_database_up 0.0\n")


def test_any_process_reports_the_work_of_all_and_a_reaped_lease(cluster_env, processes, monkeypatch):
    for name, value in cluster_env.items():
        monkeypatch.setenv(name, value)
    worker = ["worker", "tests.observability.flows", "tests.observability.test_metrics"]
    with Orchestrator(flows) as engine:
        lost = engine.start(deadly())
        processes.orchestrator(*worker).wait()
        workers = [processes.orchestrator(*worker, *pool) for pool in ([], ["--pool", "prefork", "--concurrency", 2])]
        for each in workers:
            each.wait_for_output("The worker is ready.")
        for run in [lost, *engine.start_many(flows.single("fine") for _ in range(200))]:
            run.result(minutes(2))
        for each in workers:
            each.stop()

    with engine:
        value = Scrape(engine)

    assert value("runs_started_total", workflow="single") == 200
    assert value("runs_closed_total", workflow="single", outcome="completed") == 200
    assert value("tasks_total", task="work", outcome="succeeded") == 400
    assert (value("leases_reaped_total"), value("task_retries_total", task="dies_once")) == (1, 1)


def test_a_running_process_stores_its_counts_by_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(telemetry, "FLUSH_SECONDS", 0.05)
    url = f"sqlite:///{tmp_path}/flows.db"
    with Orchestrator(flows, database_url=url) as busy, Orchestrator(flows, database_url=url) as reader:
        for count in (1, 2):
            busy.start(flows.sleepy(), timeout=seconds(60))
            eventually(lambda count=count: Scrape(reader)("runs_started_total", workflow="sleepy") == count)


def _expressions(file):
    text = (CONFIG / file).read_text()
    if file == "alerts.yml":
        return [rule["expr"] for group in yaml.safe_load(text)["groups"] for rule in group["rules"]]
    return [target["expr"] for panel in json.loads(text)["panels"] for target in panel["targets"]]


@pytest.mark.parametrize("file", ["alerts.yml", "grafana.json"])
def test_every_metric_and_label_that_a_shipped_query_names_exists(workflows, file):
    workflows.result(flows.single("flaky"))
    labels = {sample.name: {*sample.labels, "job"} for sample in Scrape(workflows).samples}

    for expression in _expressions(file):
        names = re.findall(r"orchestrator_\w+", expression)
        grouped = {label for group in re.findall(r"by \(([^)]*)\)", expression) for label in group.split(", ")}
        assert names
        assert all(grouped <= labels[name] for name in names), expression
