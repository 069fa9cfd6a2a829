from orchestrator import Fail, Node, Retry, Signal, Skip, Start, current, graph, seconds, task

go = Signal("go")


@task(retry=Retry(delay=seconds(0)))
def work(secret: str) -> str:
    if secret.startswith("flaky") and current().attempt < 3:
        raise RuntimeError(secret)
    if secret == "fail":
        raise Fail(secret)
    if secret == "skip":
        raise Skip
    return secret


@task
async def nested() -> None:
    from opentelemetry import trace

    with trace.get_tracer("user").start_as_current_span("own span"):
        pass


@graph
def single(start: Start, secret: str) -> None:
    start.then(work(secret)).then(work("after"))


@graph
def parent(start: Start, secret: str) -> Node[None]:
    return start.then(single(secret)).then(nested())


@graph
def sleepy(start: Start) -> None:
    start.then(seconds(45)).then(go.wait())


@graph
def stuck(start: Start) -> None:
    start.then(work("fine").undo(work("fail"))).then(work("fail"))
