"""The transfer as one would first write it. If the deposit fails, or the process dies before it, the money is gone."""

from uuid import uuid4

from orchestrator_samples.bank import network
from orchestrator_samples.bank.messages import TransferRequest


def naive_transfer(request: TransferRequest) -> None:
    network.withdraw(request.source, request.amount, str(uuid4()))
    network.deposit(request.target, request.amount, str(uuid4()))
