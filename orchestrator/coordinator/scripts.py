"""Scripts are graphs that grow. The start node stays open, and is claimed whenever the script has news."""

from msgspec.structs import replace

from orchestrator.coordinator import advance, blocks, fixing, nodes, signals
from orchestrator.coordinator.batch import Batch
from orchestrator.model.commands import Decision, ScriptView
from orchestrator.model.events import EventType
from orchestrator.model.spec import ROOT, Kind, Role
from orchestrator.model.state import FINAL, Node, Run, ScriptInfo, State, StoredSignal

SIGNALS_PER_DECISION = 200


def view(batch: Batch, run: Run, node: Node) -> ScriptView:
    script, root = replace(run.info.script or ScriptInfo()), batch.node(run, ROOT).info
    waiting: list[StoredSignal] = []
    if node.spec.kind is Kind.START:
        for name in script.handles:
            waiting += signals.oldest(batch, run, name, SIGNALS_PER_DECISION)
        waiting = [replace(signal) for signal in sorted(waiting, key=lambda signal: signal.event)]
        if script.awaited is not None and batch.node(run, script.awaited).state not in FINAL:
            # An outcome that comes from now on is for a later decision, which sees the signals that came before it.
            script.awaited = None
    # The start node's key and time survive a reset, so that a script sees the same random numbers and clock.
    began = root.scheduled_at if run.info.script else root.started_at
    return ScriptView(script, run.queue, root.key or run.id, began or 0, run.info.size, waiting, run.info.format)


def decide(batch: Batch, run: Run, root: Node, decision: Decision) -> bool:
    """Apply what the script decided, unless the run has moved on since the script looked."""
    script = run.info.script or ScriptInfo()
    stale = decision.base != script.decisions or (decision.specs and decision.size != run.info.size)
    if stale or not _still_unconsumed(run, decision):
        nodes.make_ready(batch, run, root)
        return False
    if run.info.script is None:  # The script's clock starts now, after any delay or wait for a slot.
        root.info.scheduled_at = root.info.started_at
    run.info.script = script
    root.info.failures = root.info.losses = 0
    if root.info.failure:
        blocks.clear(batch, run, root)
    fixing.store(batch, run, decision.fixes)
    script.decisions += 1
    script.yield_number, script.awaited, script.handles = decision.yield_number, decision.awaited, decision.handles
    script.flags = {**script.flags, **decision.flags}
    run.info.published.update(decision.published)
    if decision.stage not in (None, run.info.stage):
        run.info.stage = decision.stage
        batch.record(run, EventType.STAGE, detail=decision.stage)
    for handled in decision.handled:
        [signal] = signals.oldest(batch, run, handled.name)
        signal.yield_number, signal.reply = handled.yield_number, handled.reply
        signals.consume(batch, run, signal, ROOT)
    if decision.met is not None and (met := batch.node(run, decision.met)).state not in FINAL:
        nodes.settle(batch, run, met, State.SUCCEEDED)
    for node in nodes.add(batch, run, decision.specs):
        if node.spec.kind is Kind.CONDITION and node.spec.timeout == 0:
            nodes.settle(batch, run, node, State.SUCCEEDED)
        elif not node.spec.indegree and node.spec.role is Role.STEP:
            batch.reached.append((run, node))
    if decision.failure:
        nodes.fail(batch, run, root, decision.failure)
    elif decision.awaited is None:
        run.info.result, script.next_args = ROOT, decision.next_args
        nodes.settle(batch, run, root, State.SUCCEEDED, decision.result)
    else:
        nodes.wait(batch, run, root, None)
        if batch.node(run, decision.awaited).state in FINAL or _has_signals(run, script):
            signals.rouse_script(batch, run)
    return True


def _still_unconsumed(run: Run, decision: Decision) -> bool:
    names = [handled.name for handled in decision.handled]
    return all(signals.unconsumed(run, name) >= names.count(name) for name in set(names))


def _has_signals(run: Run, script: ScriptInfo) -> bool:
    return any(signals.unconsumed(run, name) for name in script.handles)


def decide_ahead(batch: Batch, run: Run, node: Node, decision: Decision) -> bool:
    """Apply a decision that a worker made from an outcome before its commit, which saves a transaction."""
    advance.drain(batch)
    script = run.info.script
    if script is None or run.info.ending or node.state is not State.SUCCEEDED or _has_signals(run, script):
        return False
    root = batch.node(run, ROOT)
    return root.state is State.READY and decide(batch, run, root, decision)
