import pytest
from celery import Task, shared_task

from orchestrator import Node, Retry, RunFailed, Start, graph, task
from tests.adoption.running import run


def test_a_task_keeps_its_name_types_and_ordinary_use(workflows, app):
    @app.task(name="shop.add", shared=False)
    def add(a: int, b: int = 10) -> int:
        return a + b

    step = task(add)

    @graph
    def flow(start: Start) -> Node[int]:
        first = start.then(step(1))
        return first.then(step(first.out, b=100))

    assert workflows.result(flow()) == 111
    assert workflows.steps == ["shop.add", "shop.add"]
    workflows.stub(step, lambda a, b: a * b)
    assert workflows.result(flow()) == 1000
    assert (add(1, 2), add.apply((1, 2)).get()) == (3, 3)


def test_a_shared_task_with_any_arguments(workflows):
    @shared_task(bind=True)
    def echo(self, first, *args, flag=False, **kwargs):
        return [self.name, first, list(args), flag, kwargs]

    step = task(echo, name="echo", queue="slow")
    assert run(workflows, lambda: step(1, 2, 3, flag=True, x=4)) == [echo.name, 1, [2, 3], True, {"x": 4}]


def test_a_base_class_still_wraps_the_call(workflows, app):
    class InContext(Task):
        def __call__(self, *args, **kwargs):
            return f"<{super().__call__(*args, **kwargs)}>"

    @app.task(base=InContext, shared=False)
    def greet(name):
        return name

    step = task(greet)
    assert run(workflows, lambda: step("Ada")) == "<Ada>"


def test_self_retry_makes_the_engine_try_again_under_the_same_request_id(workflows, app):
    requests = []

    @app.task(bind=True, max_retries=5, shared=False)
    def flaky(self):
        requests.append((self.request.id, self.request.retries))
        if self.request.retries < 5:
            raise self.retry(exc=ConnectionError("down"))
        return "through"

    step = task(flaky)
    assert run(workflows, step) == "through"
    key = workflows.calls(step)[0].claim.key
    assert requests == [(key, retries) for retries in range(6)]
    assert flaky.request.id is None


@pytest.mark.parametrize(("options", "attempts"), [({}, 2), ({"retry": Retry(attempts=4)}, 4)])
def test_autoretry_ends_with_the_tasks_own_error(workflows, app, options, attempts):
    @app.task(autoretry_for=(ConnectionError,), max_retries=1, shared=False)
    def broken():
        raise ConnectionError("down")

    step = task(broken, **options)
    with pytest.raises(RunFailed, match=r"ConnectionError.*down"):
        run(workflows, step)
    assert len(workflows.calls(step)) == attempts
