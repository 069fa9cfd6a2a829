"""`@on_run` hooks."""

import sqlite3
from contextlib import closing
from types import ModuleType

import pytest

from orchestrator import (
    Conflict,
    DefinitionError,
    Fail,
    Orchestrator,
    Problem,
    Retry,
    RunEvent,
    Signal,
    Status,
    Steps,
    current,
    days,
    graph,
    hours,
    on_run,
    script,
    task,
)
from orchestrator.testing import Sandbox
from orchestrator_web import create_app
from tests.support.waiting import eventually

go = Signal("go", None)


@task
def release() -> None: ...


@task(retry=Retry(attempts=1), undo=release)
def reserve() -> None: ...


@graph
def order(start):
    start.then(reserve())


@graph
def gated(start):
    start.then(go.wait())


@graph
def parent(start):
    start.then(order())


def listen(sandbox, *changes, **options):
    heard = []
    sandbox.load(on_run(*changes, **options)(lambda event: heard.append(event)))
    return heard


def test_a_hook_is_retried_and_gets_the_run_with_its_context(workflows):
    heard = []

    @on_run(Status.FAILED)
    async def alert(event: RunEvent) -> None:
        heard.append((event, current().context))

    workflows.load(alert)
    workflows.start(order())
    workflows.fail(reserve, Fail("sold out"))
    workflows.fail(alert, on_attempt=range(1, 6))
    run = workflows.start(order(), id="o-1", tags={"vip": True, "total": 1.5}, context={"tenant": "acme"})
    workflows.advance(hours(1))
    [(event, context)] = heard
    failure, tags = Problem("Fail", "sold out", "reserve"), {"vip": True, "total": 1.5}
    assert event == RunEvent("closed", event.at, "order", "o-1", run.run_id, Status.FAILED, None, failure, [], tags)
    assert (event.at, context) == (run.describe().close_time, {"tenant": "acme"})
    [told] = workflows.list("hookFor = 'o-1'").items
    assert (told.workflow_type, told.status) == ("alert", Status.COMPLETED)


def test_a_hook_is_narrowed_by_status_workflow_and_depth(workflows):
    every = listen(workflows, "closed", name="every")
    roots = listen(workflows, "Completed", name="roots", children=False)
    named = listen(workflows, "closed", name="named", workflows=[order, "gated"])
    workflows.start(parent())
    workflows.start(gated()).terminate()
    assert sorted(event.workflow for event in every) == ["gated", "order", "parent"]
    assert [event.workflow for event in roots] == ["parent"]
    assert [event.status for event in named] == [Status.COMPLETED, Status.TERMINATED]


def test_a_blocked_run_is_told_once_however_often_it_is_checked_again(workflows):
    @script
    def buggy() -> Steps[None]:
        yield hours(1)
        raise KeyError("sku")

    heard = listen(workflows, "blocked", name="page")
    workflows.start(buggy())
    workflows.advance(hours(1.2))
    assert [(event.type, event.status, event.failure.type) for event in heard] == [("blocked", "RUNNING", "KeyError")]


def test_doubt_is_told_when_it_opens_and_not_when_it_is_settled(workflows):
    heard = listen(workflows, "in doubt", name="page")
    workflows.fail(reserve)
    run = workflows.start(order())
    run.undo().result()
    assert [(event.type, event.in_doubt) for event in heard] == [("in_doubt", ["reserve"])]


def test_hooks_never_trigger_themselves_even_through_the_runs_that_they_start(workflows):
    @on_run("closed")
    def follow_up(event):
        current().start_child(order())
        workflows.start(parent())

    workflows.load(follow_up)
    audited = listen(workflows, "closed", name="audit")
    workflows.start(order())
    workflows.advance(days(1))
    assert len(workflows.calls(follow_up)) == 1
    assert sorted(event.workflow for event in audited) == ["order", "order", "order", "parent"]


def test_erasing_a_run_takes_its_hooks_runs_once_they_have_closed(database_url):
    @on_run("closed", workflows=[order])
    def tell(event): ...

    with Sandbox(tell, database_url=database_url) as workflows:
        workflows.start(order(), id="other")
        workflows.fail(tell, on_attempt=1)
        run = workflows.start(parent())
        with pytest.raises(Conflict, match="its hook 'tell-"):
            run.erase()
        workflows.advance(hours(1))
        assert run.erase().runs == 3
        assert sorted(one.workflow_type for one in workflows.list().items) == ["order", "tell"]


@pytest.mark.parametrize(
    ("declare", "remedy"),
    [
        (lambda: on_run(lambda event: None), "needs what to wait for"),
        (lambda: on_run("cancelled"), "canceled"),
        (lambda: on_run(Status.RUNNING), "cannot wait for"),
        (lambda: on_run("closed", workflow=order), "workflows"),
        (lambda: on_run("closed")(lambda: None), "one argument"),
        (lambda: on_run("closed")(reserve), "other decorator"),
    ],
)
def test_a_mistaken_hook_is_refused_with_the_remedy(declare, remedy):
    with pytest.raises(DefinitionError, match=remedy):
        declare()


def release_of(heard, has_hook):
    module = ModuleType("alerts")
    module.gated = gated
    if has_hook:
        module.tell = on_run("closed", name="tell")(lambda event: heard.append(event.workflow_id))
    return module


def test_a_process_without_the_code_starts_a_hook_until_a_deploy_drops_it(database_url):
    heard = []
    with Orchestrator(release_of(heard, True), database_url=database_url) as worker:
        with worker.running(), pytest.raises(Conflict, match="live worker"):
            worker.delete_hook("tell")
        with Orchestrator(gated, database_url=database_url) as operator:
            operator.start(gated(), id="while no worker runs").terminate()
            assert [(one["name"], one["served"]) for one in create_app(operator).test_client().get("/hooks").json] == [
                ("tell", False)
            ]
        with worker.running():
            eventually(lambda: heard == ["while no worker runs"])
    with Orchestrator(release_of(heard, False), database_url=database_url) as worker, worker.running():
        assert worker.hooks() == []


def test_a_close_that_is_rolled_back_starts_no_hook_and_a_deleted_hook_starts_no_more(tmp_path):
    path, heard = tmp_path / "app.db", []
    with Orchestrator(release_of(heard, True), database_url=f"sqlite:///{path}") as worker, worker.running():
        pass
    with Orchestrator(gated, database_url=f"sqlite:///{path}") as engine, closing(sqlite3.connect(path)) as connection:
        run = engine.start(gated())
        run.signal(go, connection=connection)
        connection.rollback()
        assert engine.count(workflow_type="tell") == 0
        run.signal(go, connection=connection)
        connection.commit()
        assert engine.count(workflow_type="tell") == 1
        assert create_app(engine).test_client().delete("/hooks/tell").status_code == 204
        engine.start(gated()).terminate()
        assert engine.count(workflow_type="tell") == 1
