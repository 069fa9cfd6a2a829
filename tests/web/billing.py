"""A workflow whose only argument is a model."""

from datetime import date
from decimal import Decimal

from pydantic import BaseModel

from orchestrator import Start, graph


class Plan(BaseModel):
    customer: str
    price: Decimal
    seats: list[str]
    since: date
    trial_days: int = 14


@graph
def subscription(start: Start, plan: Plan) -> None: ...
