from typing import Any

from flask import Blueprint

from orchestrator import (
    CompleteLater,
    Fail,
    Limit,
    Node,
    Refused,
    Retry,
    Signal,
    Start,
    Steps,
    Update,
    current,
    current_script,
    graph,
    hours,
    script,
    task,
)
from orchestrator_web import current_user, needs, public

go = Signal("go", str)
ask = Update("ask", str, str)


@task(limit=Limit(1, key="{text}"))
def hand_out(text: str) -> str:
    current().heartbeat(text)
    raise CompleteLater


@task
def repeat(text: str) -> str:
    current().emit({"said": text})
    return text


@task(retry=Retry(attempts=2, delay=hours(1)))
def crash(text: str) -> None:
    raise ValueError(text)


@task
def refuse(text: str) -> None:
    raise Fail(text)


@graph(id="order-{text}")
def order(start: Start, text: str) -> Node[Any]:
    return start.then(go.wait())


@graph
def payroll(start: Start) -> Node[Any]:
    return start.then(go.wait())


@graph
def family(start: Start) -> None:
    start.then(order("child"))
    start.then(payroll())


@graph
def busy(start: Start, text: str) -> None:
    said = start.log(text).then(repeat(text))
    said.when(text).then(crash(text))
    said.then(hand_out(text))
    said.then(go.wait())


@graph
def failed(start: Start, text: str) -> None:
    start.then(refuse(text))


@graph
def done(start: Start, text: str) -> Node[str]:
    return start.then(repeat(text))


@script
def blocked(text: str) -> Steps[None]:
    yield from repeat(text)
    raise RuntimeError(text)


@script
def keeper(text: str) -> Steps[None]:
    def answer(question: str) -> str:
        if question == "no":
            raise Refused(text)
        return text

    current_script().publish("kept", text)
    current_script().on(ask, answer)
    yield from go.wait()


def own_routes():
    own = Blueprint("own", __name__)

    @own.get("/undeclared")
    def undeclared():
        return "ok"

    @own.get("/me")
    @needs("client")
    def me():
        return current_user().name

    @own.get("/open")
    @public
    def anyone():
        return "ok"

    return own
