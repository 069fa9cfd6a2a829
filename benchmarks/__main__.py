"""The command line."""

import importlib.util
import json
import os
import platform
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
import psutil
from rich.console import Console

from benchmarks.clients import IN_FLIGHT
from benchmarks.report import Figure, Figures, table
from benchmarks.systems import POOLED, SYSTEMS, System
from benchmarks.trial import TrialFailed, run_trial
from benchmarks.workloads import WORKLOADS, Workload
from tests.support.services import MissingProgram


def several_of(flag: str, destination: str, known: Mapping[str, object]) -> Callable[..., Any]:
    def parse(context: click.Context, option: click.Parameter, text: str) -> list[object]:
        names = dict.fromkeys(name.strip() for name in text.split(","))
        return [known[click.Choice(known).convert(name, option, context)] for name in names]

    everything = ",".join(known)
    return click.option(flag, destination, default=everything, callback=parse, metavar="NAME,...", help=everything)


def in_existing_folder(_context: click.Context, _option: click.Parameter, path: Path | None) -> Path | None:
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"the folder {path.parent} does not exist")
    return path


OUTPUT: dict[str, Any] = {"type": click.Path(dir_okay=False, path_type=Path), "callback": in_existing_folder}


@click.command()
@several_of("--only", "systems", {name: system for name, system in SYSTEMS.items() if name != POOLED})
@click.option("--pooler", is_flag=True, help="Also run the orchestrator through PgBouncer in transaction mode.")
@several_of("--work", "workloads", WORKLOADS)
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
@click.option("--seconds", type=click.FloatRange(0.1, 60), default=3, show_default=True, help="For each workload.")
@click.option("--json", "json_path", help="Write the figures here.", **OUTPUT)
@click.option("--chart", "chart_path", help="Write an SVG chart here.", **OUTPUT)
def main(
    systems: list[System],
    pooler: bool,
    workloads: list[Workload],
    rounds: int,
    seconds: float,
    json_path: Path | None,
    chart_path: Path | None,
) -> None:
    """Run each system in turn on fresh services, check every result, and print the medians."""
    if chart_path and not importlib.util.find_spec("matplotlib"):
        raise click.UsageError("--chart needs matplotlib: run `make bench-peers`")

    if pooler:
        systems = [*systems, SYSTEMS[POOLED]]
    results, failed = measure(systems, workloads, rounds, seconds)
    if not results:
        raise click.ClickException("Nothing was measured.")

    memory = psutil.virtual_memory().total / 2**30
    machine = f"{os.cpu_count()} cores, {memory:.0f} GiB, {platform.machine()}, Python {platform.python_version()}"
    measured = [system for system in systems if any(system.name in figures for figures in results.values())]
    setups = {system.title: system.describe() for system in measured}

    for name, figures in results.items():
        Console().print(table(WORKLOADS[name], figures))
    click.echo(f"Rounds: {rounds} of {seconds:g} s. Rates are with {IN_FLIGHT} runs in flight, unless said. {machine}.")
    for title, setup in setups.items():
        click.echo(f"{title}: {setup}")

    if json_path:
        method = {"machine": machine, "rounds": rounds, "seconds": seconds, "in_flight": IN_FLIGHT}
        document = {**method, "systems": setups, "results": results}
        json_path.write_text(json.dumps(document, indent=2, default=asdict) + "\n")
    if chart_path:
        from benchmarks.chart import draw

        draw(results, chart_path)
    if failed:
        raise click.ClickException(f"Failed: {', '.join(failed)}. The errors are above.")


def measure(
    systems: list[System], workloads: list[Workload], rounds: int, seconds: float
) -> tuple[dict[str, Figures], list[str]]:
    """The figures by workload, and the systems that failed.

    Systems take turns within a round, so that a slow spell of the machine does not fall on only one.
    """
    samples: dict[str, dict[str, list[list[float]]]] = {each.name: defaultdict(list) for each in workloads}
    remaining, failed = list(systems), []
    for number in range(1, rounds + 1):
        for system in list(remaining):
            click.echo(f"Round {number} of {rounds}: {system.title}", err=True)
            try:
                system.check_installed()
                for name, values in run_trial(system, workloads, seconds).items():
                    samples[name][system.name].append(values)
            except MissingProgram as remedy:
                click.echo(f"{system.title} is left out. {remedy}")
                remaining.remove(system)
            except TrialFailed as failure:
                click.echo(failure, err=True)
                remaining.remove(system)
                failed.append(system.title)

    results = {
        name: {
            system.name: Figure.of(WORKLOADS[name], taken[system.name]) for system in remaining if system.name in taken
        }
        for name, taken in samples.items()
    }
    return {name: figures for name, figures in results.items() if figures}, failed


if __name__ == "__main__":
    main()
