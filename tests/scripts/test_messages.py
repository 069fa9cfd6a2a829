import pytest

from orchestrator import (
    Fail,
    Orchestrator,
    Refused,
    RunFailed,
    Signal,
    Status,
    Steps,
    continue_as_new,
    current_script,
    days,
    hours,
    script,
    seconds,
    until,
)
from orchestrator.coordinator.scripts import SIGNALS_PER_DECISION
from orchestrator.testing import Sandbox
from tests.scripts.steps import add, deploy, go, note, texts, withdraw


@script(id="account")
def account() -> Steps[int]:
    me, balance, closed = current_script(), 0, []

    def deposit(amount):
        nonlocal balance
        balance += amount
        me.publish("balance", balance)

    def take(amount):
        if amount > balance:
            raise Refused(f"Only {balance} left.")
        deposit(-amount)
        return balance

    me.on(add, deposit)
    me.on(withdraw, take)
    me.on(go, lambda: closed.append(True))
    me.stage("open")
    yield from until(lambda: closed)
    me.stage("closed")
    return balance


def use_account(engine):
    run = engine.start(account())
    run.signal(add, 10)
    assert run.update(withdraw, 3, seconds(30), idempotency_key="once") == 7
    assert run.update(withdraw, 3, seconds(30), idempotency_key="once") == 7
    with pytest.raises(Refused, match="Only 7 left"):
        run.update(withdraw, 8, seconds(30))
    assert run.update("add", 1, seconds(30)) is None
    assert (run.query("balance"), run.query()) == (8, "open")
    run.signal(go)
    assert run.result(seconds(30)) == 8


def test_handlers_change_state_and_updates_reply_or_refuse(workflows):
    use_account(workflows)


def test_updates_work_with_a_real_embedded_worker(database_url):
    with Orchestrator(account, database_url=database_url) as engine, engine.running():
        use_account(engine)


def test_published_values_are_read_with_no_worker_on_open_and_closed_runs(tmp_path):
    url = f"sqlite:///{tmp_path}/runs.db"
    with Sandbox(database_url=url) as worker, Orchestrator(note, database_url=url) as reader:
        run = worker.start(account())
        run.signal(add, 4)
        assert reader.run("account").query("balance") == 4
        run.signal(go)
        assert (reader.run("account").query("balance"), reader.run("account").query()) == (4, "closed")


def test_a_payload_of_the_wrong_type_is_ignored_and_blocks_nothing(workflows):
    run = workflows.start(account())
    run.signal(Signal("add", str), "ten")
    run.signal(add, 1)
    run.signal(go)
    assert run.result() == 1


def test_each_step_sees_the_signals_that_came_before_it_and_no_others(workflows):
    @script
    def flow() -> Steps[None]:
        seen = set()
        yield hours(1)
        current_script().on(add, seen.add)
        for _ in range(3):
            yield hours(1)
            yield note(str(sorted(seen)))

    run = workflows.start(flow())
    run.signal(add, 1)
    workflows.advance(hours(2.5))
    run.signal(add, 2)
    run.signal(add, 3)
    run.result()
    assert texts(workflows) == ["[1]", "[1, 2, 3]", "[1, 2, 3]"]


def test_until_gives_false_at_its_timeout_and_true_at_once_if_it_holds(workflows):
    @script
    def flow() -> Steps[list[bool]]:
        seen = []
        current_script().on(add, seen.append)
        answers = [(yield from until(lambda: seen, timeout=hours(1)))]
        answers.append((yield from until(lambda: seen, timeout=days(1))))
        return [*answers, (yield from until(lambda: seen)), (yield from until(lambda: not seen, seconds(0)))]

    run = workflows.start(flow())
    workflows.advance(hours(2))
    run.signal(add, 1)
    assert run.status is Status.COMPLETED
    assert run.result() == [False, True, True, False]


def test_a_backlog_of_signals_is_handled_in_order_and_before_a_later_outcome(workflows):
    @script
    def flow() -> Steps[list[int]]:
        seen = []
        current_script().on(add, seen.append)
        current_script().on(go, lambda: seen.append(-1))
        yield hours(1)
        yield note(str(seen))
        return seen

    run, backlog = workflows.start(flow()), list(range(SIGNALS_PER_DECISION + 5))
    run.pause()
    for value in backlog:
        run.signal(add, value)
    run.signal(go)
    workflows.advance(hours(2))
    run.resume()
    assert run.result() == [*backlog, -1]


def test_fail_in_a_signal_handler_fails_the_run_and_a_retry_hears_the_signal_again(workflows):
    def version(most):
        @script(name="flow")
        def flow() -> Steps[list[int]]:
            seen = []

            def hear(value):
                if value > most:
                    raise Fail("too much")
                seen.append(value)

            current_script().on(add, hear)
            yield until(lambda: len(seen) == 2)
            return seen

        return flow

    run = workflows.start(version(5)())
    run.signal(add, 1)
    run.signal(add, 9)
    with pytest.raises(RunFailed, match="too much"):
        run.result()
    deploy(workflows, version(10))
    assert run.retry().result() == [1, 9]


@script(id="collector")
def collector(seen: list[int], count: int) -> Steps[list[int]]:
    """Continues as new after every few signals."""
    me, before = current_script(), len(seen)
    me.on(add, seen.append)
    me.on(withdraw, lambda amount: len(seen))
    yield from until(lambda: len(seen) >= min(before + 3, count))
    me.publish("count", len(seen))
    if len(seen) >= count:
        return seen
    yield from continue_as_new(collector(seen, count))


def test_continue_as_new_passes_waiting_signals_and_published_values_on(workflows):
    run = workflows.start(collector([], 10))
    run.pause()
    for value in range(8):
        run.signal(add, value)
    run.resume()
    assert (run.row().status, run.status) == (Status.CONTINUED_AS_NEW, Status.RUNNING)
    assert (run.query("count"), run.update(withdraw, 0)) == (6, 8)
    run.signal(add, 8)
    run.signal(add, 9)
    assert run.result() == list(range(10))


def test_no_signal_is_lost_or_repeated_while_a_real_worker_continues_as_new(database_url):
    with Orchestrator(collector, database_url=database_url) as engine, engine.running():
        run = engine.start(collector([], 60))
        for value in range(60):
            run.signal(add, value, idempotency_key=str(value))
            run.signal(add, value, idempotency_key=str(value))
        assert run.result(seconds(60)) == list(range(60))


def test_a_parent_gets_the_result_of_the_last_continuation(workflows):
    @script
    def countdown(left: int) -> Steps[str]:
        yield days(1)
        if left:
            yield from continue_as_new(countdown(left - 1))
        return "zero"

    @script
    def parent() -> Steps[str]:
        return (yield from countdown(3))

    assert workflows.result(parent()) == "zero"
