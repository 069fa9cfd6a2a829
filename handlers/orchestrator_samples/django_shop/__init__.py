"""A small Django project: a checkout saga, monthly billing, and a Celery task that was there before."""
