"""Tasks that are started on their own, and that hand their work out."""

from pydantic import BaseModel

from orchestrator import CompleteLater, Limit, Node, Retry, Start, current, graph, hours, minutes, seconds, task

tokens, noted = [], []


class Video(BaseModel):
    url: str
    seconds: int = 1


@task
def note_failure(a: int) -> None:
    noted.append(("failed", a))


@task(retry=Retry(attempts=1), on_failure=note_failure)
def divide(a: int, b: int = 2) -> float:
    return a / b


@task
def delete(result: Video) -> None:
    noted.append(("deleted", result.url))


@task(timeout=hours(1), heartbeat=minutes(10), retry=Retry(attempts=2, delay=seconds(0)), limit=Limit(1), undo=delete)
def render(name: str) -> Video:
    tokens.append(current().token)
    noted.append(("rendering", current().attempt, current().last_progress))
    raise CompleteLater


@task
def length(video: Video) -> int:
    return video.seconds


@graph
def publishing(start: Start, name: str) -> Node[int]:
    rendered = start.then(render(name))
    return rendered.then(length(rendered.out))
