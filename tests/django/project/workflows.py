import asyncio
import functools
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from django.db import IntegrityError, connection, transaction

from orchestrator import Fail, Middleware, Retry, Signal, Steps, Update, current, current_script, script, seconds, task
from orchestrator.django import engine
from tests.django.project.models import Note

ONCE = Retry(attempts=1)
TWICE = Retry(attempts=2, delay=timedelta(0))
go = Signal("go", str)
echo = Update("echo", str, str)
seen = []


class Stamp(Middleware):
    def start(self, start):
        start.context["project"] = "notes"


@contextmanager
def lifespan():
    yield "opened"


@task
def resources(text: str) -> str:
    return current().resources


def plain_wrapper(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@task(retry=ONCE)
def write(text: str) -> int:
    Note.objects.create(text=text)
    return Note.objects.count()


@task(retry=ONCE, timeout=seconds(30))
def write_in_time(text: str) -> int:
    return write.fn(text)


@task(retry=ONCE)
async def write_async(text: str) -> int:
    await Note.objects.acreate(text=text)
    return await Note.objects.acount()


@task(retry=ONCE, timeout=seconds(30))
@plain_wrapper
async def write_wrapped(text: str) -> int:
    return await write_async.fn(text)


@task(retry=ONCE, transactional=True, timeout=seconds(30))
def write_atomically(text: str) -> int:
    return write.fn(text)


@task(retry=ONCE, transactional=True)
def repeat_atomically(text: str) -> str:
    return text * 2


@task(retry=TWICE, transactional=True)
def fail_once(text: str) -> int:
    count = write.fn(text)
    transaction.on_commit(lambda: seen.append(text) or 1 / 0)
    if current().attempt == 1:
        raise ValueError("not yet")
    return count


@task(retry=TWICE, transactional=True)
async def fail_once_async(text: str) -> int:
    count = await write_async.fn(text)
    await asyncio.sleep(0)
    if current().attempt == 1:
        raise ValueError("not yet")
    return count


@task(retry=ONCE, transactional=True)
def swallow_an_error(text: str) -> None:
    write.fn(text)
    with suppress(IntegrityError):
        write.fn(text)


@task(retry=ONCE, transactional=True)
def break_a_deferred_constraint(text: str) -> None:
    Note.objects.create(text=text, about_id=10**6)


@task(retry=ONCE, transactional=True)
def return_a_model(text: str) -> Any:
    return Note.objects.create(text=text)


@task(retry=ONCE, transactional=True)
def start_another(text: str) -> None:
    engine.start(one("write", text), id=text)
    if text == "bad":
        raise Fail("It must not start.")


@task(retry=ONCE, transactional=True)
def lose_the_connection_once(text: str) -> int:
    count = write.fn(text)
    if text not in seen:
        seen.append(text)
        connection.cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")
    return count


@task(retry=ONCE)
def leave_a_transaction_open(text: str) -> None:
    transaction.atomic().__enter__()
    write.fn(text)


@script
def one(name: str, text: str) -> Steps[Any]:
    return (yield from globals()[name](text))


@script
def waiting(anything: Any = None) -> Steps[str]:
    current_script().on(echo, lambda text: text)
    return (yield from go.wait())


WRITERS = ["write", "write_in_time", "write_async", "write_wrapped", "write_atomically"]
