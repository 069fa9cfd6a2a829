"""The bank sample's HTTP routes."""

from flask import Blueprint, Response
from werkzeug.exceptions import BadGateway

from orchestrator import Invalid, NotFound, Orchestrator, Refused
from orchestrator_samples.bank import ledgers, network
from orchestrator_samples.bank.messages import Bank, TransferRequest
from orchestrator_samples.bank.naive import naive_transfer
from orchestrator_samples.bank.network import BankFaults
from orchestrator_samples.bank.reporting import REPORT_ID, TransferTotals, transfer_report
from orchestrator_samples.bank.transfers import transfer
from orchestrator_samples.starting import SampleRun, start_once
from orchestrator_web.endpoints import Shape, endpoint, engine, needs

TAG = "Bank sample"

banking = Blueprint("bank", __name__, url_prefix="/bank")


def routes(_: Orchestrator) -> Blueprint:
    return banking


class Balances(Shape):
    total: int
    banks: dict[Bank, dict[int, int]]


@banking.post("/transfers")
@needs("client")
@endpoint(TAG, {202: SampleRun}, 409)
def start_transfer(json: TransferRequest) -> Response:
    """Start a transfer. Repeating the request is safe."""
    engine().start(transfer_report(), if_open="use_existing")
    return start_once(transfer(json), json)


@banking.post("/naive-transfers")
@needs("client")
@endpoint(TAG, {200: Balances}, 422, 502)
def transfer_naively(json: TransferRequest) -> Balances:
    """Transfer with no workflow. A fault can lose the money."""
    try:
        naive_transfer(json)
    except ledgers.Declined as refusal:
        raise Refused(str(refusal)) from None
    except TimeoutError as silence:
        raise BadGateway(str(silence)) from None
    return _balances()


@banking.get("/accounts")
@needs("viewer")
@endpoint(TAG, {200: Balances})
def list_accounts() -> Balances:
    """Every account's balance."""
    return _balances()


@banking.put("/faults/<bank>")
@needs("operator")
@endpoint(TAG, {200: BankFaults}, 404)
def set_bank_faults(bank: str, json: BankFaults) -> BankFaults:
    """Set the chance of each fault at bank A or B. An empty object switches them off."""
    if bank.upper() not in list(Bank):
        raise NotFound(f"There is no bank {bank!r}. The banks are {' and '.join(Bank)}.")
    network.set_faults(Bank(bank.upper()), json)
    return json


@banking.get("/report")
@needs("viewer")
@endpoint(TAG, {200: TransferTotals})
def show_transfer_report() -> TransferTotals:
    """The totals of the finished transfers."""
    try:
        return TransferTotals.model_validate(engine().run(REPORT_ID).query("totals"))
    except (NotFound, Invalid):  # The report has not been started, or has published nothing yet.
        return TransferTotals()


def _balances() -> Balances:
    banks = {bank: ledgers.balances(bank) for bank in Bank}
    return Balances(total=sum(sum(accounts.values()) for accounts in banks.values()), banks=banks)
