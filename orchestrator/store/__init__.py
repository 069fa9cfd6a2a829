"""The tables, their migrations and all the SQL, for PostgreSQL and SQLite.

The other layers use it through `store.Store`, and never take a connection. It may use the model and the coordinator's
`Batch`, and it knows nothing of threads, brokers or users' code.
"""
