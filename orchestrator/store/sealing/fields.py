"""Which of the model's strings are users' data. Every string is, unless its field is listed here as clear.

So a new field is sealed without anybody having to remember that. List it here only if it holds ids or names, and a
process without the key needs it to reap, list, cancel or draw.
"""

from collections.abc import Callable
from enum import Enum
from functools import cache
from operator import attrgetter, is_
from typing import Any, TypeVar, get_args, get_origin

from msgspec import Struct
from msgspec.structs import fields, replace

from orchestrator.model import spec, state
from orchestrator.model.events import Event, EventType
from orchestrator.model.failure import Failure, Unresolved
from orchestrator.model.schedules import Launch, ScheduleSpec
from orchestrator.model.timetable import Timetable

T = TypeVar("T")
Convert = Callable[[str], str]

_CLEAR: dict[type, str] = {
    spec.Ref: "at path",
    spec.LimitSpec: "scope key",
    state.Booking: "key",
    state.NodeInfo: "worker key child child_run receiver rate_key",
    state.Node: "waitlist slot",
    state.LastTask: "action",
    state.ScriptInfo: "handles",
    state.FollowUp: "lines parent replies debounce_key",
    state.RunInfo: "stage unchecked_signals key_ids inherited undoes tags trace first_run_id continued_from reset_from "
    "next_run_id home hooks",
    state.StoredSignal: "run_id name workflow_id key dropped_by",
    state.Message: "id exchange routing_key exchange_type",
    Event: "name actor",
    Failure: "type node",
    Unresolved: "names",
    ScheduleSpec: "time_at overridden",
    Timetable: "cron zone",
    Launch: "workflow_id",
    **dict.fromkeys(get_args(spec.Spec), "name action queue home id stage"),
}
# The details of these events are statuses, stages and the engine's own words.
_CLEAR_DETAILS = frozenset(
    EventType[name] for name in ["RUN_STARTED", "RUN_STOPPING", "RUN_CLOSED", "STAGE", "KEPT", "SIGNAL", "SUCCEEDED"]
)
CONSTANTS = frozenset({"", "null", "{}"})
"""The engine writes these itself, also where it has no key, so they are never sealed."""


def _has_text(annotation: Any, around: tuple[type, ...]) -> bool:
    if get_origin(annotation):
        inner = get_args(annotation)[1:] if get_origin(annotation) is dict else get_args(annotation)
        return any(_has_text(one, around) for one in inner if one is not ...)
    if isinstance(annotation, type) and issubclass(annotation, Struct):
        return annotation in around or bool(private_fields(annotation, around))
    return not (isinstance(annotation, type) and issubclass(annotation, (int, float, Enum, type(None), state.Span)))


def private_fields(kind: type[Struct], around: tuple[type, ...] = ()) -> tuple[str, ...]:
    clear = _CLEAR.get(kind, "").split()
    return tuple(f.name for f in fields(kind) if f.name not in clear and _has_text(f.type, (*around, kind)))


@cache
def _walker(kind: type) -> Callable[[Any, Convert], Any]:
    if issubclass(kind, Struct) and (names := private_fields(kind)):
        walk = _struct_walker(names)
        return _with_fixed_keys(walk) if kind is state.NodeInfo else _by_type(walk) if kind is Event else walk
    if kind is dict:
        return lambda values, convert: {key: converted(value, convert) for key, value in values.items()}
    if issubclass(kind, list | tuple):
        make = getattr(kind, "_make", kind)

        def walk_items(values: Any, convert: Convert) -> Any:
            made = [converted(value, convert) for value in values]
            return values if all(map(is_, made, values)) else make(made)

        return walk_items
    return lambda value, _: value


def _struct_walker(names: tuple[str, ...]) -> Callable[[Any, Convert], Any]:
    get = attrgetter(*names, names[0])  # With a single name, it would not give a tuple.

    def walk(struct: Any, convert: Convert) -> Any:
        values = get(struct)
        if not any(values):
            return struct
        changes = {}
        for name, old in zip(names, values):  # noqa: B905
            if old and (new := converted(old, convert)) is not old:
                changes[name] = new
        return replace(struct, **changes) if changes else struct

    return walk


def _with_fixed_keys(walk: Callable[[Any, Convert], Any]) -> Callable[[Any, Convert], Any]:
    """These keys have a plain digest of an argument, from which a short argument could be guessed."""

    def walk_info(info: state.NodeInfo, convert: Convert) -> Any:
        if info.fixed:
            info = replace(info, fixed={convert(key): value for key, value in info.fixed.items()})
        return walk(info, convert)

    return walk_info


def _by_type(walk: Callable[[Any, Convert], Any]) -> Callable[[Any, Convert], Any]:
    def walk_event(event: Event, convert: Convert) -> Any:
        if event.detail and event.type in _CLEAR_DETAILS:
            return replace(walk(replace(event, detail=None), convert), detail=event.detail)
        return walk(event, convert)

    return walk_event


def converted(value: T, convert: Convert) -> T:
    """Return the value with each private string converted. It is copied where it differs, and never changed."""
    if type(value) is str:
        return value if len(value) < 5 and value in CONSTANTS else convert(value)  # type: ignore[return-value]
    result: T = _walker(type(value))(value, convert)
    return result
