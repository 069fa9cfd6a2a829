"""Schedules and retention over HTTP and on the command line."""

import json

import pytest
from click.testing import CliRunner

from orchestrator import Orchestrator
from orchestrator.cli import main
from orchestrator_web import create_app
from tests.flow import flows
from tests.support import insides

NIGHTLY = {"name": "nightly", "workflowType": "report", "timeParameter": "at", "cron": "30 2 * * *"}


@pytest.fixture
def http(engine):
    return create_app(engine).test_client()


def test_a_schedule_is_made_and_operated_over_http(http, seen):
    made = http.post("/schedules", json={**NIGHTLY, "timezone": "Asia/Tokyo", "input": {"region": "jp "}})
    assert (made.status_code, made.json["nextAt"]) == (201, "2030-01-08T02:30:00+09:00")
    assert http.post("/schedules", json=NIGHTLY).status_code == 409
    assert len(http.get("/schedules/nightly/next?count=3").json["times"]) == 3
    assert http.post("/schedules/nightly/pause", json={"reason": "why"}).json["note"] == "why"
    assert http.post("/schedules/nightly/resume").json["state"] == "active"
    filled = http.post("/schedules/nightly/backfill", json={"start": "2030-01-05", "end": "2030-01-06T12:00"})
    assert seen == [f"jp {time}" for time in filled.json["times"]] and len(seen) == 2
    started = http.post("/schedules/nightly/run").json
    assert http.get("/schedules/nightly").json["recent"][0]["workflowId"] == started["workflowId"]
    assert http.delete("/schedules/nightly").status_code == 204
    assert http.get("/schedules/nightly").status_code == 404


def test_schedules_are_listed_in_pages(http):
    for name in "cab":
        http.post("/schedules", json={"name": name, "workflowType": "plain", "every": 60})
    first = http.get("/schedules?limit=2")
    second = http.get(first.headers["Link"].partition(">")[0][1:])
    assert [view["name"] for view in first.json + second.json] == ["a", "b", "c"]
    assert "Link" not in second.headers


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"cron": "30 25 * * *"}, "bad hour"),
        ({"timezone": "Paris"}, "no time zone"),
        ({"workflowType": "reprot"}, "Did you mean 'report'"),
        ({"timeParameter": None}, "needs the argument 'at'"),
        ({"timeParameter": "att"}, "Did you mean 'at'"),
        ({"input": {"region": []}}, "region"),
        ({"name": "a/b"}, "no '/'"),
    ],
)
def test_a_bad_schedule_is_refused_over_http(http, change, reason):
    answer = http.post("/schedules", json={**NIGHTLY, **change})
    assert (answer.status_code, reason in answer.json["detail"]) == (400, True), answer.text
    assert http.get("/schedules").json == []


def test_retention_over_http_deletes_only_when_told_that_it_is_no_dry_run(engine, http):
    engine.start(flows.plain(), id="w")
    assert http.post("/retention/archive", json={"olderThan": 0}).json["workflowIds"] == ["w"]
    assert http.post("/retention/delete", json={"olderThan": 0}).status_code == 400
    assert http.post("/retention/delete", json={"olderThan": 0, "dryRun": True}).json["runs"] == 1
    assert (http.get("/workflows").json, http.get("/workflows/w").json["archived"]) == ([], True)
    http.post("/retention/delete", json={"olderThan": 0, "dryRun": False})
    assert http.get("/workflows/w").status_code == 404


@pytest.fixture
def cli(tmp_path):
    """Without the code, on a database where a worker has recorded it, and that has the closed run "w"."""
    url = f"sqlite:///{tmp_path}/cli.db"
    with Orchestrator(flows, eager=True, database_url=url) as engine:
        engine.start(flows.plain(), id="w")
        insides.record_definitions(engine)

    def run(line, status=0, input=None):
        result = CliRunner().invoke(main, line, input, env={"ORCHESTRATOR_DATABASE_URL": url})
        assert result.exit_code == status, result.output
        return result.output

    return run


def test_a_schedule_is_made_and_operated_on_the_command_line(cli):
    assert "no schedules" in cli("schedule list")
    cli("schedule create nightly report --cron '30 2 * * *' --timezone Asia/Tokyo --time-parameter at")
    cli("schedule create often plain hello --every 15m --paused")
    assert "bad minute" in cli("schedule create bad plain --cron '99 * * * *'", status=2)
    assert cli("schedule next nightly -n 2").count("02:30:00 JST") == 2
    assert "Lined up 3 occurrences" in cli("schedule backfill nightly 2020-01-01 2020-01-03")
    assert "incident" in cli("schedule pause nightly --reason incident")
    assert "active" in cli("schedule resume often")
    assert cli("schedule run often").split()[1] in cli("schedule show often")
    assert "open run" in cli("schedule run often", status=4)
    assert "30 2 * * * (Asia/Tokyo)" in cli("schedule list")
    cli("schedule delete nightly")
    assert [view["arguments"] for view in json.loads(cli("schedule list --json"))] == [{"value": "hello"}]


def test_deleting_on_the_command_line_needs_a_unit_and_a_yes(cli):
    assert "Archived 1 run" in cli("retention archive --older-than 0")
    assert "as in 30d" in cli("retention delete --older-than 30 --yes", status=2)
    assert "Would delete 1 run" in cli("retention delete --older-than 0s --dry-run")
    assert "Delete 1 run for good?" in cli("retention delete --older-than 0s", status=1, input="n\n")
    assert "COMPLETED" in cli("show w")
    assert json.loads(cli("retention delete --older-than 0s --yes --json"))["runs"] == 1
    cli("show w", status=3)
