"""What a worker keeps between steps, and when it lets go."""

from orchestrator import Signal, Start, Steps, graph, script
from orchestrator.runtime.commit import run_cache
from orchestrator.runtime.worker import scripts
from tests.engine.steps import do
from tests.support import insides
from tests.support.by_hand import ByHand


@graph
def single(start: Start) -> None:
    start.then(do("a").named("a"))


def test_a_run_whose_outcome_never_comes_back_is_dropped_from_memory():
    first = ByHand(single())
    first.claim("a")
    transactor = first.transactor
    assert transactor.cache.get(first.run_id)

    transactor.clock.skew += run_cache.KEPT_FOR
    first.start(single())

    assert transactor.cache.get(first.run_id) is None


def test_a_script_that_has_long_been_idle_is_dropped_and_replayed_when_it_wakes(engine, monkeypatch):
    go, beginnings = Signal("go", int), []

    @script
    def waits() -> Steps[int]:
        beginnings.append(1)
        return (yield from go.wait())

    kept, dropped = engine.start(waits()), engine.start(waits())
    cache = insides.script_cache(engine)
    cache.forget_idle()
    kept.signal(go, 1)
    assert (kept.result(), len(beginnings)) == (1, 2)

    monkeypatch.setattr(scripts, "IDLE_SECONDS", -1)
    cache.forget_idle()
    dropped.signal(go, 2)
    assert (dropped.result(), len(beginnings)) == (2, 3)
