"""Finds an open run that needs a source file. It reads the project's code, and runs none of it."""

import ast
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.client.admin import Admin
from orchestrator.model.spec import Kind, Spec, nested

if TYPE_CHECKING:
    from orchestrator.client.engine import Orchestrator


def open_run_that_needs(engine: "Orchestrator", source: Path, root: Path) -> str | None:
    """A run needs the file if it has a step from it. It may still need it if its workflow's source names the file."""
    if Admin(engine).missing_file() is not None:
        return None
    own = {source.stem, *_defined_in(source)}
    users = {name for file in _mentioning(source.stem, root) for name in _defined_in(file)}
    cursor = None
    while True:
        page = engine.list(status="RUNNING", limit=1000, cursor=cursor)
        for run in page.items:
            if run.workflow_type in own or run.workflow_type in users:
                return run.workflow_id
            nodes = engine.run(run.workflow_id, run.run_id).outline()
            if any(action in own for node in nodes for action in _actions(node.spec)):
                return run.workflow_id
        if (cursor := page.next_cursor) is None:
            return None


def _actions(spec: Spec) -> Iterator[str]:
    if spec.kind in (Kind.TASK, Kind.CHILD):
        yield spec.action
    for inner in nested(spec):
        yield from _actions(inner)


def _defined_in(file: Path) -> Iterator[str]:
    """Yield the names of its decorated functions, and the names that their decorators give."""
    with suppress(OSError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                for decorator in node.decorator_list:
                    yield node.name
                    for option in decorator.keywords if isinstance(decorator, ast.Call) else ():
                        if option.arg == "name" and isinstance(option.value, ast.Constant):
                            yield str(option.value.value)


def _mentioning(word: str, root: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(root):
        folders[:] = [f for f in folders if f.isidentifier() and not Path(folder, f, "pyvenv.cfg").exists()]
        for path in (Path(folder, file) for file in files if file.endswith(".py")):
            with suppress(OSError):
                if word.encode() in path.read_bytes():
                    yield path
