import pytest

from orchestrator import (
    Invalid,
    Retry,
    Status,
    TooLarge,
    continue_as_new,
    current,
    current_script,
    graph,
    script,
    seconds,
    task,
)
from tests.messages.flows import close, withdraw


@task
def own_tags() -> dict:
    return dict(current().tags)


@task(retry=Retry(attempts=2, delay=seconds(0)))
def rate() -> None:
    current().tag(f"attempt{current().attempt}", True)
    if current().attempt == 1:
        raise ConnectionError


@graph
def parcel(start):
    return start.then(rate()).then(own_tags())


@script
async def order(rounds: int):
    me = current_script()
    me.tag("round", rounds)
    me.tag("draft", None)
    me.emit({"round": rounds})
    tags = await parcel().options(id=f"parcel-{rounds}")
    await close.wait()
    if rounds:
        await continue_as_new(order(rounds - 1))
    return tags


@script
def careless():
    me = current_script()

    def crash(amount: int) -> int:
        me.tag("crashed", True)
        me.emit("crashed")
        return amount // 0

    me.on(withdraw, crash)
    me.tag("one more", 1)
    yield close.wait()


def found(engine, query):
    return sorted(run.workflow_id for run in engine.list(query).items)


def test_tags_change_are_found_and_pass_to_children_and_later_runs(stored):
    run = stored.start(order(1), id="order", tags={"region": "eu", "draft": True})
    assert found(stored, "region = 'eu' AND round = 1") == ["order", "parcel-1"]
    assert found(stored, "tags.draft = true") == found(stored, "tags.attempt1 = true") == []
    assert found(stored, "attempt2 = true") == ["parcel-1"]
    assert run.tag({"region": "us"}, "They have moved.") == {"region": "us", "round": 1}
    assert found(stored, "region = 'eu'") == ["parcel-1"]
    run.signal(close), run.signal(close)
    assert run.result() == {"region": "us", "round": 0, "attempt2": True}
    run.tag({"round": None, "audited": 1})
    assert found(stored, "round = 0") == ["parcel-0"]
    assert found(stored, "audited > 0 AND ExecutionStatus = 'COMPLETED'") == ["order"]


def test_replay_emits_nothing_again_and_does_not_take_back_an_operator_s_tag(engine):
    engine.replay_every_yield()
    run = engine.start(order(0))
    run.tag({"round": 7}, "By hand.")
    run.signal(close)
    assert run.describe().tags == {"round": 7}
    assert [event.data for event in run.events(types="progress")] == [{"round": 0}]
    assert [event.detail for event in run.events(types="operator")] == ["tag round: By hand."]


def test_a_handler_that_crashes_leaves_no_tag_and_no_event(engine):
    run = engine.start(careless(), update=withdraw, payload=1)
    run.signal(close)
    assert (run.describe().tags, list(run.events(types="progress"))) == ({"one more": 1}, [])


def test_too_many_tags_block_a_script_until_some_are_removed(engine):
    run = engine.start(careless(), tags={f"t{number}": number for number in range(64)}, signal=close)
    assert "64 tags" in run.describe().blocked
    with pytest.raises(TooLarge):
        run.tag({"another": 1})
    with pytest.raises(Invalid, match="must be a boolean"):
        run.tag({"t0": [1]})
    run.tag({"t0": None})
    assert run.retry().wait().status is Status.COMPLETED


def test_over_http_and_from_the_command_line(engine, http, cli):
    engine.start(order(0), id="order")
    assert http.post("/tag?workflowId=order", json={"tags": {"vip": True, "round": None}}).json["tags"] == {"vip": True}
    assert http.post("/tag?workflowId=order", json={"tags": {"vip": {}}}).status_code == 400
    assert http.post("/tag?workflowId=other", json={"tags": {}}).status_code == 404
    assert cli("tag", "order", "size=3", "--remove", "vip") == (0, {"workflowId": "order", "tags": {"size": 3}})
