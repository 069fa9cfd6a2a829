import sys
import traceback
from datetime import UTC, datetime

import pytest
from freezegun import freeze_time
from sqlalchemy import text

from orchestrator import (
    Fail,
    Invalid,
    Node,
    Retry,
    RunFailed,
    Signal,
    Start,
    Status,
    Steps,
    StillRunning,
    current,
    days,
    graph,
    hours,
    minutes,
    script,
    side_effect,
    task,
)
from orchestrator.testing import InjectedFailure, Sandbox

approved = Signal("approved")


class Declined(Exception):
    def __init__(self, code, *, bank):
        super().__init__(f"{bank} said {code}")
        self.code = code


@task
def charge(amount: int, currency: str = "EUR") -> int:
    if amount < 0:
        raise Declined(51, bank="Acme")
    current().publish("payments", "charged", {"amount": amount})
    return amount


@task
def remind(day: int) -> None: ...


@task(contract=True)
def quote(item: str) -> int: ...


@graph(contract=True)
def shipping(start: Start, item: str) -> Node[str]: ...


@graph
def pay(start: Start, amount: int) -> Node[int]:
    return start.then(charge(amount))


@graph
def pay_in_child(start: Start, amount: int) -> Node[int]:
    return start.then(pay(amount))


@script
def purchase(item: str) -> Steps[str]:
    price = yield from quote(item)
    yield from charge(price)
    return (yield from shipping(item))


@script
def trial() -> Steps[str]:
    for day in (10, 20, 30):
        yield days(10)
        yield from remind(day)
    return "over"


def test_time_skips_ahead_while_a_test_waits_for_a_result(workflows):
    began = workflows.now
    assert workflows.result(trial()) == "over"
    assert days(30) <= workflows.now - began < days(30) + hours(1)


def test_a_wait_with_a_timeout_skips_only_that_far(workflows):
    with pytest.raises(StillRunning):
        workflows.result(trial(), timeout=days(25))
    assert workflows.steps == ["remind", "remind"]


def test_time_moves_by_hand_through_timers_that_follow_each_other(workflows):
    run = workflows.start(trial())
    workflows.advance(days(9))
    assert workflows.steps == []
    workflows.advance(days(12))
    assert [call.args for call in workflows.calls(remind)] == [{"day": 10}, {"day": 20}]
    assert run.status is Status.RUNNING


def test_freezegun_moves_time_and_adds_up_with_advance(workflows):
    with freeze_time("2030-01-01") as frozen:
        workflows.start(trial())
        frozen.tick(days(10) - minutes(1))
        assert workflows.steps == []
        frozen.tick(minutes(1))
        assert workflows.steps == ["remind"]
        workflows.advance(days(10))
        assert workflows.steps == ["remind", "remind"]
        assert workflows.now == datetime(2030, 1, 21, tzinfo=UTC)


def test_contracts_of_tasks_and_workflows_are_stubbed(workflows):
    workflows.stub(quote, returns=7)
    workflows.stub(shipping, lambda what: f"{what} is on its way")
    assert workflows.result(purchase("tea")) == "tea is on its way"
    assert workflows.steps == ["quote", "charge", "shipping"]
    assert workflows.calls(shipping)[0].args == {"item": "tea"}


def test_a_stub_replaces_the_handler_in_one_sandbox_only_and_gets_its_defaults(workflows):
    async def stub(amount, currency):
        return amount * len(currency)

    workflows.stub(charge, stub)
    assert workflows.result(pay(5)) == 15
    assert workflows.published == []
    with Sandbox() as other:
        assert other.result(pay(5)) == 5


def test_an_implemented_child_can_be_stubbed_and_made_to_fail(workflows):
    workflows.stub(pay, returns=1)
    assert workflows.result(pay_in_child(5)) == 1
    workflows.fail(pay, Fail("no stock"))
    with pytest.raises(RunFailed, match="no stock"):
        workflows.result(pay_in_child(5))
    assert workflows.steps == ["pay", "pay"]


def test_a_missing_implementation_is_named_and_can_be_supplied_late(workflows):
    run = workflows.start(purchase("tea"))
    with pytest.raises(StillRunning, match="quote has no implementation here"):
        run.result()
    workflows.load(quote.implement(lambda item: 3))
    with pytest.raises(StillRunning, match="shipping has no implementation here"):
        run.result()
    workflows.stub(shipping, returns="sent")
    assert run.result() == "sent"


