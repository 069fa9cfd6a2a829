"""Looks inside the JSON documents that text columns hold."""

from typing import Any

from sqlalchemy import ColumnElement, Integer, Text, literal_column
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from orchestrator.model.documents import dump


def has_member(document: ColumnElement[str], name: str, value: object = None) -> ColumnElement[bool]:
    """Whether it has such a member at any depth, found without parsing: inside a string, the quotes are escaped."""
    return document.contains(f'"{name}":{"" if value is None else dump(value)}', autoescape=True)


class Member(FunctionElement[str]):
    """A top-level member, whose name is one of our own."""

    inherit_cache = True
    name = "member"
    type = Text()

    def __init__(self, document: ColumnElement[str], name: str) -> None:
        super().__init__(document, literal_column(name))


@compiles(Member)
def _member(element: Member, compiler: SQLCompiler, **kw: Any) -> str:
    document, name = (compiler.process(clause, **kw) for clause in element.clauses)
    if compiler.dialect.name == "sqlite":
        return f"json_extract({document}, '$.{name}')"
    return f"(CAST({document} AS json) ->> '{name}')"


class Size(FunctionElement[int]):
    """PostgreSQL knows a text's size in bytes without unpacking it."""

    inherit_cache = True
    name = "size"
    type = Integer()


@compiles(Size)
def _size(element: Size, compiler: SQLCompiler, **kw: Any) -> str:
    function = "length" if compiler.dialect.name == "sqlite" else "octet_length"
    return f"{function}({compiler.process(element.clauses, **kw)})"
