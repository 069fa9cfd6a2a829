"""The internals of Pydantic and Celery that authoring relies on. A failure here means that a library changed."""

from typing import TypedDict

from celery import Celery
from pydantic import BaseModel, TypeAdapter, field_serializer, field_validator, model_serializer, model_validator
from pydantic_core import core_schema

from orchestrator.authoring.functions import adoption
from orchestrator.authoring.payloads.pydantic_internals import (
    Customization,
    adapter_of,
    customization_of,
    serializer_of,
    validator_of,
)


class Plain(BaseModel):
    count: int


def test_pydantic_builds_a_model_again_from_a_changed_schema():
    model = TypeAdapter(Plain).core_schema
    shouting = core_schema.str_schema(serialization=core_schema.plain_serializer_function_ser_schema(str.upper))
    fields = core_schema.model_fields_schema({"count": core_schema.model_field(shouting)})
    changed = core_schema.list_schema({**model, "schema": fields})
    values = validator_of(changed, {}).validate_python([{"count": "many"}])
    assert serializer_of(changed, {}).to_json(values) == b'[{"count":"MANY"}]'


def test_pydantic_takes_a_typed_dict_of_the_standard_library_at_any_depth():
    class Row(TypedDict):
        count: int

    assert adapter_of(list[Row]).validate_json('[{"count": "1"}]') == [{"count": 1}]


def test_pydantic_tells_which_validators_and_serializers_a_model_has():
    class Custom(Plain):
        whole_in = model_validator(mode="before")(lambda value: value)
        whole_out = model_serializer(lambda self: {})
        field_in = field_validator("count", mode="before")(lambda value: value)
        field_out = field_serializer("count")(lambda value: value)

    assert customization_of(Plain) == Customization()
    assert customization_of(Custom) == Customization(True, True, True, False, True, frozenset({"count"}))


def test_celery_gives_the_function_and_the_route_of_a_task_that_retries_itself():
    app = Celery(set_as_current=False)
    app.conf.task_routes = {"mail.*": {"queue": "mail"}}

    def send(address): ...

    task = app.task(send, name="mail.send", autoretry_for=(OSError,), shared=False)
    assert task.run is not send
    assert adoption.function_of(task) is send
    assert adoption.queue_of(task) == "mail"
