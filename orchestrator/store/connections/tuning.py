"""PostgreSQL's settings for the engine's own connections and transactions."""

from typing import Any

from sqlalchemy import Connection, func, select

# The statements all go by key. The planner cannot see how few keys a JSON parameter holds, and a plan that was
# made while the tables were empty must not scan them later.
_BY_KEY = dict.fromkeys(("enable_seqscan", "enable_hashjoin", "enable_mergejoin", "jit"), "off")
# A frozen process must not keep its locks.
_BACKGROUND = {**_BY_KEY, "lock_timeout": "5s", "idle_in_transaction_session_timeout": "30s"}
_SET_BACKGROUND = select(*(func.set_config(name, value, True) for name, value in _BACKGROUND.items()))


def tune_transaction(connection: Connection) -> None:
    """For a background transaction that locks rows."""
    if connection.dialect.name == "postgresql":
        connection.execute(_SET_BACKGROUND)


def tune_session(connection: Any, patience: float) -> None:
    """For a psycopg connection that repeats short statements."""
    settings = {
        **_BY_KEY,
        "enable_bitmapscan": "off",
        "plan_cache_mode": "force_generic_plan",
        "lock_timeout": 200,
        "idle_in_transaction_session_timeout": int(patience * 1000),
    }
    connection.execute(
        "".join(f"SET {name} = {value};" for name, value in settings.items())
        # The default compression takes most of the time that a large payload costs.
        + "SELECT set_config(name, 'lz4', false) FROM pg_settings "
        "WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)"
    )
