"""What the steps of every system compute: next to nothing, so that the engine is what gets timed."""

import asyncio

WAIT_SECONDS = 0.1


def increment(value: int) -> int:
    return value + 1


async def wait_and_increment(value: int) -> int:
    """It stands for a call over a network."""
    await asyncio.sleep(WAIT_SECONDS)
    return value + 1


def checksum(values: list[int]) -> int:
    """Changes when a value is lost, repeated or out of order."""
    return sum(position * value for position, value in enumerate(values, start=1))
