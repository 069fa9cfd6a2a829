"""Signals that wait through continue-as-new.

A run that is far behind would be slow if each continue-as-new passed all its signals on. So a signal moves just twice:
into the backlog when the run that it came to continues, and out of it into the run that consumes it. The backlog's
rows are stored under the first run of the chain. Their `seq` and `event` are negative, which keeps them apart from
that run's own signals, and sorts them before everything that happens in a later run.
"""

from msgspec.structs import replace

from orchestrator.coordinator.batch import Batch
from orchestrator.model.state import Backlog, Run, Span, StoredSignal

FIRST = -(2**31) + 1
_NOTHING = Span(FIRST, 0)


def _first_run_id(run: Run) -> str:
    return run.info.first_run_id or run.id


def _span(run: Run, name: str) -> Span:
    return run.info.backlog.spans.get(name, _NOTHING) if run.info.backlog else _NOTHING


def read(batch: Batch, run: Run, name: str, first: int, last: int) -> list[StoredSignal]:
    """Return the run's signals of a name with these numbers, wherever their rows are."""
    span = _span(run, name)
    if not span.size:
        return batch.stored_signals(run.id, name, first, last)
    start = max(first, run.info.inbox[name][1])  # Those before it have been consumed, and so have moved.
    stop = min(last + 1, span.size)
    if start >= stop:
        return batch.stored_signals(run.id, name, first, last)
    rows = batch.stored_signals(_first_run_id(run), name, span.first + start, span.first + stop - 1)
    return [
        *batch.stored_signals(run.id, name, first, start - 1),
        *(replace(one, run_id=run.id, seq=one.seq - span.first) for one in rows),
        *batch.stored_signals(run.id, name, stop, last),
    ]


def row(batch: Batch, run: Run, name: str, seq: int) -> StoredSignal:
    """Return one signal as it is stored, for a caller that changes it in place."""
    span = _span(run, name)
    run_id, seq = (
        (_first_run_id(run), span.first + seq) if run.info.inbox[name][1] <= seq < span.size else (run.id, seq)
    )
    return batch.stored_signals(run_id, name, seq, seq)[0]


def holds(run: Run, signal: StoredSignal) -> bool:
    """Return whether an unconsumed signal's row is in the backlog."""
    return signal.seq < _span(run, signal.name).size


def remove(batch: Batch, run: Run, signal: StoredSignal) -> None:
    """Delete an unconsumed signal's row, because the signal is about to be stored elsewhere."""
    if holds(run, signal):
        batch.remove_signal(_first_run_id(run), signal.name, _span(run, signal.name).first + signal.seq)
    else:
        batch.remove_signal(run.id, signal.name, signal.seq)


def give_up(batch: Batch, run: Run) -> None:
    """The run's unconsumed signals belong to its successor now."""
    run.info.inbox = {name: [consumed, consumed] for name, (_, consumed) in run.info.inbox.items() if consumed}
    run.info.backlog = None
    batch.touch(run)


def pass_on(batch: Batch, old: Run, run: Run) -> None:
    """Give the new run the old one's unconsumed signals. Only those that came during the old run are read."""
    inbox, spans = old.info.inbox, {}
    order = old.info.backlog.order if old.info.backlog else FIRST
    # Otherwise the negative numbers have run out, so every signal is moved and numbered afresh.
    if order + sum(stored for stored, _ in inbox.values()) < 0:
        for name, (_, consumed) in inbox.items():
            if (span := _span(old, name)).size > consumed:
                spans[name] = Span(span.first + consumed, span.size - consumed)
    moving = [
        signal
        for name, (stored, consumed) in inbox.items()
        for signal in read(batch, old, name, consumed + spans.get(name, _NOTHING).size, stored - 1)
    ]
    for signal in moving:
        remove(batch, old, signal)
    order = order if spans else FIRST
    for signal in sorted(moving, key=lambda signal: signal.event):
        first, count = spans.get(signal.name, _NOTHING)
        batch.put_signal(run, replace(signal, run_id=_first_run_id(run), seq=first + count, event=order))
        spans[signal.name], order = Span(first, count + 1), order + 1
    give_up(batch, old)
    if spans:
        run.info.inbox = {name: [span.size, 0] for name, span in spans.items()}
        run.info.backlog = Backlog(spans, order)
