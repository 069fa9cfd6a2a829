from importlib import import_module

from django.conf import settings

from tests.django.project.models import Note

task = import_module(settings.TASKS_PACKAGE).task


class Jammed(Exception):
    pass


@task
def add(a, b=0):
    Note.objects.create(text=f"sum {a + b}")
    return {"sum": a + b}


@task(queue_name="mail", priority=5)
async def count_notes():
    return await Note.objects.acount()


@task
def repeat(text):
    return text * 2


@task(takes_context=True)
def jam_once(context):
    if context.attempt == 1:
        raise Jammed("The printer is jammed.")
    return context.task_result.id
