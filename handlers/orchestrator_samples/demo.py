"""`orchestrator demo`."""

import os

import click

from orchestrator.cli.engines import process_engine
from orchestrator_samples import TIME_SCALE
from orchestrator_web.commands import serve, server_options

MODULES = [
    "orders.order",
    "orders.email",
    "orders.payment",
    "orders.consignment",
    "orders.endpoints",
    "bank",
    "cart",
    "fibonacci",
    "onboarding",
]
TRY = [
    """{curl} {url}/place-order -H 'Content-Type: application/json' -d '{"orderId":"1001"}'""",
    "{curl} -X POST '{url}/payment?orderId=1001'",
    "{curl} -X POST '{url}/shipment?orderId=1001'",
    "{curl} -X POST '{url}/customer-confirm?orderId=1001'",
    "{curl} '{url}/workflows/order-1001/result?wait=300'",
    "{curl} {url}/bank/transfers -d "
    """'{"requestId":"t1","source":{"bank":"A","number":1},"target":{"bank":"B","number":2},"amount":100}'""",
    "{url}/sales/app in a browser",
]


@click.command()
@server_options
@click.option(
    "--time-scale",
    type=click.FloatRange(0, 1000, min_open=True),
    default=1,
    envvar=TIME_SCALE,
    show_default=True,
    help="Multiplies the samples' durations. With 0.1, a delivery of two minutes takes 12 seconds.",
)
def demo(host: str, port: int, log_level: str, time_scale: float) -> None:
    """Run the samples and their routes, with everything in one process."""
    os.environ[TIME_SCALE] = str(time_scale)  # The samples read it as they are imported.
    engine = process_engine([f"{__package__}.{module}" for module in MODULES], log_level)
    serve(engine, "demo", host, port, TRY, work=engine.running())
