"""`manage.py orchestrator VERB`: the `orchestrator` command, on the project's engine."""

import argparse
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

from django.core.management import BaseCommand, CommandError
from django.db import connections

from orchestrator.cli import main
from orchestrator.django import engine

_DJANGOS_OPTIONS = ("--settings", "--pythonpath")


class Command(BaseCommand):
    help = "Start, inspect and mend workflow runs, or run a worker. `orchestrator --help` lists the verbs."
    requires_system_checks = ()

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        """The verbs have a parser of their own. Django has already obeyed the two options that choose the project."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        for option in _DJANGOS_OPTIONS:
            parser.add_argument(option)
        for connection in connections.all(initialized_only=True):  # A prefork worker's children must inherit none.
            connection.close()
            getattr(connection, "close_pool", bool)()
        _run(parser.parse_known_args(argv[2:])[1])

    def handle(self, *args: str, **options: Any) -> None:
        """This serves `call_command`."""
        with redirect_stdout(self.stdout._out), redirect_stderr(self.stderr._out):
            try:
                _run(list(args))
            except SystemExit as end:
                if end.code:
                    status = end.code if isinstance(end.code, int) else 1
                    raise CommandError(f"orchestrator ended with the status {status}.", returncode=status) from None


def _run(arguments: list[str]) -> None:
    main.main(arguments, prog_name="manage.py orchestrator", obj=engine)
