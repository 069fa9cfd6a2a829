"""A form made from a JSON Schema, and the value that a filled-in one stands for."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NoReturn

from orchestrator.authoring.payloads.numbers import parse_float
from orchestrator.model.errors import Invalid
from orchestrator_web.console.json_schemas import DEEPEST, Schema, Schemas

Path = tuple[str, ...]


class Control(StrEnum):
    TEXT = "text"
    INTEGER = "integer"
    NUMBER = "number"
    CHOICE = "choice"
    JSON = "json"


@dataclass(frozen=True)
class Field:
    name: str
    """The name of the control in the HTML form."""
    path: Path
    label: str
    control: Control
    required: bool
    null_if_empty: bool
    choices: tuple[Any, ...]
    placeholder: str
    help: str

    def shown(self, value: Any) -> str:
        return value if isinstance(value, str) and self.control is not Control.JSON else _dump(value)


class Form:
    """Plain values get a control each, and so do the members of an object. Anything else is typed as JSON."""

    def __init__(self, schema: Schema, label: str) -> None:
        self._schemas = Schemas(schema)
        self._label = label
        self._objects: list[Path] = []
        self.fields = list(self._fields(schema, (), needed=True))

    def value(self, submitted: Mapping[str, str]) -> Any:
        holder: dict[str, Any] = {}

        def put(path: Path, value: Any) -> None:
            *outer, last = ("", *path)
            inner = holder
            for name in outer:
                inner = inner[name]
            inner[last] = value

        for path in self._objects:
            put(path, {})
        for field in self.fields:
            text = submitted.get(field.name, "").strip()
            if text or field.null_if_empty:
                put(field.path, _read(field, text) if text else None)
            elif field.required:
                raise Invalid(f"{field.label} needs a value.", field.label)
        return holder.get("")

    def _fields(self, declared: Schema, path: Path, needed: bool) -> Iterator[Field]:
        schema, nullable = self._schemas.resolved(declared)
        if schema.get("type") == "null":
            if path and needed:
                yield self._field(schema, path, needed, nullable=True)
        elif "properties" in schema and needed and not nullable and len(path) < DEEPEST:
            self._objects.append(path)
            for name, member in schema["properties"].items():
                yield from self._fields(member, (*path, name), name in schema.get("required", ()))
        else:
            yield self._field(schema, path, needed, nullable)

    def _field(self, schema: Schema, path: Path, needed: bool, nullable: bool) -> Field:
        kind = schema.get("type")
        choices = (True, False) if kind == "boolean" else tuple(schema.get("enum", ()))
        plain = {"string": Control.TEXT, "integer": Control.INTEGER, "number": Control.NUMBER}
        control = Control.CHOICE if choices else plain.get(str(kind), Control.JSON)
        return Field(
            "value" + "".join(f"/{name}" for name in path),
            path,
            ".".join(path) or self._label,
            control,
            needed and not nullable,
            needed and nullable,
            choices,
            self._placeholder(schema, control),
            schema.get("description", "").partition("\n\n")[0],
        )

    def _placeholder(self, schema: Schema, control: Control) -> str:
        example = schema.get("default")
        if example is None:
            example = self._schemas.example(schema)
        if control is Control.JSON:
            return "" if example is None else _dump(example)
        return example if isinstance(example, str) else _dump(example) if schema.get("default") is not None else ""


def _dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _read(field: Field, text: str) -> Any:
    if field.control is Control.TEXT:
        return text
    if field.control in (Control.JSON, Control.CHOICE):
        return parse_json(text, field.label)
    try:
        number = int(text) if field.control is Control.INTEGER else float(text)
        if isinstance(number, int) or math.isfinite(number):
            return number
    except ValueError:
        pass
    kind = "a whole number" if field.control is Control.INTEGER else "a number, such as 12.5"
    raise Invalid(f"{field.label} must be {kind}, not {text[:40]!r}.", field.label)


def parse_json(text: str, label: str) -> Any:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a JSON value")

    try:
        return json.loads(text, parse_float=parse_float, parse_constant=refuse)
    except RecursionError:
        raise Invalid(f"{label} is nested too deeply.", label) from None
    except ValueError as error:
        raise Invalid(
            f'{label} is not valid JSON: {error}. Text needs straight double quotes: "like this".', label
        ) from None
