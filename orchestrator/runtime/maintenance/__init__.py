"""The loops that find work in SQL: the reaper, the scheduler, retention, the outbox relay and a worker's announcer.

They may use the store, the committer and the dispatcher, and they run no handler. Any number of each may run at once.
"""
