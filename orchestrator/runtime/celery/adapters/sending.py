"""Sends a task's message without `Celery.send_task`.

These are the two steps of `send_task` that we need. Its result handle takes as long again as they do, and its routing
would let a joined app's `task_routes` move our messages.
"""

from datetime import datetime
from typing import Any

from celery import Celery
from kombu import Connection, Producer, Queue

CONFIRM_SECONDS = 5


class Sender:
    """Publishes on one channel, and declares each queue before its first message."""

    def __init__(self, app: Celery, channel: Any, serializer: str, **options: Any) -> None:
        self._amqp: Any = app.amqp
        self._producer = Producer(channel, auto_declare=False)
        self._options = {"serializer": serializer, "retry": False, "confirm_timeout": CONFIRM_SECONDS, **options}
        self._tells_flower = bool(app.conf.task_send_sent_event)
        self._bound: dict[str, Queue] = {}

    def send(
        self, task: str, id: str, arguments: tuple[Any, ...], queue: Queue, eta: datetime | None, name: str, text: str
    ) -> None:
        """Flower shows `name` in place of the task's, and `text` in place of the arguments."""
        message = self._amqp.create_task_message(
            id,
            task,
            arguments,
            eta=eta,
            shadow=name,
            argsrepr=text,
            kwargsrepr="{}",
            create_sent_event=self._tells_flower,
            ignore_result=True,
        )
        bound = self._bound.get(queue.name)
        if bound is None:  # kombu would bind a new copy of the queue for each message.
            channel: Any = self._producer.channel
            bound = self._bound[queue.name] = queue.bind(channel)
        self._amqp.send_task_message(self._producer, task, message, queue=bound, **self._options)


def import_eagerly(app: Celery) -> None:
    """The first send imports much. On a background thread, a fork could leave such an import half done."""
    app.amqp.send_task_message  # noqa: B018


def confirming_channel(connection: Connection) -> Any:
    """Return a channel on which a publish waits for RabbitMQ's answer.

    py-amqp's option would make every channel wait.
    """
    channel: Any = connection.channel()
    channel.basic_publish = channel.basic_publish_confirm
    return channel
