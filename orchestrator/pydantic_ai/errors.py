"""Decides what becomes of an error in an agent's step, and gives a model's error its class back in the script.

Capabilities such as `ModelFallback` act on that class. A failure is stored as text, so the error travels as a note at
the end of its traceback.
"""

import json
from datetime import timedelta
from http import HTTPStatus
from typing import Any

from pydantic_ai.durable_exec import is_non_retryable, model_error_retry_after
from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError, ModelQuotaExceededError, ModelRequestRejectedError

from orchestrator.model.endings import RetryAfter
from orchestrator.model.errors import Fail, StepFailed
from orchestrator.pydantic_ai.internals import decode_model_error, encode_model_error

LONGEST_WAIT_SECONDS = 300
LONGEST_FIELD = 1500
"""A stored traceback keeps only its ends, and the note must fit in one."""
_NOTE = "For the agent's script: "
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS)


def for_step(error: Exception, agent_retries: bool) -> Exception:
    """Return what the step should raise. With `agent_retries`, the agent itself deals with a model's errors."""
    if not isinstance(error, ModelAPIError):
        return _failure(error) if is_non_retryable(error) else error
    raised: Exception = error
    if agent_retries or _is_lasting(error):
        raised = _failure(error)
    elif seconds := model_error_retry_after(error, maximum=LONGEST_WAIT_SECONDS):
        return RetryAfter(timedelta(seconds=seconds))
    if encoded := encode_model_error(error):
        encoded["args"] = [_shortened(argument) for argument in encoded["args"]]
        encoded["state"] = encoded["state"] and {name: _shortened(value) for name, value in encoded["state"].items()}
        raised.add_note(_NOTE + json.dumps(encoded))
    return raised


def for_script(failed: StepFailed) -> Exception | None:
    """Return the model's error that the step failed with, if it was one."""
    last_line = (failed.failure.traceback or "").rstrip().rpartition("\n")[2]
    return decode_model_error(json.loads(last_line.removeprefix(_NOTE))) if last_line.startswith(_NOTE) else None


def _failure(error: Exception) -> Fail:
    return Fail(f"{type(error).__name__}: {error}")


def _is_lasting(error: ModelAPIError) -> bool:
    if isinstance(error, ModelRequestRejectedError | ModelQuotaExceededError):
        return True
    return isinstance(error, ModelHTTPError) and 400 <= error.status_code < 500 and error.status_code not in _PASSING


def _shortened(value: Any) -> Any:
    text = json.dumps(value)
    if len(text) <= LONGEST_FIELD:
        return value
    return {"shortened": text[:LONGEST_FIELD]} if isinstance(value, dict) else text[:LONGEST_FIELD]
