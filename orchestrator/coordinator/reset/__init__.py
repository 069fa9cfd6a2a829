"""Resets. `planning` decides what is kept, and `new_run` makes the run that goes on from there.

Like the rest of the coordinator, it works only on a `Batch`, and does no I/O.
"""
