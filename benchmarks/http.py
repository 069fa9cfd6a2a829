"""Starts and signals over HTTP, each answered only once it is committed: `python -m benchmarks.http`."""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from orchestrator import Node, Signal, Start, graph
from tests.support.ports import free_port
from tests.support.processes import Processes
from tests.support.services import Postgres, Redis

MODULE = "benchmarks.http"

release = Signal("release", int)

Request = tuple[str, str, Any]


@graph
def gated(start: Start) -> Node[int]:
    return start.then(release.wait())


@contextmanager
def server(mode: str) -> Iterator[int]:
    """`dev` on SQLite, or `web` with no workflow code and a worker on PostgreSQL and Redis. Gives the port."""
    port = free_port()
    with ExitStack() as stack:
        env = {}
        if mode == "cluster":
            env["ORCHESTRATOR_DATABASE_URL"] = stack.enter_context(Postgres()).new_database()
            env["ORCHESTRATOR_BROKER_URL"] = stack.enter_context(Redis()).url
        processes = stack.enter_context(Processes(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        if mode == "cluster":
            processes.orchestrator("worker", MODULE, env=env).wait_for_output("The worker is ready.")
        command = ["web"] if mode == "cluster" else ["dev", MODULE]
        processes.orchestrator(*command, "--port", port, env=env).wait_for_output("Press Ctrl-C")
        yield port


def send(port: int, requests: list[Request], clients: int) -> tuple[float, list[float], dict[str, Any]]:
    """The seconds in all, the seconds of each request, and each path's answer."""
    waiting, latencies, answers = iter(requests), [], {}

    def client(_: int) -> None:
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            for method, path, body in waiting:
                began = time.perf_counter()
                connection.request(method, path, json.dumps(body).encode())
                response = connection.getresponse()
                answer = response.read()
                latencies.append(time.perf_counter() - began)
                if response.status >= 300:
                    raise RuntimeError(f"{method} {path} gave {response.status}: {answer!r}")
                answers[path] = answer

    began = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(client, range(clients)))
    return time.perf_counter() - began, latencies, answers


def trial(port: int, name: str, runs: int, clients: int) -> Iterator[tuple[str, float, float, float]]:
    """For starts and for signals: requests per second, and p50 and p99 in milliseconds."""
    ids = [f"{name}-{number}" for number in range(runs)]
    phases: dict[str, list[Request]] = {
        "start": [("POST", "/trigger-workflow", {"workflowType": "gated", "id": id}) for id in ids],
        "signal": [("POST", f"/workflows/{id}/signals/release", number) for number, id in enumerate(ids)],
    }
    for phase, requests in phases.items():
        seconds, latencies, _ = send(port, requests, clients)
        cuts = statistics.quantiles(latencies, n=100, method="inclusive")
        yield phase, runs / seconds, cuts[49] * 1000, cuts[98] * 1000

    paths = [f"/workflows/{id}/result?wait=60" for id in ids]
    *_, answers = send(port, [("GET", path, None) for path in paths], clients)
    if [json.loads(answers[path])["result"] for path in paths] != list(range(runs)):
        raise RuntimeError("A run did not end with its signal's payload.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3000)
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--modes", nargs="+", choices=["embedded", "cluster"], default=["embedded", "cluster"])
    options = parser.parse_args()
    print("| Mode | Clients | Request | Per second | p50, ms | p99, ms |\n|---|---|---|---|---|---|")
    for mode in options.modes:
        with server(mode) as port:
            list(trial(port, "warm-up", 50, 8))
            for clients in options.clients:
                for phase, rate, p50, p99 in trial(port, f"by-{clients}", options.runs, clients):
                    print(f"| {mode} | {clients} | {phase} | {rate:,.0f} | {p50:.1f} | {p99:.1f} |", flush=True)


if __name__ == "__main__":
    main()
