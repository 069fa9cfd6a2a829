"""An application's module, with an engine of its own whose database no test may reach."""

from contextvars import ContextVar

from orchestrator import Middleware, Orchestrator, Schedule, Signal, Steps, current, graph, minutes, script, task

tenant = ContextVar("tenant", default=None)
paid = Signal("paid", int)


class Tenants(Middleware):
    def start(self, start):
        if tenant.get():
            start.context.setdefault("tenant", tenant.get())

    def attempt(self, attempt):
        tenant.set(attempt.context.get("tenant"))


engine = Orchestrator(__name__, database_url="sqlite:////nowhere/real.db", middleware=[Tenants()])
schedules, order = engine.schedules, engine.run("order")


@task
def whose() -> str | None:
    assert tenant.get() == current().context.get("tenant")
    return tenant.get()


@script
def checkout() -> Steps[tuple[int, str | None]]:
    return (yield from paid.wait()), (yield from whose())


@graph
def report(start):
    return start.then(whose())


Schedule("reports", report(), every=minutes(1))
