"""Concurrency limits, rate limits and debounce. Each key has a versioned row, which orders the decisions about it.

Like the rest of the coordinator, it works only on a `Batch`, and does no I/O.
"""
