import pytest

from orchestrator import (
    Conflict,
    Fail,
    Orchestrator,
    Refused,
    RunFailed,
    Signal,
    Status,
    StepFailed,
    Update,
    continue_as_new,
    current_script,
    days,
    each,
    graph,
    hours,
    script,
    seconds,
    task,
    until,
)
from tests.messages.flows import account, close, deposit, refund, withdraw

note = Signal("note", str)
count = Update("count", int, int)


@task
def ship(ok: bool) -> None:
    if not ok:
        raise Fail("There is no van.")


@task
def hold(seat: str) -> str:
    return seat.upper()


@script
def spend(amount: int, patience: int | None = None):
    try:
        return (yield from withdraw.send("account-ada", amount, timeout=patience and hours(patience)))
    except StepFailed as error:
        return str(error.failure)


@script
async def purchase(amount: int, ok: bool):
    left = await withdraw.send("account-ada", amount).undo(refund.send("account-ada", amount))
    await ship(ok)
    return left


@graph
def transfer(start, amount: int):
    taken = start.then(withdraw.send("account-ada", amount))
    taken.then(deposit.send("account-bob", taken.out))
    return taken


@script
def counter(total: int):
    """It leaves its updates to the next run if the total is even."""
    before = total

    def add(amount: int) -> int:
        nonlocal total
        total += amount
        return total

    yield days(1)
    if total % 2 == 0:
        yield from continue_as_new(counter(total + 1))
    current_script().on(count, add)
    yield until(lambda: total < before)


@script
def crowd(size: int):
    return (yield from each(range(size), lambda _: count.send("counter", 1)))


@script
def slow_teller():
    def answer(amount: int):
        yield hours(1)
        return (yield from withdraw.send("account-ada", amount))

    current_script().on(count, answer)
    yield close.wait()


@graph
def booking(start, ok: bool):
    start.then(hold("a").undo(lambda seat: note.send("desk", seat))).then(ship(ok))


@graph
def reservation(start):
    paid = start.then(withdraw.send("account-ada", 1).undo(deposit.send("account-ada", 1)))
    paid.then(hold("a").undo(ship(True)))


@script
def desk():
    return (yield from note.wait())


@script
def errand():
    yield hold("b").undo(note.send_to_parent("undone"))


@script
def boss():
    yield errand().undo()
    raise Fail("Plans have changed.")


def balance(engine, name="ada"):
    return engine.run(f"account-{name}").update(refund, 0)


def test_an_update_step_gives_the_reply_or_fails_with_the_refusal(stored):
    assert "NotFound" in stored.start(spend(1)).result()
    stored.start(account("ada")), stored.start(account("bob"))
    assert stored.start(spend(30)).result() == 70
    assert stored.start(spend(80)).result() == "Refused in withdraw: Only 70 is left."
    assert stored.start(transfer(20)).result() == 50
    assert balance(stored, "bob") == 150


def test_it_says_what_it_waits_for_and_fails_if_the_receiver_ends_or_is_too_slow(engine):
    receiver = engine.start(account("ada"))
    receiver.pause()
    assert "did not answer 'withdraw' within 3600 s" in engine.result(spend(1, patience=1))
    waiting = engine.start(spend(1))
    assert waiting.describe().waiting_for == "Waiting for the workflow account-ada to answer withdraw."
    receiver.terminate()
    assert waiting.result() == "Refused in withdraw: Workflow 'account-ada' ended without answering 'withdraw'."


def test_updates_wait_through_continue_as_new_and_each_step_gets_its_own_reply(stored):
    stored.start(counter(0), id="counter")
    assert stored.start(crowd(40)).result() == list(range(2, 42))


def test_a_handler_that_runs_steps_answers_a_step(engine):
    engine.replay_every_yield()
    engine.start(account("ada")), engine.start(slow_teller(), id="counter")
    assert sorted(engine.result(crowd(2))) == [98, 99]


def test_a_reset_of_either_side_repeats_only_the_update_that_it_names(engine):
    receiver = engine.start(account("ada"))
    receiver.pause()
    sender = engine.start(purchase(30, True))
    with pytest.raises(Conflict, match="whose undo has not run"):
        sender.reset("withdraw")
    engine.start(counter(1), id="counter")
    sender = engine.start(crowd(2))
    sender.reset("each:count[0]")
    engine.run("counter").reset("start")
    assert sender.result() == [4, 3]


def test_an_update_that_a_step_was_refused_is_not_delivered_again_by_a_reset(engine):
    engine.start(account("ada"))
    engine.run("account-ada").update(withdraw, 60)
    assert [engine.result(spend(50)), engine.result(spend(10))] == ["Refused in withdraw: Only 40 is left.", 30]
    assert engine.run("account-ada").reset("start").signals == ["withdraw"] * 2
    assert balance(engine) == 30


