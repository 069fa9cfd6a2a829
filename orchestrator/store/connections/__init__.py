"""Connections to the database. No other package opens one.

`database.py` is the way in. `postgresql.py` and `sqlite.py` own the connections to each kind of database, and
`borrowed.py` adapts those that callers bring. Only `libpq.py` and `watched.py` use psycopg's low-level API.
Nothing here starts a thread, or knows about runs and nodes.
"""
