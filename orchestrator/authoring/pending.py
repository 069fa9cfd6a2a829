"""`node.out`: a stand-in for a result that does not exist yet."""

import sys
from pathlib import Path as FilePath
from types import FrameType
from typing import Any, NamedTuple, NoReturn

from orchestrator.authoring.codec import element, member
from orchestrator.model.bounds import MAX_PAYLOAD_DEPTH
from orchestrator.model.errors import DefinitionError
from orchestrator.model.spec import On, Path, Ref

_PACKAGE = str(FilePath(__file__).parent.parent) + "/"
_CONTAINERS = (list, tuple, dict)
_PLAIN = frozenset({str, int, float, bool, type(None)})


class Port(NamedTuple):
    """Where an edge starts: a node, and the outcome that takes the edge."""

    node: int
    on: On = On.SUCCEEDED
    when: str | None = None


def caller() -> tuple[str, int]:
    """The file and line of the nearest frame of the user's code."""
    frame: FrameType = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_PACKAGE) and (outer := frame.f_back):
        frame = outer
    return frame.f_code.co_filename, frame.f_lineno


def mistake(message: str, at: tuple[str, int] | None = None) -> DefinitionError:
    file, line = at or caller()
    return DefinitionError(f"{file}, line {line}: {message}")


class Pending:
    __slots__ = ("_annotation_", "_path_", "_port_")

    def __init__(self, port: Port, annotation: Any, path: Path = ()) -> None:
        self._port_, self._annotation_, self._path_ = port, annotation, path

    def __getattr__(self, name: str) -> "Pending":
        if name.startswith("__"):
            raise AttributeError(name)
        try:
            key, annotation = member(self._annotation_, name)
        except DefinitionError as error:
            raise mistake(str(error)) from None
        return Pending(self._port_, annotation, (*self._path_, key))

    def __getitem__(self, key: object) -> "Pending":
        if not isinstance(key, str | int):
            self._used()
        return Pending(self._port_, element(self._annotation_), (*self._path_, key))

    def _used(self, *_: object, **__: object) -> NoReturn:
        raise mistake(
            "`.out` stands for a later result, so it has no value while the graph is built. Pass it to a "
            "step, alone or in a list or dict. To branch on it use .when(), and to loop over it use each()."
        )

    __bool__ = __iter__ = __len__ = __contains__ = __call__ = __str__ = __repr__ = __format__ = _used
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __hash__ = __int__ = __float__ = __index__ = _used
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _used
    __floordiv__ = __mod__ = __neg__ = __abs__ = __round__ = _used


def take_refs(value: object, at: Path, refs: list[Ref], ports: list[Port]) -> object:
    """The value with each stand-in replaced by None, and noted in `refs` and `ports`."""
    if isinstance(value, Pending):
        port = value._port_
        refs.append(Ref(at, port.node, value._path_, port.on is On.FAILED))
        ports.append(port)
        return None
    if isinstance(value, list | tuple):
        return [take_refs(item, (*at, i), refs, ports) for i, item in enumerate(value)]
    if isinstance(value, dict):
        return {key: take_refs(item, (*at, str(key)), refs, ports) for key, item in value.items()}
    return value


def has_pending(value: object, depth: int = 0) -> bool:
    if isinstance(value, Pending):
        return True
    if not isinstance(value, _CONTAINERS) or depth >= MAX_PAYLOAD_DEPTH:
        return False
    items = value.values() if isinstance(value, dict) else value
    # A large list of plain values is passed over without a call for each.
    return not _PLAIN.issuperset(map(type, items)) and any(has_pending(item, depth + 1) for item in items)
