"""A layered layout, top to bottom.

Shapes go in rows. An arc that passes rows gets a lane through them. Shapes and lanes that follow one another
with no fork form a column, which moves as one and so stays straight. Columns are then pulled towards their
neighbours and pushed apart, by turns, which also settles their order.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

MARGIN = 16
SPACING = 24
ROUNDS = 24
MINOR_ROWS = 8  # A full-size shape goes on every eighth rank, which leaves the ranks between for minor shapes.

Point = tuple[float, float]


class Shape(NamedTuple):
    """Arcs meet a shape on its vertical axis. The shape reaches `left` and `right` from that axis."""

    left: float
    right: float
    height: float
    minor: bool = False


class Placement(NamedTuple):
    width: float
    height: float
    tops: list[Point]  # Each is the point where a shape's axis meets its top.
    routes: list[list[Point]]  # There is one route for each arc.


@dataclass(eq=False)
class _Column:
    x: float = 0
    parts: list["_Part"] = field(default_factory=list)
    neighbours: list["_Column"] = field(default_factory=list)


@dataclass(eq=False)
class _Part:
    shape: Shape
    rows: range
    above: list["_Part"] = field(default_factory=list)
    below: list["_Part"] = field(default_factory=list)
    column: _Column = field(default_factory=_Column)


@lru_cache(maxsize=64)  # A live run is drawn again and again, and its shape seldom changes.
def place(shapes: tuple[Shape, ...], arcs: tuple[tuple[int, int], ...]) -> Placement:
    """Each arc is a pair of positions in `shapes`, and leads to a later one."""
    parts = [_Part(shape, range(row, row + 1)) for shape, row in zip(shapes, _rows(shapes, arcs), strict=True)]
    paths = [_connect(parts[source], parts[target]) for source, target in arcs]
    columns = _columns(parts)
    _spread(columns)
    everything = [part for column in columns for part in column.parts]
    offset = MARGIN - min(part.column.x - part.shape.left for part in everything)
    for column in columns:
        column.x = round(column.x + offset)
    tops, bottoms = _heights(parts, everything)
    return Placement(
        max(part.column.x + part.shape.right for part in everything) + MARGIN,
        bottoms[-1] + MARGIN,
        [(part.column.x, tops[part.rows[0]]) for part in parts],
        [_route(path, tops, bottoms) for path in paths],
    )


def _rows(shapes: Sequence[Shape], arcs: Sequence[tuple[int, int]]) -> list[int]:
    """Minor shapes take thin rows of their own, so that they do not push a branch out of line."""
    sources = defaultdict(list)
    for source, target in arcs:
        sources[target].append(source)
    ranks: list[int] = []
    for index, shape in enumerate(shapes):
        rank = max((ranks[source] + 1 for source in sources[index]), default=0)
        ranks.append(rank + (rank % MINOR_ROWS == 0) if shape.minor else rank + -rank % MINOR_ROWS)
    rows = {rank: row for row, rank in enumerate(sorted(set(ranks)))}
    return [rows[rank] for rank in ranks]


def _connect(source: _Part, target: _Part) -> list[_Part]:
    passed = range(source.rows.stop, target.rows.start)
    path = [source, _Part(Shape(0, 0, 0), passed), target] if passed else [source, target]
    for upper, lower in pairwise(path):
        upper.below.append(lower)
        lower.above.append(upper)
    return path


def _columns(parts: list[_Part]) -> list[_Column]:
    """Group the parts into columns. They come in depth-first order, which keeps each branch together."""
    columns: list[_Column] = []
    seen: set[_Part] = set()
    stack = [part for part in reversed(parts) if not part.above]
    while stack:
        part = stack.pop()
        if part in seen:
            continue
        seen.add(part)
        if len(part.above) == 1 and len(part.above[0].below) == 1:
            part.column = part.above[0].column
        else:
            columns.append(part.column)
        part.column.parts.append(part)
        stack += reversed(part.below)
    for column in columns:
        column.neighbours = [part.column for part in (*column.parts[0].above, *column.parts[-1].below)]
    return columns


def _spread(columns: list[_Column]) -> None:
    _separate(columns, dict.fromkeys(columns, 0.0))
    for _ in range(ROUNDS):
        wishes = {column: fmean([other.x for other in column.neighbours] or [column.x]) for column in columns}
        columns.sort(key=lambda column: (round(wishes[column] * 3 + column.x), column.x))
        _separate(columns, {column: (wishes[column] * 3 + column.x) / 4 for column in columns})
    _straighten(columns)


def _separate(columns: list[_Column], wishes: dict[_Column, float]) -> None:
    """Remove overlaps.

    The columns are pushed right and pushed left, and the average of the two has no overlap either.
    """
    right, left = _pushed(columns, wishes, 1), _pushed(columns[::-1], wishes, -1)
    for column in columns:
        column.x = (right[column] + left[column]) / 2


def _pushed(columns: list[_Column], wishes: dict[_Column, float], sign: int) -> dict[_Column, float]:
    taken: dict[int, float] = {}
    pushed = {}
    for column in columns:
        reaches = [(part.rows, part.shape.left, part.shape.right) for part in column.parts]
        if sign < 0:
            reaches = [(rows, right, left) for rows, left, right in reaches]
        limits = (taken[row] + SPACING + behind for rows, behind, _ in reaches for row in rows if row in taken)
        x = max([wishes[column] * sign, *limits])
        taken.update((row, x + ahead) for rows, _, ahead in reaches for row in rows)
        pushed[column] = x * sign
    return pushed


def _straighten(columns: list[_Column]) -> None:
    """A column that is nearly under another goes right under it, if there is room: a slight kink looks wrong."""
    rows = defaultdict(list)
    for part in (part for column in columns for part in column.parts):
        for row in part.rows:
            rows[row].append(part)

    def fits(column: _Column, x: float) -> bool:
        return all(
            other is part
            or x + part.shape.right + SPACING / 2 <= other.column.x - other.shape.left
            or x - part.shape.left - SPACING / 2 >= other.column.x + other.shape.right
            for part in column.parts
            for row in part.rows
            for other in rows[row]
        )

    for column in sorted(columns, key=lambda column: column.parts[0].rows.start):
        choices = [part.column.x for part in column.parts[0].above]
        x = min(choices, key=lambda x: abs(x - column.x), default=column.x)
        if 0 < abs(x - column.x) < SPACING * 2 and fits(column, x):
            column.x = x


def _heights(parts: list[_Part], everything: list[_Part]) -> tuple[list[float], list[float]]:
    """Return the top and bottom of each row. The further an arc goes sideways, the more room it gets above a row."""
    heights: dict[int, float] = defaultdict(float)
    gaps: dict[int, float] = defaultdict(float)
    for part in parts:
        heights[part.rows[0]] = max(heights[part.rows[0]], part.shape.height)
    for part in everything:
        sideways = max((abs(upper.column.x - part.column.x) for upper in part.above), default=0)
        least = 10 if part.shape.minor or not part.shape.height else 20
        gaps[part.rows[0]] = max(gaps[part.rows[0]], round(least + min(sideways / 7, 40)))
    tops: list[float] = []
    bottoms: list[float] = []
    for row in range(len(heights)):
        tops.append(bottoms[-1] + gaps[row] if row else MARGIN)
        bottoms.append(tops[-1] + heights[row])
    return tops, bottoms


def _route(path: list[_Part], tops: list[float], bottoms: list[float]) -> list[Point]:
    source, *lanes, target = path
    row = source.rows[0]
    points = [(source.column.x, tops[row] + source.shape.height), (source.column.x, bottoms[row])]
    for lane in lanes:
        points += [(lane.column.x, tops[lane.rows[0]]), (lane.column.x, bottoms[lane.rows[-1]])]
    return [*points, (target.column.x, tops[target.rows[0]])]
