import sys
from types import ModuleType

import pytest

from orchestrator import Conflict, DefinitionError, Orchestrator, minutes
from tests.flow.flows import NOON
from tests.support import insides
from tests.support.insides import jump_to, run_until

HEADER = "from orchestrator import *\nfrom tests.flow.flows import plain\n"
HOURLY = "Schedule('s', plain('hourly'), every=hours(1))"


def module_of(source, name="shop"):
    module = ModuleType(name)
    exec(HEADER + source, vars(module))
    return module


@pytest.fixture
def deploy(tmp_path):
    """Starts a new engine on the same database, some minutes after noon."""
    engines = []

    def deployed(source, after=0, name="shop"):
        engines.append(Orchestrator(module_of(source, name), eager=True, database_url=f"sqlite:///{tmp_path}/s.db"))
        jump_to(engines[-1], NOON + minutes(after))
        insides.settle(engines[-1])
        return engines[-1]

    yield deployed
    for engine in engines:
        engine.close()


def test_a_schedule_is_declared_with_or_without_a_variable(deploy):
    engine = deploy(
        f"{HOURLY}\nx = Schedule('t', plain(), cron='@daily')\n[Schedule(n, plain(), cron='@daily') for n in 'uv']"
    )
    assert [(view.name, view.declared_in) for view in engine.schedules.list()] == [(n, "shop") for n in "stuv"]


def test_a_module_that_is_only_imported_has_its_schedules_declared_and_retired(deploy, monkeypatch):
    for source, state in [(HOURLY, "active"), ("", "retired")]:
        monkeypatch.setitem(sys.modules, "timetables", module_of(source, "timetables"))
        view = deploy("import timetables").schedules.describe("s")
        assert (view.state, view.declared_in) == (state, "timetables")


def test_a_module_that_a_test_loads_later_has_its_schedules_run(workflows, seen):
    workflows.advance(minutes(1))
    workflows.load(module_of(HOURLY))
    workflows.advance(minutes(180))
    assert seen == ["hourly"] * 3


def test_a_running_engine_has_its_schedules_at_once(tmp_path):
    with Orchestrator(module_of(HOURLY), database_url=f"sqlite:///{tmp_path}/s.db") as engine, engine.running():
        assert engine.schedules.run_now("s").result(minutes(1)) == "hourly"


def test_two_schedules_with_one_name_are_refused():
    with pytest.raises(DefinitionError, match="line 4: Two schedules are named 's'"):
        module_of(f"{HOURLY}\nSchedule('s', plain(), cron='@daily')")


def test_an_occurrence_that_falls_during_a_deploy_gets_its_run(deploy, seen):
    deploy(HOURLY)
    deploy(HOURLY.replace("hourly", "new input"), after=62)
    assert seen == ["new input"]


def test_new_times_do_not_reach_into_the_past(deploy, seen):
    deploy(HOURLY)
    engine = deploy("Schedule('s', plain(), every=minutes(10), missed='all')", after=45)
    run_until(engine, NOON + minutes(55))
    assert seen == ["plain"]


def test_a_pause_survives_a_change_a_removal_and_a_rollback(deploy):
    deploy(HOURLY).schedules.pause("s", "incident")
    assert deploy(HOURLY.replace("1", "2")).schedules.describe("s").state == "paused"
    assert deploy("").schedules.describe("s").state == "retired"
    view = deploy(HOURLY).schedules.describe("s")
    assert (view.state, view.note) == ("paused", "incident")


def test_a_schedule_that_is_removed_from_the_code_stops(deploy, seen):
    deploy(HOURLY)
    engine = deploy("")
    run_until(engine, NOON + minutes(150))
    with pytest.raises(Conflict, match="retired"):
        engine.schedules.resume("s")
    assert seen == []
    run_until(deploy(HOURLY, after=150), NOON + minutes(190))
    assert seen == ["hourly"]


def test_another_service_retires_nothing(deploy):
    deploy(HOURLY).schedules.create_by_name("made", "plain", cron="@daily")
    deploy("", name="billing")
    assert [view.state for view in deploy(HOURLY, name="shop").schedules.list()] == ["active", "active"]
    assert [view.state for view in deploy("", name="billing").schedules.list()] == ["active", "active"]


def test_a_declared_schedule_is_changed_in_its_code(deploy):
    schedules = deploy(HOURLY).schedules
    with pytest.raises(Conflict, match="declared in the module shop"):
        schedules.create_by_name("s", "plain", cron="@daily", replace=True)
    with pytest.raises(Conflict, match="declared in the module shop"):
        schedules.delete("s")
    schedules.delete("s", force=True)
    assert schedules.list() == []


def test_a_run_follows_todays_definition_except_for_the_options_of_its_call(deploy):
    source = "@graph(queue={!r}, priority={})\ndef moved(start: Start) -> None: pass\n"
    old = deploy(source.format("old", 1))
    old.schedules.create("s", old.registry.workflows["moved"]().options(priority=9), cron="@daily")
    new = deploy(source.format("new", 2))
    insides.record_definitions(new)
    run = new.schedules.run_now("s").row()
    assert (run.queue, run.info.priority) == ("new", 9)
