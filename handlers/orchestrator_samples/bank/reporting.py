"""A report that runs for ever, and counts the finished transfers."""

from orchestrator import Signal, Steps, Update, continue_as_new, current_script, script, until
from orchestrator_samples.bank.messages import TransferRequest
from orchestrator_web.endpoints import Shape

REPORT_ID = "transfer-report"
SIGNALS_PER_RUN = 500


class TransferTotals(Shape):
    transfers: int = 0
    amount: int = 0
    largest: int = 0


transfer_finished = Signal("transferFinished", TransferRequest)
close_period = Update("closePeriod", type(None), TransferTotals)


@script(name="TransferReport", queue="bank", id=REPORT_ID)
def transfer_report(carried: TransferTotals | None = None) -> Steps[None]:
    """Keep the totals of the finished transfers."""
    run = current_script()
    totals, heard = carried or TransferTotals(), 0

    def change(new: TransferTotals) -> TransferTotals:
        nonlocal totals, heard
        old, totals, heard = totals, new, heard + 1
        run.publish("totals", totals)
        return old

    def count(request: TransferRequest) -> None:
        largest = max(totals.largest, request.amount)
        change(TransferTotals(transfers=totals.transfers + 1, amount=totals.amount + request.amount, largest=largest))

    run.publish("totals", totals)
    run.on(transfer_finished, count)
    run.on(close_period, lambda _: change(TransferTotals()))
    yield from until(lambda: heard >= SIGNALS_PER_RUN)
    # A new run keeps the history short. It gets the signals that this one has not handled.
    yield from continue_as_new(transfer_report(totals))
