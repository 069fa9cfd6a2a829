"""Keeps a picture of any graph small enough to read.

A level is the boxes at one distance from the start. Only boxes of one level, or whole levels that follow
each other, are folded together, so folding makes no cycle.
"""

from collections import defaultdict
from itertools import groupby

from orchestrator.drawing.boxes import Box
from orchestrator.model.state import State

WIDEST = 6
DEEPEST = 48
KEPT_AT_ENDS = 4
KEPT_AROUND = 2
NOTABLE_LEVELS = 4
_UNREMARKABLE = (State.PENDING, State.SUCCEEDED, State.SKIPPED, None)


def fold(levels: list[list[Box]]) -> list[Box]:
    if len(levels) <= DEEPEST:
        return [box for level in levels for box in _narrowed(level)]
    kept = _levels_to_keep(levels)
    boxes: list[Box] = []
    for keep, depths in groupby(range(len(levels)), kept.__contains__):
        if keep:
            boxes += (box for depth in depths for box in _narrowed(levels[depth]))
        else:
            boxes.append(_merged([box for depth in depths for box in levels[depth]]))
    return boxes


def _levels_to_keep(levels: list[list[Box]]) -> set[int]:
    """Keep both ends, and the levels around the latest places where something is happening or went wrong."""
    notable = [depth for depth, level in enumerate(levels) if any(map(_notable, level))]
    kept = {*range(KEPT_AT_ENDS), *range(len(levels) - KEPT_AT_ENDS, len(levels))}
    for depth in notable[-NOTABLE_LEVELS:]:
        kept.update(range(depth - KEPT_AROUND, depth + KEPT_AROUND + 1))
    return kept


def _notable(box: Box) -> bool:
    return box.state not in _UNREMARKABLE or (bool(box.undos) and box.undo_state not in _UNREMARKABLE)


def _narrowed(level: list[Box]) -> list[Box]:
    """Fold a wide level.

    Calls of one task are folded first, and then the least notable boxes if it is still too wide.
    """
    if len(level) <= WIDEST:
        return level
    alike: dict[tuple[str, str], list[Box]] = defaultdict(list)
    for box in level:
        alike[box.node.spec.kind, box.node.spec.action].append(box)
    level = [_merged(boxes) for boxes in alike.values()]
    if len(level) <= WIDEST:
        return level
    level.sort(key=lambda box: not _notable(box))
    return sorted([*level[: WIDEST - 1], _merged(level[WIDEST - 1 :])], key=lambda box: box.key)


def _merged(boxes: list[Box]) -> Box:
    if len(boxes) == 1:
        return boxes[0]
    return Box(
        sorted((node for box in boxes for node in box.nodes), key=lambda node: node.seq),
        [item for box in boxes for item in box.items],
        [undo for box in boxes for undo in box.undos],
    )
