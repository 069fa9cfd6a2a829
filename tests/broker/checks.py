from tests.broker import flows
from tests.support.waiting import eventually


def runs_a_workflow(engine):
    """There is no reaper, so every message must really get through."""
    with engine.running(2, reaper=False):
        assert engine.start(flows.doubling(4)).result(flows.WAIT) == 8


def uses_the_bus(engine, redis):
    """A client's waiting subscribes, and a worker's commit publishes."""
    with redis.client() as client, client.pubsub() as listener:
        listener.psubscribe(f"*{engine.settings.namespace}*success")
        eventually(listener.get_message)
        runs_a_workflow(engine)
        eventually(listener.get_message)
        eventually(lambda: client.pubsub_channels(f"*{engine.settings.namespace}*success"))


def health_text(engine):
    """Every cause that health gives."""
    return " ".join(check.detail or "" for check in engine.health().checks.values())
