"""The orchestrator with every connection to PostgreSQL going through PgBouncer in transaction mode."""

from functools import partial

from benchmarks.systems import ours

served = partial(ours.served, pooler=True)
