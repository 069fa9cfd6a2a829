"""Values of many types, and workflows that carry each across the upgrade. Both releases run this module."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple
from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from orchestrator import Signal, Start, all_of, each, graph, script, task

go = Signal("go")


class Size(Enum):
    SMALL = "small"


class Parcel(BaseModel):
    label: bytes
    weight: Decimal = Field(alias="weightKg")
    marks: set[int]
    sent: datetime
    size: Size = Size.SMALL
    note: str | None = None


class Scan(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", alias_generator=to_camel)
    raw_image: bytes


@dataclass
class Crate:
    seal: bytes
    parcels: list[Parcel]


class Point(NamedTuple):
    x: int
    y: float


BINARY = b"\xff\x00\xfe"
LOOKS_LIKE_BASE64 = b"YWJj"
DATA_URL = "data:;base64,YWJj"
PARCEL = Parcel(label=LOOKS_LIKE_BASE64, weightKg=Decimal("1.50"), marks={1, 2}, sent=datetime(2026, 3, 1, tzinfo=UTC))
VALUES = {
    "bytes": (bytes, BINARY),
    "text_bytes": (list[bytes], [LOOKS_LIKE_BASE64, "é".encode(), b""]),
    "model": (Parcel, PARCEL),
    "base64_model": (Scan, Scan(rawImage=BINARY)),
    "dataclass": (Crate, Crate(BINARY, [PARCEL])),
    "optional": (dict[int, Parcel | None], {1: PARCEL, 2: None}),
    "scalars": (
        tuple[set[int], Decimal, UUID, Size, Point, int],
        ({3, 1, 2}, Decimal("0.10"), UUID(int=7), Size.SMALL, Point(1, 2.0), 2**70),
    ),
    "words": (list[set[str]], [set("abcdefgh")]),
    "times": (
        tuple[datetime, datetime, date, time, timedelta],
        (
            datetime(2026, 3, 1, 12, 0, 0, 5, timezone(timedelta(hours=2))),
            datetime(2026, 3, 1),
            date(2026, 3, 1),
            time(9, 30),
            timedelta(days=400, microseconds=1),
        ),
    ),
    "like_marks": (dict[str, list[str]], {"$o:unset": ["$o:utf8:abc", 'a "$o:set', DATA_URL, "$o:tuple"]}),
    "untyped_like_marks": (Any, ["$o:base64:YWJj", DATA_URL, "$o:set"]),
    "like_a_data_url": (Parcel, PARCEL.model_copy(update={"label": DATA_URL.encode()})),
    "untyped": (Any, {"$bytes": "YWJj", "list": [1, 2.5, None, True], "text": "\u2028é"}),
}


class Carriers(NamedTuple):
    graph: Any
    script: Any
    signal: Signal


def carriers(name, kind, sent):
    """Each gives a list with "equal" for every route by which the value arrived as it was sent."""
    gift = Signal(f"gift_{name}", kind)

    @task(name=f"make_{name}")
    def make() -> kind:
        return sent

    @task(name=f"compare_{name}")
    def compare(value: kind) -> str:
        return "equal" if value == sent else repr(value)

    @task(name=f"compare_both_{name}")
    def compare_both(values: list[kind]) -> str:
        return "equal" if values == [sent, sent] else repr(values)

    @graph(name=f"graph_of_{name}")
    def by_graph(start: Start, value: kind):
        old = start.then(make())
        gate = old.then(go.wait())
        new, given = gate.then(make()), gate.then(gift.wait())
        verdicts = [
            gate.then(compare(value)),
            gate.then(compare(old.out)),
            gate.then(compare(given.out)),
            gate.then(compare_both([old.out, new.out])),
            gate.then(compare_both([old.out, value])),
            new.when(value).then(compare(new.out)),
        ]
        return all_of(*verdicts)

    @script(name=f"script_of_{name}")
    def by_script(value: kind):
        old = yield from make()
        before = yield [compare(old), compare(value), compare_both([old, sent])]
        mapped = yield from each([old, value], compare)
        yield from go.wait()
        given = yield from gift.wait()
        after = yield [compare(old), compare(value), compare(given)]
        return [*before, *mapped, *after]

    return Carriers(by_graph, by_script, gift)


CARRIERS = {name: carriers(name, kind, value) for name, (kind, value) in VALUES.items()}
# Workers find what a module has at its top level.
globals().update({flow.name: flow for pair in CARRIERS.values() for flow in (pair.graph, pair.script)})


@task
def pack() -> Crate:
    return Crate(BINARY, [PARCEL])


@task
def scan() -> Scan:
    return Scan(rawImage=BINARY)


@task
def compare_parts(seal: bytes, image: bytes, weight: Decimal, marks: set[int], parcel: Parcel) -> str:
    parts = (seal, image, weight, marks, parcel)
    return "equal" if parts == (BINARY, BINARY, PARCEL.weight, PARCEL.marks, PARCEL) else repr(parts)


@graph
def take_apart(start: Start):
    crate, scanned = start.then(pack()), start.then(scan())
    gate = all_of(crate, scanned).then(go.wait())
    parcel = crate.out.parcels[0]
    whole = gate.then(compare_parts(crate.out.seal, scanned.out.raw_image, parcel.weight, parcel.marks, parcel))
    return all_of(whole, gate.then(each(crate.out.parcels, weigh)))


@task
def weigh(parcel: Parcel) -> str:
    return "equal" if parcel == PARCEL else repr(parcel)
