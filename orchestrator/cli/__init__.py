"""The `orchestrator` command."""

from orchestrator.cli.group import main

__all__ = ["main"]
