"""With pytest-django and the `workflows` fixture, in a test's transaction and with real commits."""

import pytest
from django.db import connection, transaction

from orchestrator import Orchestrator
from orchestrator.django import engine
from tests.django.project.behaviour import *  # noqa: F403
from tests.django.project.models import Note
from tests.django.project.workflows import WRITERS, one


@pytest.fixture(autouse=True)
def sandbox(db, workflows):
    yield
    assert "orchestrator_runs" not in connection.introspection.table_names()


@pytest.mark.parametrize("writer", WRITERS)
def test_the_sandbox_itself_and_a_plain_engine_see_the_tests_rows(workflows, writer):
    Note.objects.create(text="before")
    assert workflows.result(one(writer, "first")) == 2
    assert Orchestrator(one).start(one(writer, "second")).result() == 3


def test_a_test_that_captures_on_commit_callbacks_gets_only_its_own(django_capture_on_commit_callbacks):
    with django_capture_on_commit_callbacks() as callbacks, transaction.atomic():
        engine.start(one("write", "one"))
        transaction.on_commit(print)
    assert (callbacks, Note.objects.count()) == ([print], 1)


@pytest.mark.django_db(transaction=True)
def test_with_real_commits_a_run_begins_at_the_commit(workflows):
    with transaction.atomic():
        runs = [engine.start(one(writer, writer)) for writer in WRITERS]
        assert workflows.steps == []
    assert [run.result() for run in runs] == [1, 2, 3, 4, 5]
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")
            assert cursor.fetchone() == (1,)
