from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pytest

from orchestrator import RunFailed, Status, minutes
from orchestrator_samples import bank
from orchestrator_samples.bank import ledgers, network, reporting, transfer, transfer_report, transfers
from orchestrator_samples.bank.messages import Account, Bank, TransferRequest
from orchestrator_samples.bank.naive import naive_transfer
from orchestrator_samples.bank.network import BankFaults

SOURCE, TARGET = Account(bank="A", number=1), Account(bank="B", number=2)
UNTOUCHED, MOVED = (1000, 1000), (900, 1100)


def request(id="t1", amount=100, source=SOURCE, target=TARGET):
    return TransferRequest(request_id=id, source=source, target=target, amount=amount)


def balances():
    return ledgers.balances(Bank.A)[1], ledgers.balances(Bank.B)[2]


@pytest.fixture
def late(monkeypatch):
    """The requests that are still on their way to a bank."""
    on_their_way = []
    monkeypatch.setattr(network, "deliver_late", on_their_way.append)
    return on_their_way


def test_a_transfer_moves_the_money_and_is_announced_once(workflows):
    workflows.result(transfer(request()))

    assert balances() == MOVED
    [message] = workflows.published
    assert (message.exchange, message.routing_key) == ("transfers", "TransferFinished")
    assert TransferRequest.model_validate(message.body) == request()


def test_the_naive_transfer_loses_money_where_the_workflow_does_not(workflows):
    network.set_faults(Bank.B, BankFaults(lost_request=1, calls=["deposit"]))

    with pytest.raises(RunFailed, match="Bank B did not answer"):
        workflows.result(transfer(request()))
    assert balances() == UNTOUCHED

    with pytest.raises(TimeoutError):
        naive_transfer(request())
    assert balances() == (900, 1000)


@pytest.mark.parametrize("fault", ["lost_request", "late_request", "lost_response"])
@pytest.mark.parametrize("call", ["withdraw", "deposit"])
def test_a_step_in_doubt_leaves_nothing_behind_even_if_its_request_arrives_after_its_undo(workflows, late, call, fault):
    for each in Bank:
        network.set_faults(each, BankFaults(**{fault: 1}, calls=[call]))

    assert workflows.start(transfer(request())).wait().status is Status.FAILED
    assert len(late) == (3 if fault == "late_request" else 0)
    for arrive in late:
        arrive()

    assert balances() == UNTOUCHED
    assert workflows.published == []


def test_a_retry_after_a_lost_response_books_nothing_twice(workflows):
    network.set_faults(Bank.A, BankFaults(lost_response=1))
    run = workflows.start(transfer(request()))
    assert balances() == (900, 1000)

    network.set_faults(Bank.A, BankFaults())
    run.result()

    assert balances() == MOVED


def test_a_late_copy_of_a_declined_request_is_declined_although_the_funds_have_come(workflows, late):
    network.set_faults(Bank.A, BankFaults(late_request=1))
    run = workflows.start(transfer(request(amount=1500)))
    network.set_faults(Bank.A, BankFaults())
    with pytest.raises(RunFailed, match="insufficient funds"):
        run.result()

    ledgers.book(SOURCE, 1000, "salary")
    late[0]()

    assert balances() == (2000, 1000)


def test_a_deposit_to_an_unknown_account_is_not_retried_and_the_withdrawal_is_reversed(workflows):
    with pytest.raises(RunFailed, match="account 99: no such account"):
        workflows.result(transfer(request(target=Account(bank="B", number=99))))

    assert [call.name for call in workflows.calls()] == ["Withdraw", "Deposit", "Reverse"]
    assert balances() == UNTOUCHED


def test_a_reversal_outlasts_a_long_outage(workflows):
    network.set_faults(Bank.B, BankFaults(lost_response=1))
    run = workflows.start(transfer(request()))
    workflows.advance(minutes(5))
    assert run.status is Status.RUNNING

    network.set_faults(Bank.B, BankFaults())

    assert run.wait().status is Status.FAILED
    assert balances() == UNTOUCHED


