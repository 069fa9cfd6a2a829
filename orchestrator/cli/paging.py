"""The options that page through a list, and the printing of its pages."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import click

from orchestrator.cli.options import Command, stacked
from orchestrator.cli.output import note, print_json

if TYPE_CHECKING:
    from orchestrator.client.views.base import Page

T = TypeVar("T")

LARGEST_PAGE = 1000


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
    """Print one page, or all of them. `fetch` is called with `limit` and `cursor`."""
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
