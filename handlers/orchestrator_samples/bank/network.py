"""The way to the banks, with faults that can be switched on. Each fault looks the same to the caller."""

import random
import threading
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from typing import Annotated

from pydantic import Field
from sqlalchemy import Column, Table, Text, select, update

from orchestrator import seconds
from orchestrator_samples import scaled, storage
from orchestrator_samples.bank import ledgers
from orchestrator_samples.bank.messages import Account, Bank
from orchestrator_web.endpoints import Shape

Chance = Annotated[float, Field(ge=0, le=1)]


class BankCall(StrEnum):
    WITHDRAW = "withdraw"
    DEPOSIT = "deposit"
    REVERSE = "reverse"


class BankFaults(Shape):
    lost_request: Chance = 0
    """The bank never gets the request."""
    late_request: Chance = 0
    """The bank gets it 10 s after the caller has given up."""
    lost_response: Chance = 0
    """The bank acts, but the caller never hears."""
    calls: list[BankCall] = Field(default=list(BankCall))
    """The calls that have these faults."""


_faults = Table(
    "sample_bank_faults",
    storage.metadata,
    Column("bank", Text, primary_key=True),
    Column("faults", Text, nullable=False),
)


def set_faults(bank: Bank, faults: BankFaults) -> None:
    """They are kept in SQL, so that every worker has them."""
    with storage.transaction() as connection:
        if not storage.insert_new(connection, _faults, bank=bank, faults=faults.model_dump_json()):
            connection.execute(update(_faults).where(_faults.c.bank == bank).values(faults=faults.model_dump_json()))


def faults_of(bank: Bank) -> BankFaults:
    with storage.transaction() as connection:
        stored = connection.scalar(select(_faults.c.faults).where(_faults.c.bank == bank))
    return BankFaults.model_validate_json(stored or "{}")


def withdraw(account: Account, amount: int, request_id: str) -> None:
    _send(account.bank, BankCall.WITHDRAW, lambda: ledgers.book(account, -amount, request_id))


def deposit(account: Account, amount: int, request_id: str) -> None:
    _send(account.bank, BankCall.DEPOSIT, lambda: ledgers.book(account, amount, request_id))


def reverse(account: Account, request_id: str) -> None:
    _send(account.bank, BankCall.REVERSE, lambda: ledgers.reverse(account, request_id))


def _send(bank: Bank, call: BankCall, request: Callable[[], None]) -> None:
    faults = faults_of(bank)

    def strikes(chance: float) -> bool:
        return call in faults.calls and random.random() < chance

    def unanswered() -> None:
        with suppress(ledgers.Declined):
            request()

    if strikes(faults.lost_request):
        pass
    elif strikes(faults.late_request):
        deliver_late(unanswered)
    elif strikes(faults.lost_response):
        unanswered()
    else:
        request()
        return
    raise TimeoutError(f"Bank {bank} did not answer.")


def deliver_late(request: Callable[[], None]) -> None:
    timer = threading.Timer(scaled(seconds(10)).total_seconds(), request)
    timer.daemon = True
    timer.start()
