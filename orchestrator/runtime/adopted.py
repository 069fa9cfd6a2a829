"""Calls an existing Celery task as a step."""

from typing import Any

from orchestrator.runtime.context import current


def call_celery_task(celery_task: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`self.request` describes the attempt. As in any direct call, `self.retry()` raises and publishes nothing."""
    context = current()
    celery_task.push_request(id=context.idempotency_key, retries=context.attempt - 1, called_directly=True)
    try:
        return celery_task(*args, **kwargs)
    finally:
        celery_task.pop_request()
