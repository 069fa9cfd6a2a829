"""The cipher, and which fields it is given."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Struct

from orchestrator.model import documents, envelopes, results
from orchestrator.model.errors import Sealed, Unfit
from orchestrator.model.failure import Failure
from orchestrator.model.values import Plain
from orchestrator.store.sealing.fields import converted
from orchestrator.store.sealing.keyring import Keyring

OLD, NEW = b"\1" * 32, b"\2" * 32


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text() | st.sampled_from(['"', "\\", "$o:sealed:", '"$o:sealed:x"', "\xff"])).map("".join))
def test_any_text_comes_back_whole_and_wherever_a_process_without_the_key_has_put_it(text):
    ring, payload = Keyring([OLD]), documents.payload(text)
    message, value = ring.seal(text), ring.seal(payload)
    later = Keyring([NEW, OLD])
    assert later.open(message) == text
    assert later.open(f"It failed: {message}.") == f"It failed: {text}."
    composed = results.compose([value, Plain(Failure("Error", message))])
    assert documents.parse(later.open(composed))[0] == text
    assert documents.parse_marked(later.open(composed))[1]["message"] == text
    assert later.open(Keyring([NEW]).seal(f"[{value}]")) == f"[{payload}]"


def test_a_value_that_holds_a_sealed_one_is_not_opened_twice():
    ring = Keyring([OLD])
    payload = documents.payload(["a row of the database", ring.seal('"hello"')])
    assert ring.open(ring.seal(payload)) == payload


def test_equal_values_look_different_and_true_is_as_long_as_false():
    ring = Keyring([OLD])
    assert ring.seal("true") != ring.seal("true")
    assert len(ring.seal("true")) == len(ring.seal("false"))


def test_a_forked_child_does_not_repeat_its_parents_nonces(monkeypatch):
    ring = Keyring([OLD])
    parents = ring.seal("1")
    monkeypatch.setattr(os, "getpid", lambda: -1)
    assert ring.seal("1").split(":")[3] != parents.split(":")[3]


def test_the_references_in_a_sealed_value_stay_readable():
    ring, payload = Keyring([OLD]), f'{{"file":{envelopes.reference("ab12.99")}}}'
    assert ring.seal(payload).endswith(' $o:large:ab12.99"')
    assert ring.open(ring.seal(payload)) == payload


def test_bytes_need_their_key_and_must_be_unchanged():
    sealed = Keyring([OLD]).seal_bytes(b"hello")
    assert Keyring([NEW, OLD]).open_bytes(sealed) == b"hello"
    with pytest.raises(Sealed):
        Keyring([NEW]).open_bytes(sealed)
    with pytest.raises(Unfit, match="changed"):
        Keyring([OLD]).open_bytes(sealed[:-1])


class Novel(Struct):
    count: int
    note: str
    parts: dict[str, list[tuple[int, str]]]


def test_a_field_that_nobody_has_listed_is_sealed():
    assert converted(Novel(1, "a", {"b": [(2, "c")]}), str.upper) == Novel(1, "A", {"b": [(2, "C")]})
