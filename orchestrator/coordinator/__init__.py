"""The engine's decisions, as functions on plain data. No I/O, no clock and no user code.

`apply.apply` carries out one command on a `batch.Batch`, which collects the changes for the store.
"""
