"""The options that filter runs."""

from functools import partial
from typing import Any

import click

from orchestrator.cli.options import Command, stacked


def _not_blank(_ctx: click.Context, _param: click.Parameter, value: str | tuple[str, ...] | None) -> object:
    """Refuse an empty filter. Otherwise an unset shell variable would apply a verb to more runs than was meant."""
    if any(not text.replace(",", "").strip() for text in ([value] if isinstance(value, str) else value or ())):
        raise click.BadParameter("It is empty. Give it a value, or leave the option out.")
    return value


_filter = partial(click.option, callback=_not_blank)
status_option = _filter("--status", "-s", multiple=True, metavar="A,B", help="Such as running or failed.")
type_option = _filter("--type", "-t", "workflow_type", multiple=True, metavar="A,B", help="Workflow names.")


def filter_options(command: Command) -> Command:
    """Add the filters. Each is named like the keyword of `Orchestrator.list` that it is passed to."""
    return stacked(
        _filter("--query", "-q", help="""Such as "WorkflowType = 'hello' AND StartTime > '2027-01-01'"."""),
        status_option,
        type_option,
        _filter("--id", "workflow_id", multiple=True, metavar="A,B", help="Workflow ids."),
        click.option("--blocked", is_flag=True, help="Only runs that need an operator or a deploy."),
        click.option("--in-doubt", is_flag=True, help="Only closed runs with a step to undo or dismiss."),
    )(command)


def given(filters: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in filters.items() if value}
