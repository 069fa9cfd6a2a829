"""What is stored for a value, what is refused, and what older payloads mean."""

import enum
import threading
import typing
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, NotRequired
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    Base64Bytes,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    SecretStr,
    ValidationError,
    model_validator,
)

from orchestrator import Invalid
from orchestrator.authoring.payloads.codec import ANY, codec_of
from orchestrator.model import documents
from tests.support.drawn_types import identical


class File(BaseModel):
    data: bytes


class HexFile(BaseModel):
    model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex")
    data: bytes


class StrictFile(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    data: bytes
    at: datetime
    size: tuple[int, int] = (0, 0)


class BuiltFile(File):
    def __init__(self, **given):
        super().__init__(**given)


class EncodedFile(BaseModel):
    data: Base64Bytes


class TextFile(BaseModel):
    data: Annotated[bytes, BeforeValidator(lambda given: given.encode() if isinstance(given, str) else given)]


@dataclass
class Blob:
    data: bytes


class Patch(BaseModel):
    name: str | None = None
    email: str | None = None


class Careless(BaseModel):
    """Its defaults would not pass its own validation."""

    count: int = None
    code: str = Field("", min_length=3)
    ref: UUID = Field(default_factory=uuid4)


class OneOf(Patch):
    @model_validator(mode="after")
    def has_one_field(self):
        assert len(self.model_fields_set) == 1
        return self


class Wary(Patch):
    @model_validator(mode="before")
    @classmethod
    def has_only_its_own_keys(cls, given):
        assert not isinstance(given, dict) or given.keys() <= {"name", "email"}
        return given


class Tree(BaseModel):
    data: bytes = b""
    children: list["Tree"] = []


class Branch(typing.TypedDict):
    data: bytes
    child: NotRequired["Branch"]


@dataclass
class Batch:
    items: Iterable[bytes]
    rows: Sequence[Patch] = ()


class Size(enum.Enum):
    SMALL = enum.auto()


class Paper(enum.Enum):
    A4 = (210, 297)
    FREE = Decimal("0.0")


class Deferred(Patch):
    model_config = ConfigDict(defer_build=True)
    data: bytes


def round_trip(annotation, value):
    codec = codec_of(annotation)
    return codec.load(codec.dump(value, "value"), "value")


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (File, File(data=b"\x89PNG")),
        (HexFile, HexFile(data=b"\x89PNG")),
        (StrictFile, StrictFile(data=b"\x89PNG", at=datetime(2027, 1, 2, tzinfo=UTC))),
        (BuiltFile, BuiltFile(data=b"\x89PNG")),
        (EncodedFile, EncodedFile(data=b"iVBORw==")),
        (TextFile, TextFile(data="abcd")),
        (tuple[bytes, File, str], (b"abc", File(data=b"YWJj"), "YWJj")),
        (Careless, Careless()),
        (OneOf, OneOf(name="new")),
        (Wary, Wary(name="new")),
        (Tree, Tree(children=[Tree(data=b"\xff")])),
        (Branch, {"data": b"\xff", "child": {"data": b""}}),
        (Batch, Batch((b"\xff",), (Patch(),))),
        (Iterable[int], (1, 2)),
        (Iterable[int] | str, "ab"),
        (dict[Size | None, int], {Size.SMALL: 1, None: 2}),
        (dict[bool, int], {True: 1}),
        (dict[Paper, Paper], {Paper.A4: Paper.FREE}),
        (Deferred, Deferred.model_construct(data=b"\xff")),
    ],
)
def test_a_type_with_rules_of_its_own_comes_back_identical(annotation, value):
    assert identical(round_trip(annotation, value), value)


def test_a_datetime_keeps_its_zone_so_that_adding_a_day_crosses_a_clock_change():
    paris = datetime(2027, 3, 27, 12, tzinfo=ZoneInfo("Europe/Paris"))
    repeated = datetime(2027, 10, 31, 2, 30, fold=1, tzinfo=paris.tzinfo)
    noon, lagos, again = round_trip(list[datetime], [paris, paris.astimezone(ZoneInfo("Africa/Lagos")), repeated])
    assert (noon + timedelta(days=1)).isoformat() == "2027-03-28T12:00:00+02:00"
    assert (lagos + timedelta(days=1)).isoformat() == "2027-03-28T12:00:00+01:00"
    assert (again.tzinfo, again.fold) == (paris.tzinfo, 1)


def test_a_generator_that_is_given_as_an_iterable_is_stored_as_a_list():
    assert round_trip(Iterable[int], (n for n in range(3))) == [0, 1, 2]


