"""Compares what a script yields in replay with what its history recorded."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import zip_longest

from orchestrator.authoring.codec import equal
from orchestrator.authoring.definitions import Declared
from orchestrator.model import documents
from orchestrator.model.errors import Invalid, OrchestratorError
from orchestrator.model.spec import Kind, Spec

SHOWN = 200
REMEDY = "Put the old code back, guard the change with version(), or reset the run."


class Mismatch(OrchestratorError):
    """The script's code no longer does what its history recorded."""


def difference(made: list[Spec], recorded: list[Spec], declared: Iterable[Declared]) -> tuple[str, str] | None:
    """The first steps that differ, as the history and the code have them."""
    for new, old in zip_longest(made, recorded):
        if new is None or old is None:
            return show(old), show(new)
        if _identity(new) != _identity(old):
            return show(old), show(new)
        if not _same_arguments(new, old, declared):
            alike = next(
                (i for i, (a, b) in enumerate(zip_longest(*map(documents.plain, (new.args, old.args)))) if a != b), 0
            )
            skipped = max(alike - SHOWN // 2, 0)
            return show(old, skipped), show(new, skipped)
    return None


def _identity(spec: Spec) -> tuple[object, ...]:
    """Options, durations and undos are left out: a change to them is for steps that are yet to be made."""
    return spec.kind, spec.action, spec.detached, spec.indegree, spec.items, spec.kind is Kind.CLOSURE and spec.name


def _same_arguments(new: Spec, old: Spec, declared: Iterable[Declared]) -> bool:
    if documents.same(new.args, old.args):
        return True
    # A set is stored in an order that differs from process to process.
    with suppress(Invalid):
        return any(
            d.name == new.action and equal(d.parameters.load(new.args), d.parameters.load(old.args)) for d in declared
        )
    return False


def show(spec: Spec | None, skipped: int = 0) -> str:
    if spec is None:
        return "no more steps"
    if spec.kind is Kind.JOIN or spec.kind is Kind.MAP:
        return f"{spec.name} of {spec.indegree or spec.items}"
    name = spec.name if spec.kind in (Kind.CLOSURE, Kind.TIMER) else spec.action
    args = "" if spec.args == "{}" else documents.plain(spec.args)
    excerpt = "..." * bool(skipped) + args[skipped : skipped + SHOWN] + "..." * (len(args) > skipped + SHOWN)
    return f"{'detached ' * spec.detached}{spec.kind} {name}({excerpt})"
