"""The transfer as a saga."""

from collections.abc import Callable

from orchestrator import Fail, Retry, Start, current, graph, seconds, task
from orchestrator_samples import scaled
from orchestrator_samples.bank import network
from orchestrator_samples.bank.ledgers import Declined
from orchestrator_samples.bank.messages import Account, TransferRequest
from orchestrator_samples.bank.reporting import REPORT_ID, transfer_finished

QUEUE = "bank"
EXCHANGE = "transfers"
A_FEW_TIMES = Retry(attempts=3, delay=scaled(seconds(1)))
UNTIL_IT_WORKS = Retry(attempts=None, delay=scaled(seconds(1)), max_delay=scaled(seconds(30)))


@task(name="Reverse", queue=QUEUE, retry=UNTIL_IT_WORKS)
def reverse(account: Account) -> None:
    network.reverse(account, current().step_key)


# With no answer from the bank, a step may have been booked or not. It is reversed either way.
@task(name="Withdraw", queue=QUEUE, retry=A_FEW_TIMES, undo=reverse, undo_in_doubt=True)
def withdraw(account: Account, amount: int) -> None:
    _ask(network.withdraw, account, amount)


@task(name="Deposit", queue=QUEUE, retry=A_FEW_TIMES, undo=reverse, undo_in_doubt=True)
def deposit(account: Account, amount: int) -> None:
    _ask(network.deposit, account, amount)


def _ask(call: Callable[[Account, int, str], None], account: Account, amount: int) -> None:
    try:
        call(account, amount, current().idempotency_key)
    except Declined as refusal:
        raise Fail(str(refusal)) from None


@task(name="Retract", queue=QUEUE, retry=UNTIL_IT_WORKS)
def retract(request: TransferRequest) -> None:
    """Only a cancel that comes while the announcement is being made gets here."""
    current().publish(EXCHANGE, "TransferReversed", request, declare="topic", mandatory=False)


@task(name="Announce", queue=QUEUE, undo=retract)
def announce(request: TransferRequest) -> None:
    current().publish(EXCHANGE, "TransferFinished", request, declare="topic", mandatory=False)


@graph(name="Transfer", queue=QUEUE, id="transfer-{request.request_id}")
def transfer(start: Start, request: TransferRequest) -> None:
    """Move money from one account to another, wholly or not at all."""
    withdrawn = start.then(withdraw(request.source, request.amount))
    deposited = withdrawn.then(deposit(request.target, request.amount))
    reported = deposited.then(announce(request)).then(transfer_finished.send(REPORT_ID, request))
    reported.failed.log("No report is running, so this transfer is not counted.")