def test_a_users_model_validates_as_it_did_before_the_engine_saw_it():
    round_trip(File, File(data=b"\xff"))
    assert File.model_validate_json('{"data": "data:;base64,YQ=="}').data == b"data:;base64,YQ=="
    round_trip(Careless, Careless())
    with pytest.raises(ValidationError):
        Careless(count=None)


class Session(BaseModel):
    _token: str = PrivateAttr("")
    _lock: Any = PrivateAttr(default_factory=threading.Lock)


class Login(BaseModel):
    password: SecretStr


class Hidden(BaseModel):
    id: int = 1
    note: str = Field("", exclude=True)

    def __eq__(self, other):
        return self.id == other.id


class Stream(BaseModel):
    items: Iterable[int]


@dataclass
class Counter:
    hits: int = field(default=0, init=False, compare=False)


@dataclass
class NamedBlob(Blob):
    name: str


def changed(value, **attributes):
    for name, attribute in attributes.items():
        setattr(value, name, attribute)
    return value


@pytest.mark.parametrize(
    ("annotation", "value", "reason"),
    [
        (list[Session], [changed(Session(), _token="t")], "at '0._token'. A private attribute is not stored"),
        (Login, Login(password="hunter2"), "at 'password'. A secret is never stored"),
        (Hidden, Hidden(note="kept"), "at 'note'. An excluded field is not stored"),
        (Patch, Wary(), "Its Wary would be read as a Patch"),
        (Blob, NamedBlob(b"", "a"), "Its NamedBlob would be read as a Blob"),
        (Counter, changed(Counter(), hits=1), "at 'hits'"),
        (Stream, Stream(items=[1]), "annotate the field as a list"),
        (dict[str, Any], {"price": Decimal(1)}, "at 'price'. Its Decimal would be read as a str"),
    ],
)
def test_state_that_cannot_survive_is_refused_with_its_place_and_the_remedy(annotation, value, reason):
    with pytest.raises(Invalid) as refused:
        codec_of(annotation).dump(value, "value")
    assert reason in str(refused.value) and "hunter2" not in str(refused.value)


def test_private_state_that_a_model_makes_for_itself_is_made_again():
    assert not round_trip(Session, Session())._lock.locked()


RELEASED = [
    (bytes, b"\xfb\xffa", '"-_9h"'),
    (Blob, Blob(b"abcd"), '{"data":"YWJjZA=="}'),
    (File, File(data=b"abcd"), '{"data":"abcd"}'),
    (HexFile, HexFile(data=b"ab"), '{"data":"6162"}'),
    (dict[bytes, list[File]], {b"a": [File(data=b"YQ==")]}, '{"YQ==":[{"data":"YQ=="}]}'),
    (Patch, Patch(name="new"), '{"name":"new","email":null}'),
]


@pytest.mark.parametrize(("annotation", "value", "released"), RELEASED)
def test_what_the_first_release_stored_keeps_its_meaning_and_is_what_is_shown(annotation, value, released):
    codec = codec_of(annotation)
    stored = codec.dump(value, "value")
    assert codec.load(released, "value") == value
    assert documents.plain(stored) == released
    assert documents.same(stored, released)
    assert ANY.load(stored, "value") == documents.parse(released)


def test_the_canonical_form_has_every_default_and_still_knows_what_was_set():
    codec = codec_of(Careless)
    fixed = codec.canonical('{"code": "abc"}', "value")
    first, second = codec.load(fixed, "value"), codec.load(fixed, "value")
    assert (first.ref, first.model_fields_set) == (second.ref, {"code"})
    assert codec.canonical(fixed, "value") == fixed
    assert [codec_of(kind).needs_fixing for kind in (Careless, list[bytes], dict[str, int])] == [True, True, False]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ('{"x":1}', '{"x":true}', False),
        ('[[{"x":[0]}]]', '[[{"x":[false]}]]', False),
        ('{"x":1}', '{"x":"1"}', False),
        ('{"x":null}', "{}", False),
        ("[1,2]", "[2,1]", False),
        ('{"x":[1]}', '{"x":[1.0]}', True),
        ('{"x":1,"y":2}', '{"y":2,"x":1}', True),
        ('[[1,2],[2,1],"$o:set"]', "[[2,1],[1,2]]", True),
        ('[[1,2],"$o:set"]', "[[2,1]]", False),
        ('[1,"$o:set"]', "[true]", False),
        ('"$o:utf8:abc"', '"$o:base64:YWJj"', True),
        ('"$o:utf8:YWJj"', '"$o:base64:YWJj"', False),
    ],
)
def test_payloads_are_the_same_only_if_their_values_are(first, second, expected):
    assert documents.same(first, second) is documents.same(second, first) is expected
