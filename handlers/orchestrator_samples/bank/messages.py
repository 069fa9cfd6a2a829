"""What a customer asks for."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from orchestrator_samples.fields import Identifier
from orchestrator_web.endpoints import Shape


class Bank(StrEnum):
    A = "A"
    B = "B"


class Account(Shape):
    bank: Bank
    number: Annotated[int, Field(ge=1, le=1_000_000)]


class TransferRequest(Shape):
    request_id: Identifier
    source: Account
    target: Account
    amount: Annotated[int, Field(ge=1, le=1_000_000_000)]