def test_an_update_that_a_client_was_refused_stays_refused_through_resets(stored):
    @script
    def door():
        me, let_in = current_script(), []
        is_open = yield lambda: bool(opened)

        def enter(n):
            if not is_open:
                raise Refused("It is shut.")
            let_in.append(n)
            me.publish("let_in", let_in)
            return len(let_in)

        me.on(count, enter)
        me.on(note, enter)
        yield from until(lambda: False)

    opened = []
    stored.start(door(), id="door").signal(note, "a signal, whose sender was told nothing")
    with pytest.raises(Refused):
        stored.run("door").update(count, 1, idempotency_key="first")
    opened.append(True)
    for _ in range(2):
        stored.run("door").reset("start")
        with pytest.raises(Refused, match="It is shut"):
            stored.run("door").update(count, 1, idempotency_key="first")
        assert stored.run("door").query("let_in") == ["a signal, whose sender was told nothing"]
    assert stored.run("door").update(count, 2) == 2


def test_an_update_whose_handler_is_cut_short_is_in_doubt(engine):
    @script
    async def clerk():
        async def pay_out(amount):
            await hold("cash")
            await note.wait()

        current_script().on(withdraw, pay_out)
        await close.wait()

    receiver = engine.start(clerk(), id="account-ada")
    sender = engine.start(purchase(10, True))
    assert receiver.describe().awaited_signals
    receiver.cancel()
    assert sender.wait().info.in_doubt.names == ["withdraw"]


def test_an_update_is_undone_by_another(stored):
    stored.start(account("ada"))
    with pytest.raises(RunFailed, match="no van"):
        stored.start(purchase(30, False)).result()
    with pytest.raises(RunFailed, match="Only 100") as refused:
        stored.start(purchase(300, True)).result()
    assert (balance(stored), refused.value.in_doubt) == (100, [])


def test_a_cancel_waits_for_the_reply_and_then_undoes_the_update(engine):
    receiver = engine.start(account("ada"))
    receiver.pause()
    run = engine.start(purchase(30, True))
    run.cancel()
    assert run.status is Status.RUNNING
    receiver.resume()
    assert (run.wait().status, balance(engine), engine.steps) == (Status.CANCELED, 100, [])


def test_a_terminate_leaves_an_unanswered_update_in_doubt_and_an_operator_undoes_it(engine):
    receiver = engine.start(account("ada"))
    receiver.pause()
    run = engine.start(purchase(30, True))
    run.terminate()
    receiver.resume()
    assert (run.describe().in_doubt, balance(engine)) == (["withdraw"], 70)
    run.undo().result()
    assert balance(engine) == 100


def test_a_result_for_a_step_that_is_never_reached_does_not_end_its_doubt(engine):
    receiver = engine.start(account("ada"))
    engine.fail(hold, ConnectionError)
    run = engine.start(reservation())
    assert run.wait().info.in_doubt.names == ["hold"]
    receiver.signal(close)
    assert run.skip("hold", "A").wait().info.in_doubt.names == ["hold"]


def test_a_signal_undoes_a_step_and_blocks_while_nobody_can_take_it(stored):
    run = stored.start(booking(False))
    assert "no workflow 'desk'" in run.describe().blocked
    clerk = stored.start(desk(), id="desk")
    run.retry()
    assert (run.wait().status, clerk.result()) == (Status.FAILED, "A")


def test_a_child_s_own_undo_signals_the_child_s_parent(engine):
    run = engine.start(boss())
    assert run.wait().status is Status.FAILED
    assert [signal.name for signal in run.describe().signals] == ["note"]


def test_updates_pass_between_runs_on_a_real_worker(embedded):
    embedded.start(account("ada"))
    runs = embedded.start_many([spend(10) for _ in range(11)])
    replies = [run.result(seconds(60)) for run in runs]
    assert set(replies) == {*range(0, 100, 10), "Refused in withdraw: Only 0 is left."}


echo = Update("echo", str, str)


@script
def mirror():
    current_script().on(echo, lambda text: text[::-1])
    yield close.wait()


@graph
def reflection(start, text: str):
    return start.then(echo.send("mirror", start.then(hold(text)).out))


def test_a_large_update_and_its_reply_pass_between_encrypted_runs(tmp_path):
    settings = {"database_url": f"sqlite:///{tmp_path}/flows.db", "encryption_keys": "k" * 43 + "="}
    with Orchestrator(__name__, eager=True, **settings) as engine:
        engine.start(mirror(), id="mirror")
        assert engine.start(reflection("ab" * 500_000)).result() == "BA" * 500_000
        assert engine.start(mirror(), id="mirror", update=echo, payload="ab" * 500_000).reply() == "ba" * 500_000
