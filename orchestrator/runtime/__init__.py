"""The engine's moving parts. They use the store, the coordinator and users' code, and know nothing of the client.

`process.py` puts one engine's parts together for one process, and `hosts/` runs them inside Celery's worker and beat.
Every other part is given what it needs, makes its threads through `threads.py`, and keeps no state in its module.
"""
