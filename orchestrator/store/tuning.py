"""PostgreSQL's settings for a background transaction that locks rows."""

from sqlalchemy import Connection, func, select

_SETTINGS = {
    # A frozen process must not keep its locks.
    "lock_timeout": "5s",
    "idle_in_transaction_session_timeout": "30s",
    # The statements all go by key, and the planner cannot see how few keys a JSON parameter holds.
    **dict.fromkeys(("enable_seqscan", "enable_hashjoin", "enable_mergejoin", "jit"), "off"),
}
_SET = select(*(func.set_config(name, value, True) for name, value in _SETTINGS.items()))


def tune_transaction(connection: Connection) -> None:
    if connection.dialect.name == "postgresql":
        connection.execute(_SET)
