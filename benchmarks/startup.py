"""How long the import, `--help` and common verbs take, as a person at a shell sees it."""

import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import click

from orchestrator import Node, Orchestrator, Signal, Start, graph, task

ORCHESTRATOR = str(Path(sysconfig.get_path("scripts")) / "orchestrator")
# Each command, and text that its output must hold.
COMMANDS = {
    "python, doing nothing": ([sys.executable, "-c", "print('ok')"], "ok"),
    "import orchestrator": ([sys.executable, "-c", "import orchestrator; print('ok')"], "ok"),
    "from orchestrator import task": ([sys.executable, "-c", "from orchestrator import task; print('ok')"], "ok"),
    "--help": ([ORCHESTRATOR, "--help"], "Usage"),
    "list --help": ([ORCHESTRATOR, "list", "--help"], "Usage"),
    "list": ([ORCHESTRATOR, "list"], "RUNNING"),
    "list --query": ([ORCHESTRATOR, "list", "--query", "WorkflowType = 'waiting'"], "RUNNING"),
    "show": ([ORCHESTRATOR, "show", "shown"], "RUNNING"),
    "signal": ([ORCHESTRATOR, "signal", "shown", "nudge"], "Sent"),
    "start": ([ORCHESTRATOR, "start", "waiting", "1"], "Started"),
}


@task
def echo(number: int) -> int:
    return number


@graph
def waiting(start: Start, number: int) -> Node[int]:
    return start.then(Signal("go").wait()).then(echo(number))


def milliseconds(command: list[str], expected: str, env: dict[str, str]) -> float:
    began = time.perf_counter()
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    elapsed = time.perf_counter() - began
    if done.returncode or expected not in done.stdout:
        raise click.ClickException(f"{' '.join(command)} went wrong:\n{done.stdout}{done.stderr}")
    return elapsed * 1000


@click.command(help=__doc__)
@click.option("--repeats", type=click.IntRange(1), default=15, show_default=True, help="Timings of each command.")
@click.option("--runs", type=click.IntRange(0), default=1000, show_default=True, help="Runs in the SQLite database.")
def main(repeats: int, runs: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        url = f"sqlite:///{directory}/startup.db"
        with Orchestrator(waiting, echo, database_url=url, broker_url="memory://") as engine, engine.running():
            engine.start_many(waiting(number) for number in range(runs))
            engine.start(waiting(0), id="shown")
        env = {name: value for name, value in os.environ.items() if not name.startswith("ORCHESTRATOR_")}
        env["ORCHESTRATOR_DATABASE_URL"] = url
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        click.echo("| Command | Median, ms | Fastest, ms |\n|---|--:|--:|")
        for name, (command, expected) in COMMANDS.items():
            _warm_up, *timings = (milliseconds(command, expected, env) for _ in range(repeats + 1))
            click.echo(f"| `{name}` | {statistics.median(timings):.0f} | {min(timings):.0f} |")


if __name__ == "__main__":
    main()
