"""Large payloads in an object store, which may be down, and which may lose things."""

import multiprocessing

import pytest
from sqlalchemy import delete, update

from orchestrator import Conflict, Orchestrator, SettingsError, StillRunning, Unavailable, minutes, seconds
from tests.large import flows
from tests.large.flows import SIZE, big
from tests.support import insides
from tests.support.insides import tables
from tests.support.large_payloads import faults, stored, sweep
from tests.support.waiting import eventually

KEY = "a" * 43 + "="


def in_database(engine):
    return insides.count_rows(engine, tables.payloads, tables.payloads.c.data.is_not(None))


def test_a_payload_is_one_sealed_object_until_its_run_is_erased(s3, folder, database_url):
    text = big("secret", 500_000)
    with Orchestrator(flows, eager=True, database_url=database_url, payload_url=folder, encryption_keys=KEY) as engine:
        run = engine.start(flows.relay(text))
        assert run.result() == text
        [name] = s3.names(folder)
        assert b"secret" not in s3.read(folder, name)
        assert in_database(engine) == 0
        run.erase()
        assert not s3.names(folder)


def test_only_a_step_that_takes_the_value_fetches_it(with_s3, s3):
    run = with_s3.start(flows.reported(big()))
    run.describe()
    before = s3.downloads()
    run.signal(flows.go)
    assert run.result() == len("Totals")
    run.describe(), run.graph(), run.history(), with_s3.list(), run.node("write_report", large=False)
    assert s3.downloads() == before
    assert run.node("write_report").output["body"] == big()


@pytest.mark.parametrize("call", [flows.gated("g"), flows.patient(big())], ids=["graph", "script"])
def test_an_outage_delays_a_reader_and_costs_it_no_attempt(with_s3, s3, call):
    run = with_s3.start(call)
    run.describe()
    insides.script_cache(with_s3).forget_all()
    s3.set_down(True)
    run.signal(flows.go)
    with pytest.raises(StillRunning):
        run.result(seconds(1))
    assert not run.describe().blocked
    assert "The object store" in str(with_s3.runtime.threads.problems()[0])
    s3.set_down(False)
    assert run.result(minutes(1)) == SIZE
    assert run.node("measure").attempt == 1


def test_what_is_written_during_an_outage_waits_in_the_database(with_s3, s3, folder):
    s3.set_down(True)
    run = with_s3.start(flows.relay(big(size=3_000_000)))
    assert len(run.result()) == 3_000_000
    assert in_database(with_s3) == 1
    s3.set_down(False)
    sweep(with_s3)
    assert in_database(with_s3) == 0
    assert not faults(with_s3, s3.names(folder))
    assert len(run.result()) == 3_000_000


def test_objects_that_could_not_be_deleted_go_once_the_store_is_back(with_s3, s3, folder):
    run = with_s3.start(flows.relay(big()))
    run.result()
    s3.set_down(True)
    with pytest.raises(Unavailable, match="The runs are erased"):
        run.erase()
    s3.set_down(False)
    assert (stored(with_s3), len(s3.names(folder))) == (0, 1)
    with_s3.runtime.payload_sweeper.tick()
    assert not s3.names(folder)


def test_an_object_whose_uploader_crashed_is_deleted(with_s3, s3, folder, monkeypatch):
    def crash(*_):
        raise SystemExit

    monkeypatch.setattr(with_s3.runtime.store.payloads, "take_object", crash)
    with pytest.raises(SystemExit):
        with_s3.start(flows.relay(big()))
    with_s3.runtime.payload_sweeper.tick()
    assert len(s3.names(folder)) == 1, "An upload that may still be under way is left alone."
    sweep(with_s3)
    assert not s3.names(folder)


@pytest.mark.parametrize("harm", ["missing", "damaged"])
@pytest.mark.parametrize("call", [flows.gated("g"), flows.patient(big())], ids=["graph", "script"])
def test_a_lost_object_blocks_its_run_by_name_until_it_is_restored(with_s3, s3, folder, call, harm):
    run = with_s3.start(call)
    run.describe()
    insides.script_cache(with_s3).forget_all()
    [name] = s3.names(folder)
    content = s3.read(folder, name)
    s3.write(folder, name, None if harm == "missing" else content[:500] + b"?" + content[501:])
    run.signal(flows.go)
    assert f"is {harm}. Restore the object {folder}/{name}" in run.row().blocked
    assert run.node("start").input, "The run can still be looked at."
    s3.write(folder, name, content)
    run.retry()
    assert run.result(minutes(5)) == SIZE


@pytest.mark.parametrize("harm", [delete(tables.payloads), update(tables.payloads).values(data=b"noise")])
def test_a_reset_mends_a_run_whose_payload_was_lost_from_the_database(engine, harm):
    run = engine.start(flows.gated("g"), id="w")
    run.describe()
    with insides.writing(engine) as connection:
        connection.execute(harm)
    run.signal(flows.go)
    assert "PayloadLost" in run.row().blocked
    run.reset("make")
    assert engine.run("w").result(minutes(5)) == SIZE


def test_a_lost_result_is_named_to_its_caller(with_s3, s3, folder):
    run = with_s3.start(flows.relay(big()))
    run.result()
    [name] = s3.names(folder)
    s3.write(folder, name, None)
    with pytest.raises(Conflict, match=name):
        run.result()


def test_a_process_without_the_setting_says_what_it_lacks(with_s3):
    run = with_s3.start(flows.relay(big()))
    run.result()
    other = Orchestrator(flows, database_url=with_s3.settings.database_url)
    with other, pytest.raises(Conflict, match="Set ORCHESTRATOR_PAYLOAD_URL"):
        other.run(run.workflow_id).result()


def test_a_beat_moves_payloads_to_a_folder_and_deletes_them_there(tmp_path):
    url, folder = f"sqlite:///{tmp_path}/runs.db", tmp_path / "large payloads"
    with Orchestrator(flows, eager=True, database_url=url) as engine:
        engine.start(flows.relay(big()), id="w").result()
    with Orchestrator(flows, database_url=url, payload_url=folder.as_uri()) as engine, engine.running():
        eventually(lambda: not in_database(engine))
        assert engine.run("w").result() == big()
        assert not faults(engine, {path.name for path in folder.iterdir()})
        engine.retention.delete(seconds(0))
        eventually(lambda: not any(folder.iterdir()))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_use_the_store_that_its_parent_has_used(with_s3, s3, folder):
    run = with_s3.start(flows.relay(big()))
    run.result()

    def use_it():
        assert run.result() == big()
        run.erase()
        assert with_s3.start(flows.relay(big("y")), id="second").result() == big("y")

    child = multiprocessing.get_context("fork").Process(target=use_it, daemon=True)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
    assert with_s3.run("second").result() == big("y")
    assert not in_database(with_s3)
    assert not faults(with_s3, s3.names(folder))


def test_an_engine_in_memory_leaves_the_real_store_alone(s3, folder, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_PAYLOAD_URL", folder)
    with Orchestrator(flows, eager=True) as engine:
        assert engine.start(flows.relay(big())).result() == big()
    assert not s3.names(folder)


@pytest.mark.parametrize("url", ["payloads", "file://relative/path", "ftp://127.0.0.1/payloads"])
def test_an_address_that_is_no_store_is_refused(url):
    with pytest.raises(SettingsError, match="ORCHESTRATOR_PAYLOAD_URL must start with"):
        Orchestrator(flows, payload_url=url)
