"""The options that pick runs, and paging through what they pick."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import click

from orchestrator.cli.output import note, print_json

if TYPE_CHECKING:
    from orchestrator.client.views.base import Page

Command = TypeVar("Command", bound=Callable[..., Any])
T = TypeVar("T")

LARGEST_PAGE = 1000


def stacked(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _not_blank(_ctx: click.Context, _param: click.Parameter, value: str | tuple[str, ...] | None) -> object:
    """An unset shell variable must not drop a filter, and so widen what a verb is applied to."""
    if any(not text.replace(",", "").strip() for text in ([value] if isinstance(value, str) else value or ())):
        raise click.BadParameter("It is empty. Give it a value, or leave the option out.")
    return value


_filter = partial(click.option, callback=_not_blank)
status_option = _filter("--status", "-s", multiple=True, metavar="A,B", help="Such as running or failed.")
type_option = _filter("--type", "-t", "workflow_type", multiple=True, metavar="A,B", help="Workflow names.")


def filter_options(command: Command) -> Command:
    """Their values are the keywords of `Orchestrator.list`."""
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


def paging_options(limit: int) -> Callable[[Command], Command]:
    return stacked(
        click.option("--limit", "-n", type=click.IntRange(1), default=limit, show_default=True, help="The page size."),
        click.option("--cursor", help="Where an earlier page ended."),
        click.option("--all", "every_page", is_flag=True, help="Every page."),
    )


def print_pages(
    fetch: "Callable[..., Page[T]]",
    draw: Callable[[list[T]], None],
    as_json: bool,
    limit: int,
    cursor: str | None,
    every_page: bool,
) -> None:
    """`fetch` takes `limit` and `cursor`."""
    page = fetch(limit=LARGEST_PAGE if every_page else limit, cursor=cursor)
    items = list(page.items)
    while every_page and page.next_cursor:
        page = fetch(limit=LARGEST_PAGE, cursor=page.next_cursor)
        items += page.items
    if as_json:
        print_json({"items": items, "nextCursor": page.next_cursor})
        return
    draw(items)
    if page.next_cursor:
        note(f"There are more. Add --all, or for the next page: --cursor={page.next_cursor}")
