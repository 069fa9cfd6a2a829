"""The worker: it claims the nodes that a message names, runs their attempts, and has their outcomes committed.

`worker` is the loop over a `hand` of claims, with `leases`, `stragglers`, `suspects` and `stopping` beside it.
Async tasks hold no slot: `admission` claims them as far as there is `room`, and `async_attempts` sees them through.
`executor` carries one attempt out, through `handlers` or `scripts`, and `isolation` keeps attempts apart.
The parts may use the store, the committer and the owner of threads. They never get the runtime. What differs between
a Celery worker and a test is in the `host` that they are given.
"""
