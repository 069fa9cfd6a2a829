"""Every verb has an awaitable form."""

import ast
import inspect
from collections import defaultdict

import pytest

from orchestrator.client.aio.engine import AsyncOrchestrator
from orchestrator.client.aio.handle import AsyncRunHandle
from orchestrator.client.aio.parts import AsyncOutbox, AsyncRetention, AsyncSchedules, AsyncTokens
from orchestrator.client.engine import Orchestrator
from orchestrator.client.handle import RunHandle
from orchestrator.client.outbox import Outbox
from orchestrator.client.retention import Retention
from orchestrator.client.schedules import Schedules
from orchestrator.client.tokens import Tokens
from orchestrator.process_hooks import ProcessAware

# These are for other parts of the library, or they configure the engine and do no I/O.
NOT_VERBS = {
    *dir(ProcessAware),
    *["check_readable", "is_in_transaction", "lifespan"],
    *["aio", "catalog", "celery", "command_by_name", "commit", "load", "reader", "runtime", "submit"],
}


@pytest.mark.parametrize(
    ("blocking", "awaitable"),
    [
        (Orchestrator, AsyncOrchestrator),
        (RunHandle, AsyncRunHandle),
        (Schedules, AsyncSchedules),
        (Retention, AsyncRetention),
        (Outbox, AsyncOutbox),
        (Tokens, AsyncTokens),
    ],
)
def test_each_public_verb_has_an_awaitable_form_with_the_same_parameters(blocking, awaitable):
    verbs = {name for name in dir(blocking) if not name.startswith("_")} - NOT_VERBS
    missing = verbs - set(dir(awaitable))
    assert not missing, f"Add a line to {awaitable.__module__} for each of {sorted(missing)}."
    for name in verbs:
        if inspect.isfunction(verb := getattr(blocking, name)):
            assert inspect.signature(getattr(awaitable, name)).parameters == inspect.signature(verb).parameters, name


def parameters_in_source(*classes):
    found = defaultdict(list)
    for kind in classes:
        for node in ast.walk(ast.parse(inspect.getsource(kind))):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and not node.name.startswith("_"):
                found[node.name].append([ast.unparse(one) for one in (*node.args.args, *node.args.kwonlyargs)])
    return {name: forms[:-1] or forms for name, forms in found.items()}  # Overloads hide their implementation.


def test_the_signatures_written_for_type_checkers_are_those_of_the_verbs():
    verbs, stubs = parameters_in_source(*RunHandle.__mro__[:-2]), parameters_in_source(AsyncRunHandle)
    shared = verbs.keys() & stubs.keys()
    assert {"signal", "result"} < shared
    assert {name: stubs[name] for name in shared} == {name: verbs[name] for name in shared}
