"""The one Celery task, whose messages tell a worker which nodes are ready."""

from collections.abc import Mapping
from typing import Any, Protocol

from celery import Celery
from kombu.serialization import prepare_accept_content, registry  # type: ignore[attr-defined]

from orchestrator.runtime.celery.adapters.worker import StepRequest
from orchestrator.runtime.celery.notices import Address, Notice

TASK = "orchestrator.work"


class Receiver(Protocol):
    """One engine's end of the task. Several engines may have joined one app."""

    def consumes(self, queue: str) -> bool: ...

    def received(self, request: Any) -> None:
        """This is called first, on the consumer's thread, with Celery's request."""

    def work(self, notice: Notice) -> None:
        """This is called in a worker slot."""


def register(app: Celery, receiver: Receiver) -> None:
    receivers = [receiver]

    def receiver_of(delivery: Mapping[str, Any] | None) -> Receiver:
        """The queue that a message came from says whose it is. The newest engine gets any other."""
        if len(receivers) == 1:
            return receivers[0]
        queue = (delivery or {}).get("routing_key") or ""
        return next((one for one in receivers if one.consumes(queue)), receivers[0])

    class Request(StepRequest):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options)
            receiver_of(self.delivery_info).received(self)

    def run(task: Any, *arguments: Any) -> None:
        receiver_of(task.request.delivery_info).work(from_arguments(*arguments))

    # Late acknowledgement keeps a busy worker from taking messages that an idle one could have.
    options = {"acks_late": True, "ignore_result": True, "trail": False, "typing": False, "shared": False}
    # If the app has the task already, Celery returns that one.
    define = app.task(name=TASK, bind=True, lazy=False, Request=Request, receivers=receivers, **options)  # type: ignore[call-overload]
    task = define(run)
    if task.receivers is not receivers:
        task.receivers.insert(0, receiver)
    # The app's defaults and its annotations for "*" have just been applied. They are meant for its own tasks.
    task.acks_late, task.rate_limit, task.time_limit, task.soft_time_limit = True, None, 0, 0


def serializer_for(app: Celery) -> str:
    """Choose JSON, unless the app's workers would refuse it."""
    accepted = prepare_accept_content(app.conf.accept_content)
    if accepted is None:
        return "json"
    names = ("json", app.conf.task_serializer, *registry.name_to_type)
    return str(next((name for name in names if registry.name_to_type.get(name) in accepted), "json"))


def to_arguments(notice: Notice) -> tuple[Any, ...]:
    return (list(notice.address), notice.nodes, notice.sent_at, notice.hops)


def from_arguments(address: list[Any], nodes: list[Any], sent_at: int, hops: int) -> Notice:
    return Notice(Address(*address), [(run_id, seq) for run_id, seq in nodes], sent_at, hops)
