"""Workflows that send a marker along every route by which users' data is stored."""

import asyncio
from uuid import uuid4

from pydantic import BaseModel, Field

from orchestrator import (
    CompleteLater,
    Debounce,
    Fail,
    Limit,
    Problem,
    Rate,
    Refused,
    Retry,
    RunEvent,
    Signal,
    Start,
    Status,
    StepFailed,
    Steps,
    Update,
    all_of,
    continue_as_new,
    current,
    current_script,
    days,
    each,
    graph,
    hours,
    on_run,
    script,
    seconds,
    side_effect,
    task,
    until,
)

MARKER = "PRIVATE"
LARGE = 300_000


def secret(route: str) -> str:
    return f"{MARKER}-{route}"


class Note(BaseModel):
    text: str
    made_up: str = Field(default_factory=lambda: f"{secret('default')} {uuid4()}")


said = Signal("said", str)
go = Signal("go", type(None))
ask = Update("ask", str, str)
undone: list[str] = []


@task
def echo(text: str) -> str:
    return text


@task
def answer(text: str) -> str:
    return secret("result")


@task
def listed() -> list[str]:
    return [secret("item"), secret("item") + "2"]


@task
def noted(note: Note) -> None: ...


@task
def large(text: str) -> str:
    return secret("large") + " " * LARGE


@task(retry=Retry(2, delay=seconds(0.01)))
def busy() -> None:
    me = current()
    me.heartbeat(secret("progress"))
    me.emit(secret("event"))
    me.emit(secret("chunk"), store=False)
    if me.attempt == 1:
        raise ValueError(secret("error"))
    me.publish("nowhere", "nobody", secret("outbox"), declare="topic")
    me.start_child(brief(secret("effect")))


@task
def refuse() -> None:
    error = Fail(secret("failure"))
    error.add_note(secret("traceback"))
    raise error


@task
def handle(problem: Problem) -> str:
    return problem.message


@task
def undo(text: str) -> None:
    undone.append(text)


@task(limit=Limit(1, key="{who}"), rate=Rate(1000, per=seconds(1), key="{pace}"))
def limited(who: str, pace: str) -> str:
    return who


@graph
def brief(start: Start, text: str):
    return start.then(echo(text))


@graph(debounce=Debounce(hours(1), key="{who}"))
def debounced(start: Start, who: str):
    return start.then(echo(who))


@graph(limit=Limit(1, key="{who}"))
def one_at_a_time(start: Start, who: str):
    return start.then(go.wait())


@graph
def every_step(start: Start, text: str):
    first = start.then(answer(secret("argument")).undo(undo(secret("undo"))))
    first.when(secret("when")).then(echo("never"))
    items = first.when(secret("result")).then(listed())
    mapped = items.then(each(items.out, echo))
    failed = mapped.then(busy()).then(refuse()).failed
    handled = failed.then(handle(failed.out))
    big = handled.then(limited(secret("limit"), secret("rate"))).then(large(text))
    child = big.then(echo(big.out)).then(brief(secret("child")))
    return child.then(said.wait())


@script
def every_yield(text: str, again: bool = True) -> Steps[str]:
    me, asked = current_script(), []

    def reply(question: str) -> str:
        if question == "refuse":
            raise Refused(secret("refusal"))
        if question == "crash":
            raise ValueError(secret("crash"))
        asked.append(question)
        return secret("reply")

    if again:
        me.publish("shown", secret("published"))
        me.emit(secret("emitted"))
        me.on(ask, reply)
        yield from side_effect(lambda: secret("closure"))
        try:
            yield from refuse()
        except StepFailed:
            yield from until(lambda: bool(asked))
        yield from continue_as_new(every_yield(secret("next"), False))
    return secret("returned")


@script
async def awaited(text: str) -> list[str]:
    return await asyncio.gather(echo(text), answer(text))


@graph
def with_defaults(start: Start, note: dict):
    first = start.then(as_given(note))
    return first.then(noted(first.out))  # type: ignore[arg-type]


@task
def as_given(note: dict) -> dict:
    return note


@graph
def doomed(start: Start):
    return start.then(refuse())


@graph
def parent_of_doomed(start: Start):
    return start.then(doomed())


@on_run(Status.FAILED, Status.CANCELED, workflows=["doomed", "saga"])
def told(event: RunEvent) -> str:
    return event.failure.message if event.failure else ""


@graph
def saga(start: Start, text: str):
    return start.then(echo(text).undo(undo)).then(go.wait(timeout=days(1)))


@graph
def after_a_timer(start: Start, text: str):
    """Each step after the timer needs a look inside a payload."""
    first = start.then(echo(text))
    items = first.then(listed())
    waited = items.then(hours(1))
    steps = limited(first.out, "pace"), brief(first.out), each(items.out, echo)
    return all_of(*map(waited.then, steps))


@task
def handed_out() -> str:
    current().emit(current().token)
    raise CompleteLater


@graph
def asking(start: Start, to: str):
    return start.then(ask.send(to, secret("question")))


@graph
def after_a_signal(start: Start, text: str):
    first = start.then(echo(text))
    return first.then(go.wait()).then(echo(first.out))
