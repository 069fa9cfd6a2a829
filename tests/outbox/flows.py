from orchestrator import Node, Start, current, graph, task


@task
def publish(exchange: str, keys: list[str], declare: str | None, mandatory: bool) -> list[str]:
    return [current().publish(exchange, key, {"key": key}, declare=declare, mandatory=mandatory) for key in keys]


@graph
def telling(
    start: Start, exchange: str, keys: list[str], declare: str | None = "topic", mandatory: bool = True
) -> Node[list[str]]:
    return start.then(publish(exchange, keys, declare, mandatory))
