"""A large value arrives as it was sent, by every route, and is stored once."""

import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import func, select

from orchestrator import Orchestrator, TooLarge
from orchestrator.model import bounds, documents, envelopes, large
from orchestrator.testing import check_history
from tests.large import flows
from tests.large.flows import SIZE, big
from tests.support import insides
from tests.support.insides import tables
from tests.support.large_payloads import faults, stored


def longest_row(engine):
    columns = (tables.runs.c.result, tables.runs.c.info, *(tables.nodes.c[name] for name in ("spec", "output", "info")))
    with insides.reading(engine) as connection:
        return max(connection.scalar(select(func.max(func.length(column)))) or 0 for column in columns)


def test_a_value_that_passes_through_steps_a_model_and_a_child_is_stored_once(engine):
    run = engine.start(flows.family(big()))
    run.describe()
    insides.script_cache(engine).forget_all()
    run.signal(flows.go)
    assert run.result() == big()
    assert stored(engine) == 1
    assert longest_row(engine) < 2000
    assert not faults(engine)
    check_history(flows.family, run)


def test_a_value_of_several_parts_comes_back_whole(engine):
    text = "".join(f'{number}é✓\\"' for number in range(330_000))
    assert engine.start(flows.relay(text)).result() == text
    assert insides.count_rows(engine, tables.payload_parts) == 2


def test_a_value_of_several_parts_passes_through_a_pooler(pooled_url):
    with Orchestrator(flows, eager=True, database_url=pooled_url) as engine:
        assert engine.start(flows.in_transaction(big(size=3_000_000))).result() == big(size=3_000_000) + "!"


def test_the_engine_can_branch_map_pick_and_limit_by_what_is_inside_a_large_value(in_memory):
    run = in_memory.start(flows.looked_into(big()))
    run.result()
    assert [run.node(name).output for name in ("all", "one", "mixed", "file")] == [
        [1000] * 100,
        1000,
        [SIZE, 1000],
        SIZE,
    ]
    assert run.node("untaken").state == "skipped"
    assert run.node("one").input == {"text": f"{3:01000}"}
    assert run.node("one", large=False).input["text"].keys() == {"$payload", "bytes"}


def test_readers_of_a_large_value_agree_on_the_defaults_that_it_gains(in_memory):
    run = in_memory.start(flows.stamped(big()))
    run.result()
    assert run.node("first").output == run.node("second").output is not None
    assert stored(in_memory) == 1


def test_updates_replies_and_published_values_may_be_large(in_memory):
    run = in_memory.start(flows.keeper(big("a")))
    assert run.update(flows.swap, big("b")) == big("a")
    insides.script_cache(in_memory).forget_all()
    assert run.update(flows.swap, big("c")) == big("b")
    assert run.query("held") == big("c")
    run.signal(flows.go)
    assert run.result() == big("c")
    assert stored(in_memory) == 3
    assert longest_row(in_memory) < 2000


def test_large_values_pass_between_threads_and_an_event_loop(database_url):
    async def relay_all(engine):
        runs = await asyncio.gather(*(engine.aio.start(flows.relay(big(letter))) for letter in "abcdef"))
        return [await run.result() for run in runs]

    with Orchestrator(flows, database_url=database_url) as engine, engine.running():
        assert asyncio.run(relay_all(engine)) == [big(letter) for letter in "abcdef"]
        assert stored(engine) == 6


@pytest.mark.parametrize("size", [20, SIZE])
def test_text_that_looks_like_a_reference_stays_text(in_memory, size):
    text = f"$o:large:{'0' * 32}.5".ljust(size, "x")
    assert in_memory.start(flows.relay(text)).result() == text


def test_the_test_kit_sees_large_values_whole(workflows):
    assert workflows.start(flows.relay(big())).result() == big()
    assert workflows.calls(flows.echo)[0].args == {"text": big()}


def test_a_payload_past_the_limit_is_refused_and_nothing_is_stored(in_memory):
    with pytest.raises(TooLarge, match="limit is 256 MiB"):
        in_memory.start(flows.relay(big(size=256 * 2**20)))
    assert (stored(in_memory), in_memory.count()) == (0, 0)


texts = st.text('[]{}"\\é$o:', max_size=30)
values = st.recursive(
    st.none() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4),
)


@given(values)
@settings(max_examples=100, derandomize=True, deadline=None)
def test_any_value_that_is_taken_apart_is_put_together_again(value):
    pieces = {}

    def keep(data):
        reference = large.Reference(f"{len(pieces):032x}", len(data))
        pieces[reference.body] = str(data, "utf-8")
        return reference

    args = documents.payload({"value": value})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(large, "LARGE_BYTES", 24)
        assert envelopes.open(large.arguments(args, keep), pieces.__getitem__) == args


@given(values, st.integers(95, 101))
@settings(max_examples=100, derandomize=True, deadline=None)
def test_depth_counts_only_the_brackets_outside_strings(value, levels):
    def depth(part):
        inner = part.values() if isinstance(part, dict) else part if isinstance(part, list) else None
        return 0 if inner is None else 1 + max(map(depth, inner), default=0)

    document = "[" * levels + json.dumps(value) + "]" * levels
    if levels + depth(value) > 100:
        with pytest.raises(TooLarge):
            bounds.check_payload(document, "value")
    else:
        assert bounds.check_payload(document, "value") == document
