"""Where an engine runs: in a Celery worker, in Celery beat, or on threads of the caller's own process.

This is the top of the runtime. Only these modules take a whole `Runtime`, and they hand its parts to each other.
"""
