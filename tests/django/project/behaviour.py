"""What holds both with a real worker and in a sandbox. `live.py` and `sandboxed.py` each import these tests."""

from contextlib import suppress
from datetime import timedelta
from importlib import import_module
from io import StringIO

import pytest
from django.conf import settings
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.test import Client
from django.utils import timezone
from django.utils.functional import SimpleLazyObject

from orchestrator import AlreadyStarted, DefinitionError, Invalid, NotFound, RunFailed, Status, seconds, task
from orchestrator.django import engine
from tests.django.project import tasks
from tests.django.project.models import Note, texts
from tests.django.project.workflows import WRITERS, echo, go, one, waiting

SOON = seconds(20)


def result(name, text):
    return engine.start(one(name, text)).result(SOON)


def exists(workflow_id):
    with suppress(NotFound):
        return bool(engine.run(workflow_id).status)
    return False


def finished(enqueued):
    engine.run(enqueued.id).wait(SOON)
    enqueued.refresh()
    return enqueued


@pytest.mark.parametrize("writer", WRITERS)
def test_each_kind_of_task_sees_the_callers_rows_and_the_caller_sees_its(writer):
    Note.objects.create(text="before")
    assert result(writer, "during") == 2
    assert texts() == ["before", "during"]


def test_a_start_commits_with_its_block_and_has_passed_the_projects_middleware():
    with transaction.atomic():
        run = engine.start(one("write", "second"))
        Note.objects.create(text="first")
    assert run.result(SOON) == 2
    assert run.describe().context == {"project": "notes"}


def test_every_way_to_start_rolls_back_with_its_block():
    with suppress(KeyError), transaction.atomic():
        runs = [
            engine.start(one("write", "a")),
            engine.start(one("write", "b"), connection=connection),
            engine.start_by_name("one", {"name": "write", "text": "c"}),
            *engine.start_many([one("write", "d"), one("write", "e")]),
            engine.start(waiting(), signal=go, payload="now"),
        ]
        raise KeyError
    assert not any(exists(run.workflow_id) for run in runs)


def test_a_savepoint_takes_back_only_its_own_starts_and_signals():
    with transaction.atomic():
        kept = engine.start(waiting(), id="outer")
        with suppress(KeyError), transaction.atomic():
            engine.start(waiting(), id="inner")
            kept.signal(go, "taken back")
            raise KeyError
        with transaction.atomic():
            engine.run("outer").signal("go", "kept")
    assert (kept.result(SOON), exists("inner")) == ("kept", False)


def test_a_cancel_commits_or_rolls_back_with_its_block():
    run = engine.start(waiting())
    with suppress(KeyError), transaction.atomic():
        assert run.tag({"taken": "back"}) and run.cancel()
        raise KeyError
    assert run.update(echo, "still here", SOON) == "still here"
    assert run.describe().tags == {}
    with transaction.atomic():
        run.cancel()
    assert run.wait(SOON).status is Status.CANCELED


def test_a_refused_start_leaves_the_block_usable():
    with transaction.atomic():
        run = engine.start(waiting(), id="taken")
        with pytest.raises(AlreadyStarted):
            engine.start(waiting(), id="taken")
        Note.objects.create(text="after")
        run.signal(go, "done")
    assert (run.result(SOON), texts()) == ("done", ["after"])


def test_a_wait_that_the_block_would_never_let_end_is_refused_with_the_remedy():
    with transaction.atomic():
        run = engine.start(waiting())
        for wait in (run.result, lambda: run.update(echo, "hello")):
            with pytest.raises(Invalid, match="on_commit"):
                wait()
        with pytest.raises(NotFound, match="not committed yet"):
            run.describe()
        run.terminate()


def test_a_closed_runs_result_can_be_read_inside_a_block():
    run = engine.start(one("write", "done"))
    run.wait(SOON)
    with transaction.atomic():
        assert run.result() == 1


def test_large_payloads_pass_through_a_block_a_transactional_task_and_a_django_task():
    text = "large " * 400_000
    with transaction.atomic():
        run, enqueued = engine.start(one("repeat_atomically", text)), tasks.repeat.enqueue(text)
    assert run.result(SOON) == finished(enqueued).return_value == text * 2
    assert tasks.repeat.get_result(enqueued.id).args == [text]


