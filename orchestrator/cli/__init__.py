"""The `orchestrator` command.

`commands/` has the commands, and `scaffold/` the files that they generate. The modules here are their shared frame:
the list of commands, options, output and exit codes. The engine is reached through `orchestrator.client` alone, never
the store or the runtime. Heavy libraries are imported inside functions, so that `--help` stays quick.
"""

from orchestrator.cli.group import main

__all__ = ["main"]
