"""Workflows of every shape that the console has to show."""

from datetime import date
from enum import StrEnum

from pydantic import BaseModel, Field

from orchestrator import (
    Fail,
    Node,
    Retry,
    Signal,
    Start,
    Steps,
    all_of,
    current,
    each,
    graph,
    hours,
    script,
    seconds,
    task,
)


class Decision(BaseModel):
    approved: bool
    note: str = ""


approval = Signal("approval", Decision)


@task
def echo(value: str) -> str:
    return value


@task
def square(number: int) -> int:
    if number < 0:
        raise Fail(f"{number} is negative")
    return number * number


@task(retry=Retry(attempts=2, delay=seconds(0.02)))
def complain(text: str) -> None:
    raise ValueError(f"{text} (attempt {current().attempt})")


@task(retry=Retry(attempts=2, delay=hours(1)))
def second_time_lucky() -> str:
    if current().attempt == 1:
        raise ConnectionError("The gateway hung up.")
    return "through"


@task
def book(what: str) -> str:
    return f"{what}-1"


@task
def unbook(what: str) -> None:
    pass


@graph
def trip(start: Start, seats: int = 3) -> None:
    """Book a trip whose payment is refused."""
    flights = start.then(each([f"seat {n}" for n in range(seats)], lambda seat: book(seat).undo(unbook(seat))))
    hotel = start.then(book("hotel").undo(unbook("hotel")).named("hotel"))
    car = all_of(flights, hotel).then(book("car").undo(unbook("car")).named("car"))
    car.then(complain("The card was declined").named("pay")).then(book("tour").undo(unbook("tour")).named("tour"))


@graph
def wide(start: Start, width: int) -> None:
    start.then(echo("go")).then(each(list(range(width)), square, limit=64)).then(echo("done"))


@graph
def noisy(start: Start, text: str) -> None:
    said = start.stage(text.replace("/", "")).then(echo(text).named(text.replace("/", "")))
    said.when(text).then(complain(text))


@graph
def review(start: Start) -> Node[bool]:
    """Wait for a decision."""
    decided = start.then(approval.wait())
    return decided.then(is_approved(decided.out))


@task
def is_approved(decision: Decision) -> bool:
    return decision.approved


@graph
def unlucky(start: Start) -> Node[str]:
    return start.then(second_time_lucky())


@script
def counting(times: int) -> Steps[None]:
    for number in range(times):
        yield from square(number)
    yield from approval.wait()


class Size(StrEnum):
    SMALL = "small"
    LARGE = "large"


class Parcel(BaseModel):
    to: str = Field(description="Who gets it.")
    weight: float
    size: Size
    day: date | None = None
    fragile: bool = False
    contents: list[str] = []


@graph
def send_parcel(start: Start, parcel: Parcel, copies: int = 1) -> Node[str]:
    """Send a parcel."""
    return start.then(echo(f"{copies} x {parcel.model_dump_json()}"))


@graph
def squares(start: Start, numbers: list[int]) -> None:
    start.then(each(numbers, square, limit=1))