def test_a_contract_can_be_made_to_fail_before_or_without_an_implementation(workflows):
    workflows.fail(quote, Fail("unknown item"))
    with pytest.raises(RunFailed, match="unknown item"):
        workflows.result(purchase("tea"))
    workflows.mend()
    workflows.load(quote.implement(lambda item: 3))
    workflows.stub(shipping, returns="sent")
    assert workflows.result(purchase("tea")) == "sent"


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda w: w.stub(quote, returns="seven"), "valid integer"),
        (lambda w: w.stub(quote, 7), "returns=VALUE"),
        (lambda w: w.stub(quote("tea")), "without calling it"),
        (lambda w: w.fail(pay), "stub it first"),
        (lambda w: w.fail(charge, on_attempt=0), "from 1"),
        (lambda w: w.advance(60), "timedelta"),
    ],
)
def test_misuse_is_refused_with_the_remedy(workflows, misuse, message):
    with pytest.raises(Invalid, match=message):
        misuse(workflows)


def test_a_task_fails_on_the_chosen_attempts_only(workflows):
    workflows.fail(charge, ConnectionError, on_attempt=[1, 2])
    assert workflows.result(pay(5)) == 5
    assert [(call.attempt, type(call.error)) for call in workflows.calls(charge)] == [
        (1, ConnectionError),
        (2, ConnectionError),
        (3, type(None)),
    ]
    assert workflows.steps == ["charge"]


def test_only_a_committed_attempt_publishes(workflows):
    workflows.fail(charge, on_attempt=1, after_effect=True)
    workflows.result(pay(5))
    first, _second = workflows.calls(charge)
    assert (first.result, type(first.error)) == (5, InjectedFailure)
    assert [(m.exchange, m.routing_key, m.body) for m in workflows.published] == [
        ("payments", "charged", {"amount": 5})
    ]


@pytest.mark.parametrize("workflow", [pay, pay_in_child])
def test_a_handlers_exception_reaches_the_test_with_its_traceback(workflows, workflow):
    with pytest.raises(RunFailed) as failed:
        workflows.result(workflow(-1))
    cause = failed.value.__cause__
    assert isinstance(cause, Declined)
    assert cause.code == 51
    assert traceback.extract_tb(cause.__traceback__)[-1].name == "charge"


def test_a_bug_in_a_child_script_ends_the_wait_with_its_traceback(workflows):
    @script
    def buggy() -> Steps[float]:
        return 1 / (yield from charge(0))

    @graph(timeout=days(1))
    def parent(start: Start) -> Node[float]:
        return start.then(buggy())

    with pytest.raises(StillRunning, match=r"(?s)in buggy.*ZeroDivisionError"):
        workflows.result(parent())


def test_a_wait_that_cannot_end_names_the_signal(workflows):
    @graph
    def review(start: Start) -> None:
        start.then(approved.wait())

    with pytest.raises(StillRunning, match="waits for the signal 'approved'"):
        workflows.result(review())


def test_replaying_every_yield_exposes_a_script_that_is_not_deterministic(workflows):
    numbers = iter(range(100))

    @script
    def careless() -> Steps[None]:
        yield from remind(next(numbers))

    @script
    def careful() -> Steps[None]:
        yield from remind((yield from side_effect(lambda: next(numbers))))

    workflows.replay_every_yield()
    workflows.result(careful())
    with pytest.raises(StillRunning, match="Mismatch"):
        workflows.result(careless())


def test_a_transactional_task_writes_to_tables_that_the_test_made(workflows):
    @task(transactional=True, retry=Retry(attempts=2))
    def note() -> None:
        current().connection.execute(text("insert into notes values (1)"))
        current().publish("notes", "added", 1)

    @graph
    def noting(start: Start) -> None:
        start.then(note())

    with workflows.transaction() as connection:
        connection.execute(text("create table notes (id integer)"))
    workflows.fail(note, on_attempt=1, after_effect=True)
    workflows.result(noting())
    with workflows.transaction() as connection:
        assert connection.scalar(text("select count(*) from notes")) == 1
    assert len(workflows.published) == 1


def test_a_sandbox_ignores_the_services_that_the_environment_names(monkeypatch, tmp_path):
    monkeypatch.setenv("ORCHESTRATOR_DATABASE_URL", f"sqlite:///{tmp_path}/real.db")
    monkeypatch.setenv("ORCHESTRATOR_MODULES", "no.such.module")
    monkeypatch.setenv("ORCHESTRATOR_CELERY_APP", "no.such:app")
    with Sandbox() as sandbox:
        assert sandbox.result(pay(1)) == 1
    assert list(tmp_path.iterdir()) == []


def test_the_plugin_loads_no_engine_into_a_project_that_does_not_use_it(processes, tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys\n"
        "def test_other():\n"
        "    assert 'orchestrator.testing.plugin' in sys.modules\n"
        "    assert not {'celery', 'sqlalchemy', 'orchestrator.model'} & set(sys.modules)\n"
    )
    done = processes.run(sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", "-p", "orchestrator")
    assert done.returncode == 0, done.output
