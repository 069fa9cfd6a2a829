"""The moving parts: the committer, Celery, the event bus, the worker and the reaper."""
