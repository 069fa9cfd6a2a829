from random import Random
from uuid import UUID

import pytest

from orchestrator import Retry, Status, Steps, current_script, script, seconds
from orchestrator.coordinator import runs
from orchestrator.testing import check_history, export_history
from tests.scripts.steps import deploy, go, note, texts


def release(draws=0):
    @script(name="flow")
    def flow() -> Steps[None]:
        me = current_script()
        for _ in range(3):
            jitter = sum(me.random.random() for _ in range(draws))
            yield note("a").options(retry=Retry(delay=seconds(1 + jitter)))
            yield note(f"{me.uuid()} {me.uuid().hex}")
        yield go.wait()

    return flow


@pytest.fixture
def format_1(monkeypatch):
    """Starts a run that is stored as the first release stored it."""

    def start(workflows, call):
        with monkeypatch.context() as patch:
            patch.setattr(runs, "FORMAT", 1)
            return workflows.start(call)

    return start


@pytest.mark.parametrize("draws", [1, 2, 7])
@pytest.mark.parametrize("old", [False, True])
def test_uuids_stay_when_a_steps_options_draw_more_numbers(workflows, format_1, tmp_path, old, draws):
    run = format_1(workflows, release()()) if old else workflows.start(release()())
    export_history(run, tmp_path / "run.json")
    check_history(release(draws), tmp_path / "run.json")
    deploy(workflows, release(draws))
    run.signal(go)
    assert run.status is Status.COMPLETED


def test_numbers_stay_when_the_code_takes_more_uuids(workflows):
    def taking(uuids):
        @script(name="flow")
        def flow() -> Steps[None]:
            for _ in range(uuids):
                current_script().uuid()
            yield note(str(current_script().random.random()))
            yield go.wait()

        return flow

    check_history(taking(2), workflows.start(taking(0)()))


@pytest.mark.parametrize("node", ["note", "note-2", "go"])
def test_a_run_of_the_first_format_keeps_its_one_stream_also_through_a_reset(workflows, format_1, node):
    def draw(numbers, uuid):
        return f"{numbers.random()} {UUID(int=numbers.getrandbits(128), version=4)} {uuid().int % 9} {uuid()}"

    @script
    def flow() -> Steps[None]:
        for _ in range(2):
            yield note(draw(current_script().random, current_script().uuid))
        yield go.wait()

    run = format_1(workflows, flow())
    stream = Random(run.run_id)
    expected = [draw(stream, lambda: UUID(int=stream.getrandbits(128), version=4)) for _ in range(2)]
    run.reset(node)
    run.signal(go)
    assert run.status is Status.COMPLETED
    assert set(texts(workflows)) == set(expected)
