"""Transfers between two unreliable banks, in which no money is ever lost or made."""

from orchestrator_samples.bank.endpoints import routes
from orchestrator_samples.bank.reporting import transfer_report
from orchestrator_samples.bank.transfers import transfer

__all__ = ["routes", "transfer", "transfer_report"]
