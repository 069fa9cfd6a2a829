"""What the steps of every system compute: next to nothing, so that the engine is what gets timed."""


def increment(value: int) -> int:
    return value + 1


def checksum(values: list[int]) -> int:
    """Changes when a value is lost, repeated or out of order."""
    return sum(position * value for position, value in enumerate(values, start=1))
