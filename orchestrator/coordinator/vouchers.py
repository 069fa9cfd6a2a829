"""A lease that has run out stays in force for as long as its worker's process is vouched for."""

from orchestrator.coordinator.batch import Batch
from orchestrator.model.state import NodeInfo
from orchestrator.model.vouchers import ClaimId, Voucher


def covering(batch: Batch, claim: ClaimId, holder: NodeInfo) -> Voucher | None:
    voucher = batch.source.voucher(holder.worker, holder.process) if holder.worker else None
    return voucher if voucher and voucher.covers(claim, batch.now) else None
