"""For `manage.py test`. Each class uses one id in two tests, which would clash if runs outlived a test."""

from django.test import TestCase, TransactionTestCase

from orchestrator import days
from orchestrator.django import engine
from orchestrator.testing import Sandbox
from tests.django.project.models import Note
from tests.django.project.workflows import WRITERS, one, waiting, write


class Starts:
    def test_a_run_needs_no_worker_and_sees_the_tests_rows(self):
        engine.start(waiting(), id="same")
        Note.objects.create(text="before")
        self.assertEqual([engine.start(one(name, name)).result() for name in WRITERS], [2, 3, 4, 5, 6])

    async def test_async_code_can_start_runs(self):
        await engine.aio.start(waiting(), id="same")
        await Note.objects.acreate(text="before")
        for count, name in enumerate(WRITERS, 2):
            self.assertEqual(await (await engine.aio.start(one(name, name))).result(), count)


class InATransaction(Starts, TestCase):
    def test_a_sandbox_of_its_own_has_stubs_and_time(self):
        workflows = self.enterContext(Sandbox())
        workflows.stub(write, returns=7)
        run = engine.start(one("write", "later"), delay=days(1))
        workflows.advance(days(1))
        self.assertEqual((run.result(), workflows.steps), (7, ["write"]))


class WithRealCommits(Starts, TransactionTestCase):
    pass
