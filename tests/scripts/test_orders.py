"""A script does the same things in the same order in every process, whatever order its sets have there."""

import asyncio
import json
import sys
from pathlib import Path

from orchestrator import script, seconds
from orchestrator.testing import Sandbox, check_history, export_history
from tests.scripts.steps import note, refuse
from tests.simulation.programs import Program

PROGRAMS = 60
traces = []


def a_step(random):
    step = (refuse if random.random() < 0.15 else note)(str(random.getrandbits(32)))
    return step.options(delay=seconds(random.choice((0, 0, 1, 2, 5))))


@script
async def drawn(shape: int) -> None:
    program = Program(shape, a_step, budget=14)
    traces.append(program.trace)
    await asyncio.gather(*program.parts(), return_exceptions=True)


def replay(folder):
    for file in sorted(Path(folder).glob("*.history")):
        check_history(drawn, file)
        assert traces[-1] == json.loads(file.with_suffix(".trace").read_text()), file
    print(len(traces), "replayed")


def test_random_asyncio_programs_replay_in_one_order_under_any_hash_seed(tmp_path, processes):
    seen = set()
    with Sandbox() as workflows:
        for shape in range(PROGRAMS):
            run = workflows.start(drawn(shape))
            run.result()
            export_history(run, tmp_path / f"{shape}.history")
            (tmp_path / f"{shape}.trace").write_text(json.dumps(traces[-1]))
            seen.update(word for line in traces[-1] for word in line.split())
    assert {"canceled", "task_group", "anyio_group", "wait", "as_completed", "queue", "wait_for"} <= seen
    for salt in "123":
        code = f"from tests.scripts.test_orders import replay; replay({str(tmp_path)!r})"
        output = processes.run(sys.executable, "-c", code, env={"PYTHONHASHSEED": salt}).output
        assert f"{PROGRAMS} replayed" in output
