"""Work that needs the inside of an envelope waits while a hidden node has a worker look there.

The coordinator loads no large payload, and its process may lack the key to a sealed one. Any worker that has the key
can claim the hidden node, whatever code it has. coordinator/answering.py goes on once that worker has answered.
"""

from orchestrator.coordinator import nodes
from orchestrator.coordinator.batch import Batch
from orchestrator.model.spec import READER, MapSpec, Role, StartSpec
from orchestrator.model.state import FINAL, Node, NodeInfo, Run, State

BEGIN = -1
"""In `RunInfo.asking`, it stands where the index of an edge would."""


def to_begin(batch: Batch, run: Run, node: Node) -> None:
    nodes.move(batch, run, node, State.HELD)
    ask(batch, run, node, BEGIN)


def ask(batch: Batch, run: Run, node: Node, edge: int) -> None:
    run.info.asking.append((node.seq, edge))
    batch.touch(run)
    batch.load_nodes([(run.id, READER)])
    before = run.nodes.get(READER)
    if before is None or before.state in FINAL:
        spec = StartSpec("read", run.workflow, queue=_queue(batch, run, node), role=Role.HOOK)
        spec.priority = run.info.priority
        reader = Node(READER, spec, NodeInfo(token=before.info.token if before else 0, scheduled_at=batch.now))
        nodes.put(batch, run, reader)
        nodes.make_ready(batch, run, reader)


def _queue(batch: Batch, run: Run, node: Node) -> str:
    """Prefer a queue that the run needs anyway. A graph that its client built may have no worker on its own queue."""
    spec, last = node.spec, run.info.last_task
    own = spec.item.queue if isinstance(spec, MapSpec) and spec.item else spec.queue
    return own or (batch.node(run, last.seq).spec.queue if last else run.queue)


def after_close(batch: Batch, run: Run) -> None:
    run.info.asking = []
    [reader] = batch.lookup(run)([READER])
    nodes.move(batch, run, reader, State.CANCELED)
