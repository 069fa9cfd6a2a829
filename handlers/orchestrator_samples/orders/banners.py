"""The sample's only side effect: three log lines for each action, with a glyph of its own."""

import logging

log = logging.getLogger("orchestrator.samples.orders")


def banner(glyph: str, message: str) -> str:
    return f"{glyph * 10}\n{message}\n{glyph * 10}"


def announce(glyph: str, message: str) -> None:
    """One record, so that the lines of two banners never mix."""
    log.info("%s", banner(glyph, message))
