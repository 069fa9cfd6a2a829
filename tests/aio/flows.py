from orchestrator import Fail, Signal, Update, current_script, script, task, until

go = Signal("go", str)
add = Update("add", int, int)


@task
def shout(text: str) -> str:
    if not text:
        raise Fail("There is nothing to shout.")
    return text.upper()


@script
def loud(text: str):
    return (yield shout(text))


@script
def gated():
    return (yield go.wait())


@script
def counter():
    amounts = []

    def added(amount):
        amounts.append(amount)
        current_script().publish("total", sum(amounts))
        return sum(amounts)

    current_script().on(add, added)
    yield until(lambda: sum(amounts) >= 10)
    return sum(amounts)
