"""Finds the step that kills its process, without failing the steps that were running beside it.

Most deaths of a process are no step's fault, so after one loss every step simply runs again. A step that loses two
workers in a row is a suspect. A process has one suspect on probation at a time, and a death counts only against that
one, as a strike. After a first strike, the suspect runs with no other step beside it. A suspect is cleared when its
attempt ends, or when it has outlived its probation and other work is waiting.
"""

from orchestrator.model.bounds import SECOND
from orchestrator.model.commands import Suspect
from orchestrator.model.state import Node, NodeInfo, Run

LOSSES_TO_SUSPECT = 2
MOST_STRIKES = 3
MOST_LOSSES = 20  # A step that kills its process only after the longest probation must still come to an end.
FIRST_PROBATION = 5 * SECOND
LONGEST_PROBATION = 600 * SECOND


def describe(run: Run, node: Node) -> Suspect:
    """Each loss doubles the probation, so that a step that takes long to kill its process is caught too."""
    info = node.info
    probation = min(FIRST_PROBATION << (info.suspicion - LOSSES_TO_SUSPECT), LONGEST_PROBATION)
    return Suspect((run.id, node.seq), probation, isolated=info.strikes > 0)


def lost(info: NodeInfo) -> None:
    info.suspicion += 1
    info.strikes += info.on_probation
    info.on_probation = False


def is_guilty(info: NodeInfo) -> bool:
    return info.strikes >= MOST_STRIKES or info.suspicion >= MOST_LOSSES


def forget(info: NodeInfo) -> None:
    info.suspicion = info.strikes = 0
    info.on_probation = False
