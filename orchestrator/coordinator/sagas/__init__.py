"""Undos: compensation, what is known of each step's effect, and the doubt that a closed run leaves behind.

Like the rest of the coordinator, it works only on a `Batch`, and does no I/O.
"""
