"""Turns the engine's refusals into a message and an exit code."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import click

from orchestrator.model import errors

WANTS_JSON = "orchestrator.json"  # This is a key of click's `Context.meta`.


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    INVALID = 2  # Click's own usage errors have this code too.
    NOT_FOUND = 3
    CONFLICT = 4
    UNAVAILABLE = 5
    STILL_RUNNING = 6
    INTERRUPTED = 130

    @classmethod
    def of(cls, status: str) -> "Exit":
        """Return the exit code of a command that waited for a run, given the run's status."""
        return {"COMPLETED": cls.OK, "RUNNING": cls.STILL_RUNNING}.get(status, cls.FAILED)


_CODES = {
    errors.Invalid: Exit.INVALID,
    errors.NotFound: Exit.NOT_FOUND,
    errors.Conflict: Exit.CONFLICT,
    errors.Unavailable: Exit.UNAVAILABLE,
    errors.StillRunning: Exit.STILL_RUNNING,
}


@contextmanager
def reporting(ctx: click.Context) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        click.echo(err=True)
        ctx.exit(Exit.INTERRUPTED)
    except errors.OrchestratorError as error:
        _report(error, as_json=ctx.meta.get(WANTS_JSON, False))
        ctx.exit(next((code for kind, code in _CODES.items() if isinstance(error, kind)), Exit.FAILED))


def _report(error: errors.OrchestratorError, as_json: bool) -> None:
    from orchestrator.logs import inert, inert_json
    from orchestrator.settings import redact

    message = redact(str(error))
    if as_json:
        problem = {"error": type(error).__name__, "message": message, "field": getattr(error, "field", None)}
        click.echo(inert_json(problem), err=True)
    else:
        click.echo(f"{click.style('Error:', fg='red', bold=True)} {inert(message)}", err=True)
