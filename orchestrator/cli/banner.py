"""The few lines with which a long-running command starts."""

import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import click

from orchestrator.logs import inert
from orchestrator.settings import MEMORY, redact

if TYPE_CHECKING:
    from orchestrator.client.engine import Orchestrator

log = logging.getLogger("orchestrator")


def print_banner(
    engine: "Orchestrator", command: str, facts: Mapping[str, str] | None = None, hints: Sequence[str] = ()
) -> None:
    """Print the facts, the database, the broker and what to try next. With JSON logs, log one record instead."""
    from orchestrator.client.admin import Admin

    broker = engine.settings.broker_url
    lines = {
        **(facts or {}),
        "Database": Admin(engine).database_name,
        "Broker": f"{MEMORY} (inside this process)" if broker.startswith(MEMORY) else broker,
    }
    if engine.settings.log_format == "json":
        extra = {name.lower().replace(" ", "_"): text for name, text in lines.items()}
        log.info("orchestrator %s is starting.", command, extra=extra)
        return
    width = max(map(len, lines))
    text = [click.style(f"orchestrator {command}", bold=True)]
    text += [f"  {click.style(name.ljust(width), dim=True)}  {inert(redact(value))}" for name, value in lines.items()]
    if hints:
        text += ["", "Try next:", *(f"  {inert(hint)}" for hint in hints)]
    click.echo("\n".join([*text, "", "Press Ctrl-C to stop.", ""]))
