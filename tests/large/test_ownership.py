"""A large payload lasts exactly as long as something refers to it."""

import pytest
from sqlalchemy import create_engine

from orchestrator import AlreadyStarted, NotFound, days, hours, seconds
from orchestrator.store.connections import urls
from tests.large import flows
from tests.large.flows import SIZE, big
from tests.support import insides
from tests.support.large_payloads import faults, stored, sweep

NOW = seconds(0)


def test_a_payload_stays_in_the_archive_and_goes_with_its_run(engine):
    run = engine.start(flows.relay(big(size=3_000_000)))
    run.wait()
    assert engine.retention.archive(NOW).runs == 1
    sweep(engine)
    assert len(run.result()) == 3_000_000
    assert engine.retention.delete(NOW).runs == 1
    assert stored(engine) == 0
    assert not faults(engine)


def test_a_signal_keeps_its_payload_when_the_run_that_sent_it_is_erased(engine):
    receiver = engine.start(flows.lasting("", 0), id="receiver")
    sender = engine.start(flows.sender("receiver", "s"))
    sender.result()
    sender.erase()
    sweep(engine)
    receiver.signal(flows.go)
    assert receiver.result() == big("s")
    receiver.erase()
    assert stored(engine) == 0


def test_a_chain_keeps_its_input_and_its_waiting_signals_when_its_predecessors_are_deleted(engine):
    run = engine.start(flows.lasting(big("a"), 3), id="chain")
    run.signal(flows.parcel, big("b"))
    for _ in range(3):
        run.signal(flows.go)
        run.describe()
    assert engine.retention.delete(NOW).runs >= 2
    sweep(engine)
    assert not faults(engine)
    run.signal(flows.go)
    assert run.result() == big("a") + big("b")
    engine.run("chain").erase()
    assert stored(engine) == 0
    assert not faults(engine)


def test_a_reset_keeps_the_results_that_it_took_over(engine):
    run = engine.start(flows.gated("r"), id="w")
    run.signal(flows.go)
    run.result()
    run.reset("go", redeliver=False)
    engine.retention.delete(NOW)
    sweep(engine)
    assert not faults(engine)
    engine.run("w").signal(flows.go)
    assert engine.run("w").result() == SIZE


def test_a_schedule_owns_its_input_and_each_run_outlives_it(engine):
    engine.schedules.create("nightly", flows.patient(big("a")), every=hours(1))
    engine.schedules.create("nightly", flows.patient(big("b")), every=hours(1), replace=True)
    sweep(engine)
    assert stored(engine) == 1
    assert engine.schedules.describe("nightly").arguments["text"]["bytes"] == SIZE + 2
    run = engine.schedules.run_now("nightly")
    engine.schedules.delete("nightly")
    sweep(engine)
    run.signal(flows.go)
    assert run.result() == SIZE
    assert not faults(engine)
    run.erase()
    assert stored(engine) == 0


def test_what_a_refused_request_stored_is_swept_away(engine):
    engine.start(flows.mailbox(), id="taken")
    with pytest.raises(AlreadyStarted):
        engine.start(flows.relay(big()), id="taken")
    with pytest.raises(NotFound):
        engine.run("nobody").signal(flows.parcel, big())
    assert stored(engine) == 2
    sweep(engine)
    assert stored(engine) == 0


def test_a_payload_commits_and_rolls_back_with_the_callers_transaction(engine):
    engine.count()
    url = urls.parse(engine.settings.database_url)
    theirs = create_engine(url if url.get_backend_name() == "sqlite" else urls.for_psycopg(url))
    with theirs.connect() as connection:
        engine.start(flows.relay(big("a", 3_000_000)), connection=connection)
        connection.rollback()
        assert stored(engine) == 0
        run = engine.start(flows.relay(big("b", 3_000_000)), connection=connection)
        connection.commit()
    theirs.dispose()
    assert run.result(days(1)) == big("b", 3_000_000)
    assert not faults(engine)


def test_a_payload_that_was_swept_before_its_late_commit_is_stored_again(engine, monkeypatch):
    put = engine.runtime.payloads.put

    def put_and_freeze(uploads):
        put(uploads)
        sweep(engine)

    monkeypatch.setattr(engine.runtime.payloads, "put", put_and_freeze)
    assert engine.start(flows.relay(big())).result() == big()
    assert not faults(engine)


def test_the_same_value_can_be_stored_again_after_its_erasure(engine):
    for _ in range(2):
        run = engine.start(flows.relay(big()), id="w")
        assert run.result() == big()
        run.erase()
        assert insides.count_rows(engine, insides.tables.payload_owners) == stored(engine) == 0
