"""Everything that talks to Celery, kombu and the broker.

`app` makes our own Celery app, and `connections` reaches the broker of any app. `notices` defines our messages, `task`
is the one Celery task that carries them, and `queues` says where they go. `broker` publishes them, and `consumer`
keeps a worker receiving them. `publishing` publishes the outbox, and `adopted` calls a user's Celery task as a step.

These modules never touch the database, the worker or the runtime. They are given what they need, and use the
libraries' private parts only through `adapters`.
"""
