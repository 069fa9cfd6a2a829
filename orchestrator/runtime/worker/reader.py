"""Answers the coordinator's questions about payloads that it cannot open. See coordinator/asking.py."""

from collections.abc import Callable
from functools import lru_cache

from orchestrator.model import results
from orchestrator.model.bounds import SECOND
from orchestrator.model.commands import Attempt, Outcome, Verdict
from orchestrator.model.errors import Invalid, Unavailable, Unfit
from orchestrator.model.failure import Failure
from orchestrator.model.questions import Answer, Question


def answers(attempt: Attempt, open_payload: Callable[[str], str]) -> Outcome:
    opened = lru_cache(maxsize=2)(open_payload)  # The edges of one node all ask about the same result.

    def answer(question: Question) -> Answer:
        try:
            return results.answer(question, opened(question.document), opened(question.expected))
        except Unfit:
            raise
        except Invalid as error:
            return Answer(question, error=error.with_traceback(None))

    try:
        return Outcome(Verdict.SUCCEEDED, answers=[answer(question) for question in attempt.questions])
    except Unavailable:
        return Outcome(Verdict.RELEASED, retry_in=SECOND)
    except Unfit as error:
        return Outcome(Verdict.BLOCKED, failure=Failure(type(error).__name__, str(error)))
