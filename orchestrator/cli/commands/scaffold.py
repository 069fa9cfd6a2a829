"""`orchestrator init`, `new` and `delete`."""

import shlex
from collections.abc import Mapping
from pathlib import Path

import click

from orchestrator.cli.engines import open_engine
from orchestrator.cli.options import yes_option
from orchestrator.cli.output import say
from orchestrator.cli.scaffold.files import DEFAULT_PACKAGE, Generated, write_new
from orchestrator.model.errors import Conflict, Invalid, NotFound, OrchestratorError, nearest

kind_argument = click.argument("kind", type=click.Choice(["workflow", "task"], case_sensitive=False))
name_argument = click.argument("name")
module_argument = click.argument("module", default=DEFAULT_PACKAGE)


@click.command()
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def init(directory: Path) -> None:
    """Write a small project into DIR: a workflow, its test, and a program that runs it."""
    hello = Generated.named("workflow", "hello", root=directory)
    files = {**hello.files("script"), directory / "main.py": hello.render("main")}
    for name, template in {"README.md": "readme", ".gitignore": "gitignore"}.items():
        if not (directory / name).exists():
            files[directory / name] = hello.render(template)
    if not any((directory / name).exists() for name in ("pytest.ini", "pyproject.toml", "setup.cfg", "tox.ini")):
        files[directory / "pytest.ini"] = hello.render("pytest")
    steps = ["python main.py", "python -m pytest", f"orchestrator dev {DEFAULT_PACKAGE}"]
    _write(files, f"cd {shlex.quote(str(directory))}", *steps)


@click.command()
@kind_argument
@name_argument
@module_argument
@click.option("--graph", is_flag=True, help="Write the workflow as a graph. Default: as a script.")
def new(kind: str, name: str, module: str, graph: bool) -> None:
    """Write a workflow or a task into the package MODULE (default: workflows), and its test into tests/."""
    if graph and kind == "task":
        raise Invalid("--graph is for a workflow.", "graph")
    made = Generated.named(kind, name, module)
    steps = [f"python -m pytest {made.test}"]
    if kind == "task":
        _write(made.files("task"), *steps)
    else:
        steps += [f"orchestrator dev {made.module}", f"orchestrator start {made.name} Ada --wait"]
        _write(made.files("graph" if graph else "script"), *steps)


def _write(files: Mapping[Path, str], *next_steps: str) -> None:
    write_new(files)
    for path in files:
        say(f"Wrote {path}")
    say("Next:")
    for step in next_steps:
        say(f"  {step}")


@click.command()
@kind_argument
@name_argument
@module_argument
@yes_option
def delete(kind: str, name: str, module: str, yes: bool) -> None:
    """Remove the file and the test that `new` wrote, unless an open run needs them."""
    from orchestrator.cli.scaffold.usage import open_run_that_needs

    made = Generated.named(kind, name, module)
    paths = [path for path in (made.source, made.test) if path.is_file()]
    if not paths:
        known = [path.stem for path in made.source.parent.glob(f"*_{kind}.py")]
        raise NotFound(f"There is no {made.source}.{nearest(made.name, known)}")
    engine = open_engine()

    def refuse_if_needed() -> None:
        if run := open_run_that_needs(engine, made.source, made.root):
            raise Conflict(
                f"Nothing was deleted, because the open run {run!r} needs {made.source}. "
                "Let such runs finish, or cancel them."
            )

    refuse_if_needed()
    if not yes:
        click.confirm(f"Delete {' and '.join(map(str, paths))}?", abort=True)
        refuse_if_needed()  # A run may have started while the question waited.
    for path in paths:
        try:
            path.unlink()
        except OSError as error:
            raise OrchestratorError(f"{path} could not be deleted: {error.strerror}.") from None
        say(f"Deleted {path}")
