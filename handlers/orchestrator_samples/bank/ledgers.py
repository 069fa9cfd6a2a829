"""The banks' own side. Each has its own tables, and no transaction spans the two."""

from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import BigInteger, Column, Connection, Integer, Table, Text, event, insert, select, true, update

from orchestrator_samples import storage
from orchestrator_samples.bank.messages import Account, Bank

ACCOUNTS = range(1, 11)
OPENING_BALANCE = 1000


class Answer(StrEnum):
    BOOKED = "booked"
    REVERSED = "reversed"
    NO_ACCOUNT = "no such account"
    NO_FUNDS = "insufficient funds"


class Declined(Exception):
    """The bank has not booked the request, and never will."""


class Tables(NamedTuple):
    accounts: Table
    requests: Table


def _tables(bank: Bank) -> Tables:
    accounts = Table(
        f"sample_bank_{bank.lower()}_accounts",
        storage.metadata,
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("balance", BigInteger, nullable=False),
    )
    requests = Table(
        f"sample_bank_{bank.lower()}_requests",
        storage.metadata,
        Column("id", Text, primary_key=True),
        Column("number", Integer, nullable=False),
        Column("amount", BigInteger, nullable=False),
        Column("answer", Text, nullable=False),
    )

    @event.listens_for(accounts, "after_create")
    def open_accounts(_table: Table, connection: Connection, **_: object) -> None:
        connection.execute(insert(accounts), [{"number": number, "balance": OPENING_BALANCE} for number in ACCOUNTS])

    return Tables(accounts, requests)


TABLES = {bank: _tables(bank) for bank in Bank}


def book(account: Account, amount: int, request_id: str) -> None:
    """Add an amount, which is negative for a withdrawal. A repeat of a request gets the first one's answer.

    Refusals are kept too. Otherwise a delayed copy could be booked after the caller had been told no.
    """
    accounts, requests = TABLES[account.bank]
    row = {"id": request_id, "number": account.number, "amount": amount, "answer": Answer.BOOKED}
    with storage.transaction() as connection:
        if storage.insert_new(connection, requests, **row):
            own = accounts.c.number == account.number
            covered = accounts.c.balance + amount >= 0 if amount < 0 else true()
            change = update(accounts).where(own, covered).values(balance=accounts.c.balance + amount)
            if not connection.execute(change).rowcount:
                refusal = Answer.NO_FUNDS if connection.scalar(select(accounts).where(own)) else Answer.NO_ACCOUNT
                connection.execute(update(requests).where(requests.c.id == request_id).values(answer=refusal))
        answer = connection.scalar(select(requests.c.answer).where(requests.c.id == request_id))
    if answer != Answer.BOOKED:
        raise Declined(f"Bank {account.bank}, account {account.number}: {answer}.")


def reverse(account: Account, request_id: str) -> None:
    """Take a request back. One that has not arrived yet is marked, so that it is declined when it does.

    A reversal cannot be declined, so it may overdraw an account whose owner has spent the money.
    """
    accounts, requests = TABLES[account.bank]
    row = {"id": request_id, "number": account.number, "amount": 0, "answer": Answer.REVERSED}
    booked = update(requests).where(requests.c.id == request_id, requests.c.answer == Answer.BOOKED)
    with storage.transaction() as connection:
        storage.insert_new(connection, requests, **row)
        if amount := connection.scalar(booked.values(answer=Answer.REVERSED).returning(requests.c.amount)):
            own = update(accounts).where(accounts.c.number == account.number)
            connection.execute(own.values(balance=accounts.c.balance - amount))


def balances(bank: Bank) -> dict[int, int]:
    accounts = TABLES[bank].accounts
    with storage.transaction() as connection:
        return {row.number: row.balance for row in connection.execute(select(accounts).order_by(accounts.c.number))}
