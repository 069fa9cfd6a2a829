"""Options that are written NAME=VALUE, and may be repeated."""

import json
from contextlib import suppress
from typing import Any

import click

from orchestrator.cli.options import JSON


def _pairs(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> dict[str, Any] | None:
    values: dict[str, Any] = {}
    for pair in given:
        name, equals, text = pair.partition("=")
        if pair.lstrip().startswith("{") and isinstance(whole := JSON.convert(pair, param, ctx), dict):
            values |= whole
        elif equals:
            values[name.strip()] = _value(text.strip())
        else:
            raise click.BadParameter(f"{pair!r} needs a value, as in region=eu.")
    return values or None


def _value(text: str) -> object:
    """Read the text as a number only if that loses nothing, so 007 and 1.10 stay text."""
    with suppress(ValueError, RecursionError):
        value = json.loads(text)
        if isinstance(value, str) or (isinstance(value, int | float) and json.dumps(value) == text):
            return value
    return text


tags_argument = click.argument("tags", nargs=-1, callback=_pairs, metavar="[NAME=VALUE]...")
tags_option = click.option(
    "--tag", "tags", multiple=True, callback=_pairs, metavar="NAME=VALUE", help="To search by. Repeatable."
)
context_option = click.option(
    "--context",
    multiple=True,
    callback=_pairs,
    metavar="NAME=VALUE",
    help="A value for all the run's tasks to read. Repeatable, or a JSON object.",
)
