"""Keeps a live worker's claims when its renewals do not get through.

A renewal goes through the committer, and needs both the interpreter and the run's row. A voucher needs neither. It is
one row for each worker process, and the coordinator does not expire a lease that it covers. `vouching.py` writes it
from inside the process. When that falls silent, `keeper_program.py` writes it from a process of its own.

This package may use the store. It knows nothing of handlers or of Celery.
"""
