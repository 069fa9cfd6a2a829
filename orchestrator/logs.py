"""Log lines for people or as JSON, each with the workflow, node and attempt that it came from."""

import json
import logging
import math
import re
import sys
import traceback
from collections.abc import Iterator
from copy import copy
from datetime import UTC, datetime

from orchestrator.runtime.worker.context import running_attempt
from orchestrator.runtime.worker.script_run import deciding_run
from orchestrator.settings import Settings, redact

_PLACE = ("workflow_id", "run_id", "node", "attempt")
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "run_context", *_PLACE}
# This matches what a terminal would obey, what reorders or breaks a line, and what cannot be encoded. It leaves the
# line feed out.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_MOST_CAUSES = 20
_WORD = re.compile(r"[\w.@+/:-]+")
# Celery's records of each message, which it makes at INFO, say nothing that a run's history does not.
_CHATTY = ("celery", "kombu", "amqp", "alembic", "flower", "tornado")


def inert(text: str) -> str:
    """Return the text with its control characters spelt out. It keeps its line feeds."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def inert_json(value: object, indent: int | None = None) -> str:
    document = json.dumps(value, ensure_ascii=False, indent=indent, default=str)
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", document)


class AttemptFilter(logging.Filter):
    """Put it on a handler, and its records have `workflow_id`, `run_id`, `node` and `attempt`, or None for them.

    They also have the run's context as `run_context`, which is empty outside a run.
    """

    def filter(self, record: logging.LogRecord) -> bool:
        fields, attempt = vars(record), running_attempt.get(None)
        run = attempt or deciding_run.get(None)
        fields.setdefault("workflow_id", run and run.workflow_id)
        for name in _PLACE:
            fields.setdefault(name, getattr(attempt, name, None))
        if "run_context" not in fields:
            fields["run_context"] = run.context if run else {}
        return True


class PlainFormatter(logging.Formatter):
    """Only the start of a record touches the left margin, so no text can pass for another record."""

    def format(self, record: logging.LogRecord) -> str:
        workflow_id, _, node, attempt = (getattr(record, name, None) for name in _PLACE)
        context = (f"{name}={_word(value)}" for name, value in _context_of(record).items())
        place = " ".join(str(part) for part in (workflow_id, node, attempt and f"#{attempt}", *context) if part)
        head = f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname:<7} [{place or record.name}]"
        text = super().format(_without_payloads(record)).strip("\n")
        separator = "\n" if "\n" in record.getMessage().strip("\n") else " "
        return inert(redact(head + separator + text)).replace("\n", "\n    ")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
        }
        fields |= {name: value for name in _PLACE if (value := getattr(record, name, None)) is not None}
        if record.exc_info:
            fields["exception"] = _without_payloads(record).exc_text or self.formatException(record.exc_info)
        if not record.name.startswith(_CHATTY):  # Celery attaches whole requests to its records.
            extra = {name: value for name, value in vars(record).items() if name not in _STANDARD}
            fields = fields | extra | fields
        line = {name: _scalar(value) for name, value in fields.items()}
        if context := _context_of(record):
            line["context"] = json.loads(inert_json(context), object_hook=_redacted)
        return inert_json(line)


def _without_payloads(record: logging.LogRecord) -> logging.LogRecord:
    """The message of a step's exception may quote a payload, so only its traceback and its type are shown."""
    error = record.exc_info[1] if record.exc_info else None
    if error is None or record.name != "orchestrator.errors":
        return record
    record = copy(record)  # Other handlers, such as an error tracker's, get the whole exception.
    record.exc_text = "".join(_places(error, set())).rstrip()
    return record


def _places(error: BaseException, seen: set[int]) -> Iterator[str]:
    seen.add(id(error))
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    for earlier in (cause, *(error.exceptions if isinstance(error, BaseExceptionGroup) else ())):
        if earlier is not None and id(earlier) not in seen and len(seen) < _MOST_CAUSES:
            yield from _places(earlier, seen)
            yield "\nThat led to this:\n\n"
    yield "Traceback (most recent call last):\n"
    yield from traceback.format_tb(error.__traceback__)
    yield f"{type(error).__qualname__}\n"


def _context_of(record: logging.LogRecord) -> dict[str, object]:
    context = getattr(record, "run_context", None)
    return context if isinstance(context, dict) else {}


def _redacted(members: dict[str, object]) -> dict[str, object]:
    return {name: redact(value) if isinstance(value, str) else value for name, value in members.items()}


def _word(value: object) -> str:
    """Quote a value unless it is one plain word, so that it cannot pass for another name's."""
    return value if isinstance(value, str) and _WORD.fullmatch(value) else inert_json(value)


def _scalar(value: object) -> object:
    is_json = isinstance(value, int | None) or (isinstance(value, float) and math.isfinite(value))
    return value if is_json else redact(str(value))


def _leave_context_out(record: logging.LogRecord) -> bool:
    """A run's context is users' data, so it is not logged where that is encrypted."""
    record.run_context = {}
    return True


def _style(handler: logging.Handler, settings: Settings) -> None:
    handler.addFilter(AttemptFilter())
    if settings.encryption_keys:
        handler.addFilter(_leave_context_out)
    handler.setFormatter(JsonFormatter() if settings.log_format == "json" else PlainFormatter())


def configure(settings: Settings, level: int | str = logging.INFO) -> None:
    """Send the process's logs to stderr, in the format that the settings name."""
    handler = logging.StreamHandler(sys.stderr)
    _style(handler, settings)
    logging.basicConfig(level=level, handlers=[handler], force=True)
    logging.captureWarnings(True)
    root = logging.getLogger().level
    for name in _CHATTY:
        logging.getLogger(name).setLevel(root if root <= logging.DEBUG else max(root, logging.WARNING))


def adopt_celery_handlers(settings: Settings) -> None:
    """Under the `celery` command, keep its level and log file, and use our format."""
    from celery import signals

    def restyle(logger: logging.Logger, **_: object) -> None:
        for handler in logger.handlers:
            _style(handler, settings)

    signals.after_setup_logger.connect(restyle, weak=False)
    signals.after_setup_task_logger.connect(restyle, weak=False)