def test_a_failed_transfer_can_be_retried_once_the_bank_is_back(workflows):
    network.set_faults(Bank.B, BankFaults(lost_response=1, calls=["deposit"]))
    run = workflows.start(transfer(request()))
    assert run.wait().status is Status.FAILED
    network.set_faults(Bank.B, BankFaults())

    run.retry().result()

    assert balances() == MOVED


def test_a_transfer_that_is_canceled_while_it_is_announced_is_retracted(workflows):
    def canceled_meanwhile(request):
        workflows.run("transfer-t1").cancel()
        transfers.announce.fn(request)

    workflows.stub(transfers.announce, canceled_meanwhile)

    assert workflows.start(transfer(request())).wait().status is Status.CANCELED
    assert [message.routing_key for message in workflows.published] == ["TransferFinished", "TransferReversed"]
    assert balances() == UNTOUCHED


def test_every_way_of_failing_leaves_a_transfer_whole_or_absent(workflows):
    ids = count()

    def only_the_first_is_there(trial):
        assert balances() == MOVED
        assert [message.routing_key for message in workflows.published].count("TransferFinished") == 1

    trials = workflows.check_saga(lambda: transfer(request(f"t{next(ids)}")), only_the_first_is_there)

    assert {trial.task for trial in trials if trial.status is Status.FAILED} == {"Withdraw", "Deposit", "Announce"}


def test_a_bank_stays_right_when_a_request_its_copy_and_its_reversal_race(database_url, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_DATABASE_URL", database_url)

    def send(number):
        key = f"request-{number // 3}"
        with suppress(ledgers.Declined):
            ledgers.reverse(SOURCE, key) if number % 3 == number // 3 % 3 else ledgers.book(SOURCE, -10, key)

    assert balances() == UNTOUCHED
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(send, range(90)))

    assert balances() == UNTOUCHED


def test_the_report_keeps_its_totals_from_one_run_to_the_next(workflows, monkeypatch):
    monkeypatch.setattr(reporting, "SIGNALS_PER_RUN", 2)
    workflows.replay_every_yield()
    report = workflows.start(transfer_report())

    for amount in (10, 50, 20, 5000, 30, 40):
        workflows.start(transfer(request(f"t{amount}", amount))).wait()

    assert report.query("totals") == {"transfers": 5, "amount": 150, "largest": 50}
    assert report.row().status is Status.CONTINUED_AS_NEW
    assert report.update(reporting.close_period, None).amount == 150
    assert report.query("totals")["transfers"] == 0


def test_a_repeated_http_request_transfers_once_and_another_use_of_its_id_is_refused(serve):
    client = serve(bank)
    assert client.get("/bank/report").json["transfers"] == 0

    first, again, other = (
        client.post("/bank/transfers", json=request(amount=amount).model_dump()) for amount in (100, 100, 7)
    )

    assert (first.status_code, again.status_code, other.status_code) == (202, 202, 409)
    assert first.json == again.json
    assert balances() == MOVED
    assert client.get("/bank/report").json == {"transfers": 1, "amount": 100, "largest": 100}


def test_faults_are_switched_over_http(serve):
    client = serve(bank)

    assert client.put("/bank/faults/b", json={"lostRequest": 1}).status_code == 200
    assert client.post("/bank/naive-transfers", json=request().model_dump()).status_code == 502
    assert client.put("/bank/faults/B", json={}).status_code == 200
    assert client.post("/bank/naive-transfers", json=request().model_dump()).status_code == 200

    assert client.get("/bank/accounts").json["total"] == 19_900
    assert client.put("/bank/faults/C", json={}).status_code == 404


@pytest.mark.parametrize("wrong", [{"amount": -5}, {"amount": 0.5}, {"amount": 10**30}, {"requestId": "a/b"}])
def test_a_bad_transfer_is_refused_with_its_field(serve, wrong):
    refusal = serve(bank).post("/bank/transfers", json=request().model_dump() | wrong)

    assert (refusal.status_code, [refusal.json["field"]]) == (400, list(wrong))