def test_a_view_that_raises_under_atomic_requests_leaves_no_run():
    client = Client(raise_request_exception=False)
    assert [client.get(f"/note/{text}").status_code for text in ("bad", "good")] == [500, 200]
    engine.run("good").result(SOON)
    assert (exists("bad"), texts()) == (False, ["after good", "good"])


@pytest.mark.parametrize("name", ["fail_once", "fail_once_async"])
def test_a_transactional_tasks_writes_happen_once(name):
    assert (result(name, name), texts()) == (1, [name])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("swallow_an_error", "An error occurred in the current transaction"),
        ("break_a_deferred_constraint", "(?i)foreign key"),
        ("return_a_model", "Pass its primary key"),
    ],
)
def test_a_transactional_task_that_cannot_commit_fails_and_writes_nothing(name, message):
    with pytest.raises(RunFailed, match=message):
        result(name, "lost")
    assert texts() == []


def test_a_start_inside_a_transactional_task_commits_with_its_outcome():
    with pytest.raises(RunFailed):
        result("start_another", "bad")
    result("start_another", "other")
    assert (exists("bad"), engine.run("other").result(SOON)) == (False, 1)


def test_a_model_instance_is_refused_with_the_remedy():
    note = Note.objects.create(text="row")

    @task
    def annotated(note: Note) -> None: ...

    for call in (
        lambda: waiting(note),
        lambda: waiting({"rows": [note]}),
        lambda: waiting(SimpleLazyObject(lambda: note)),
        lambda: one("write", note),
        lambda: engine.run("any").signal(go, note),
        lambda: annotated(note),
    ):
        with pytest.raises((Invalid, DefinitionError), match=r"Note\.objects\.get\(pk="):
            call()
    with pytest.raises(Invalid, match="values_list"):
        waiting(Note.objects.all())
    with pytest.raises(TypeError, match="primary key"):
        tasks.add.enqueue(note)


def test_the_management_command_works_on_the_projects_engine():
    out = StringIO()
    call_command("orchestrator", "start", "one", '{"name": "write", "text": "typed"}', "--id", "typed", stdout=out)
    call_command("orchestrator", "result", "typed", stdout=out)
    assert (out.getvalue().split()[-1], texts()) == ("1", ["typed"])
    with pytest.raises(CommandError):
        call_command("orchestrator", "show", "missing", stderr=out)


def test_a_django_task_runs_and_its_result_can_be_read_by_id():
    done = finished(tasks.add.enqueue(1, b=2))
    again = tasks.add.get_result(done.id)
    assert (again.status, again.return_value, again.args, again.kwargs) == ("SUCCESSFUL", {"sum": 3}, [1], {"b": 2})
    assert again.attempts == 1 and again.finished_at >= again.started_at
    counted = finished(tasks.count_notes.enqueue())
    assert (counted.return_value, engine.run(counted.id).describe().task_queue) == (1, "mail")


def test_a_django_task_fails_with_its_own_exception_unless_its_backend_retries():
    failed = finished(tasks.jam_once.enqueue())
    assert (failed.status, [error.exception_class for error in failed.errors]) == ("FAILED", [tasks.Jammed])
    retried = finished(tasks.jam_once.using(backend="patient").enqueue())
    assert (retried.return_value, retried.attempts, len(retried.errors)) == (retried.id, 2, 1)


def test_a_start_by_name_can_run_only_a_task_of_the_project():
    enqueued = {"backend": "default", "queue_name": "default", "priority": 0, "run_after": None, "at": 0}
    for function, why in [("this.s", "outside the installed apps"), ("os.getcwd", "is not a task")]:
        given = {"function": function, "args": [], "kwargs": {}, "enqueued": enqueued}
        with pytest.raises(RunFailed, match=why):
            engine.start_by_name("django.task", given).result(SOON)


def test_a_django_task_waits_for_its_time_and_rolls_back_with_its_block():
    later = tasks.add.using(run_after=timezone.now() + timedelta(hours=1)).enqueue(1)
    with suppress(KeyError), transaction.atomic():
        dropped = tasks.add.enqueue(2)
        raise KeyError
    later.refresh()
    assert (later.status, later.attempts, texts()) == ("READY", 0, [])
    with pytest.raises(import_module(f"{settings.TASKS_PACKAGE}.exceptions").TaskResultDoesNotExist):
        dropped.refresh()
