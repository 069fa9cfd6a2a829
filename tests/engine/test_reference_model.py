"""Random graphs, delivered in random order and more than once, against a model of the rules."""

from random import Random

import pytest

from orchestrator import Start, all_of, any_of, graph, settled
from orchestrator.model.state import State, Status
from orchestrator.store.database import Database
from tests.engine.by_hand import ByHand
from tests.engine.steps import step

JOINS = {"all": all_of, "any": any_of, "settled": settled}


def random_graph(random):
    """Each node has a join, edges (source, outcome that takes it), and the outcome that its handler gives."""
    shape = {}
    for index in range(random.randint(1, 12)):
        sources = random.choices(list(shape), k=random.randint(0, 3)) if shape else []
        edges = [(source, random.choice([State.SUCCEEDED] * 4 + [State.FAILED])) for source in sources]
        outcome = random.choice([State.SUCCEEDED] * 4 + [State.SKIPPED, State.FAILED])
        shape[f"n{index}"] = (random.choice(list(JOINS)), edges, outcome)
    return shape


def model(shape):
    """Each node's state if nothing stops the run, the nodes that then run, and the failures that stop it."""
    states, ran = {}, set()
    for name, (join, edges, outcome) in shape.items():
        taken = [states[source] is wanted for source, wanted in edges]
        runs = not edges or (all(taken) if join == "all" else any(taken))
        states[name] = outcome if runs else State.SKIPPED
        ran |= {name} if runs else set()
    handled = {source for _, edges, _ in shape.values() for source, wanted in edges if wanted is State.FAILED}
    return states, ran, {name for name, state in states.items() if state is State.FAILED} - handled


def as_workflow(shape):
    @graph
    def flow(start: Start) -> None:
        placed = {}
        for name, (join, edges, _) in shape.items():
            branches = [placed[source] if on is State.SUCCEEDED else placed[source].failed for source, on in edges]
            placed[name] = (JOINS[join](*branches) if branches else start).then(step(name))

    return flow()


def play(seed, database):
    random = Random(seed)
    shape = random_graph(random)
    expected, should_run, fatal = model(shape)
    run = ByHand(as_workflow(shape), database)
    attempts, finished = {}, set()
    while run.run().status is Status.RUNNING:
        name = random.choice(list(shape))  # also nodes that are not ready, or are done: a stray message
        if name in attempts and random.random() < 0.6:
            assert run.finish(attempts[name], shape[name][2]) == (name not in finished), seed
            finished.add(name)
        elif attempt := run.claim(name):
            assert name not in attempts and name in should_run and not finished & fatal, seed
            join, edges, _ = shape[name]
            known = [run.nodes()[source].state is expected[source] for source, _ in edges]
            assert not edges or (any(known) if join == "any" else all(known)), seed
            attempts[name] = attempt
    assert run.run().status is (Status.FAILED if fatal else Status.COMPLETED), seed
    if not fatal:
        assert set(attempts) == should_run, seed
        assert {name: run.nodes()[name].state for name in shape} == expected, seed


@pytest.mark.parametrize("seeds", [range(150), range(150, 300)])
def test_random_graphs_agree_with_the_model(seeds):
    database = Database("sqlite://")
    for seed in seeds:
        play(seed, database)


def test_random_graphs_agree_with_the_model_on_postgresql(postgres_url):
    database = Database(postgres_url)
    for seed in range(300, 320):
        play(seed, database)
    database.close()
