"""Bounds on a transaction that locks rows which other processes need."""

from sqlalchemy import Connection, func, select

_LIMITS = {"lock_timeout": "5s", "idle_in_transaction_session_timeout": "30s"}
_SET = select(*(func.set_config(setting, limit, True) for setting, limit in _LIMITS.items()))


def limit_waits(connection: Connection) -> None:
    """For the rest of the transaction, so that a frozen process cannot keep its locks."""
    if connection.dialect.name == "postgresql":
        connection.execute(_SET)
