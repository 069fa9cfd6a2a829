"""Seals what the store is about to write. It makes copies, because the run cache keeps the clear values."""

from copy import copy
from dataclasses import fields
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from orchestrator.coordinator.batch import Batch
from orchestrator.model.commits import RunChanges
from orchestrator.model.events import Event
from orchestrator.model.schedules import StoredSchedule
from orchestrator.model.state import NodeInfo, Run, RunInfo
from orchestrator.store.sealing import opening
from orchestrator.store.sealing.fields import Convert, converted, converted_nodes, walker
from orchestrator.store.sealing.vault import Vault

_run_fields = attrgetter(*(field.name for field in fields(Run)))


def sealed_batch(vault: Vault, batch: Batch) -> Batch:
    """A process without the key adds no data of users, so it writes what it has read."""
    ring = vault.keyring
    if ring is None or vault.is_locked:
        return batch
    sealed, seal = copy(batch), ring.seal if vault.sealer else str
    sealed.changes = {
        id: changes if is_foreign(vault, changes.run) else _changes(changes, ring.current, seal)
        for id, changes in batch.changes.items()
    }
    if batch.signals:
        sealed.signals = converted(batch.signals, seal)
    if batch.messages:
        sealed.messages = converted(batch.messages, seal)
    return sealed


def is_foreign(vault: Vault, run: Run) -> bool:
    """Return whether the run shows that this process has the wrong key, before the database has recorded any."""
    return bool(run.info.key_ids) and run.opened_with == () and not vault.cluster_key_ids


def _changes(changes: RunChanges, key_id: str, seal: Convert) -> RunChanges:
    run = changes.run
    keys = run.opened_with or ()
    if key_id and key_id not in keys:
        keys = run.opened_with = (*keys, key_id)
    stored = Run(*_run_fields(run))
    stored.info = replace(walker(RunInfo)(run.info, seal), key_ids=run.info.key_ids + keys)
    if run.result or run.blocked:
        stored.result, stored.blocked = converted(run.result, seal), converted(run.blocked, seal)
    added, rewritten, changed = changes.added, changes.rewritten, {}
    if added:
        added = converted_nodes(added, seal)
    if rewritten:
        rewritten = converted_nodes(rewritten, seal)
    for seq, node in changes.changed.items():
        if seq in added or seq in rewritten:
            changed[seq] = added.get(seq) or rewritten[seq]
        else:  # Its spec is not written.
            info, output = walker(NodeInfo)(node.info, seal), node.output and converted(node.output, seal)
            changed[seq] = (
                node if info is node.info and output is node.output else replace(node, info=info, output=output)
            )
    walk_event = walker(Event)
    events = [walk_event(event, seal) for event in changes.events]
    return replace(changes, run=stored, added=added, rewritten=rewritten, changed=changed, events=events)


def sealed_arguments(vault: Vault, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """For the store's other writes."""
    ring = None if vault.is_locked else vault.sealer
    return tuple(opening.schedule(one, ring.seal) if ring and isinstance(one, StoredSchedule) else one for one in args)
