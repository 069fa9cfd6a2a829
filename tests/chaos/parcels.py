"""The runs with large payloads that `--sealed` adds, and the check that they leave nothing behind."""

from collections.abc import Iterator
from contextlib import suppress

from orchestrator import Node, Signal, Start, Steps, graph, script, task
from tests.support import large_payloads
from tests.support.waiting import eventually

MARKER = "parcel-of-"

delivered = Signal("delivered", str)


def text_of(n: int, label: str) -> str:
    """One in twenty is stored in several parts."""
    return f"{MARKER}{label}-{n:08} " * (4_000 if n % 20 else 120_000)


@task
def capitals(text: str) -> str:
    return text.upper()


@task
def wrap(text: str) -> dict[str, str]:
    return {"label": "fragile", "text": text}


@graph
def shout(start: Start, text: str) -> Node[str]:
    wrapped = start.then(wrap(text))
    return wrapped.then(capitals(wrapped.out["text"]))


@script(id="parcel-{n}")
def parcel(n: int, text: str) -> Steps[int]:
    """It returns `n` only if each large value has arrived as it was sent."""
    first = yield from capitals(text)
    second = yield from shout((yield from delivered.wait()))
    return n if (first, second) == (text_of(n, "input").upper(), text_of(n, "signal").upper()) else -1


def problems(site) -> Iterator[str]:
    """This erases the parcels, so it comes after the other checks."""
    engine, store, folder = site.cluster.engine, site.object_store, site.payload_url

    def faults():
        large_payloads.sweep(engine)
        return large_payloads.faults(engine, store.names(folder))

    with suppress(AssertionError):  # A beat may be in the middle of a move.
        eventually(lambda: not faults())
    yield from faults()
    names = store.names(folder)
    print(f"{len(names):>10,}  objects in the store")
    if not names:
        yield "No large payload reached the object store"
    clear = (name for name in sorted(names)[:200] if MARKER.encode() in store.read(folder, name).lower())
    yield from (f"The object {name} is not encrypted" for name in clear)
    refused = engine.erase("WorkflowType = 'parcel'").refused
    yield from (f"A parcel could not be erased: {one}" for one in refused)
    yield from (f"After the erasure: {fault}" for fault in faults())
    if left := large_payloads.stored(engine) + len(store.names(folder)):
        yield f"{left} payloads and objects have outlived their runs"
