"""The consignment service."""

from orchestrator import Node, Start, any_of, current, minutes, sleep
from orchestrator_samples import scaled
from orchestrator_samples.orders import contracts, outside
from orchestrator_samples.orders.banners import announce, banner
from orchestrator_samples.orders.contracts import Delivery, customer_confirmed, shipment_dispatched

DELIVERY_TIME = scaled(minutes(2))
CONFIRMATION_WINDOW = scaled(minutes(1))


@contracts.consignment.implement
def consignment(start: Start, order_id: str) -> Node[Delivery]:
    started = start.stage("WAITING_FOR_SHIPMENT", log=banner(":", f"CONSIGNMENT STARTED {order_id}"))
    shipped = started.then(shipment_dispatched.wait()).log(banner("|", f"SHIPMENT RECEIVED {order_id}"))
    on_its_way = shipped.stage("OUT_FOR_DELIVERY", log=banner("/", f"OUT FOR DELIVERY {order_id}"))
    delivery = on_its_way.then(sleep(DELIVERY_TIME)).then(contracts.check_shipping(order_id))

    delivery.when(Delivery.UNDELIVERED).stage("UNDELIVERED", log=banner("]", f"UNDELIVERED {order_id}"))

    arrived = delivery.when(Delivery.DELIVERED)
    asked = arrived.stage("DELIVERED_WAITING_FOR_CUSTOMER", log=banner(".", f"DELIVERED {order_id}"))
    answer = asked.then(customer_confirmed.wait(timeout=CONFIRMATION_WINDOW))
    any_of(
        answer.received.log(banner('"', f"CUSTOMER CONFIRMED {order_id}")),
        answer.timed_out.log(banner('"', f"CUSTOMER CONFIRM TIMEOUT {order_id}")),
    ).stage("COMPLETE", log=banner("'", f"CONSIGNMENT COMPLETE {order_id}"))
    return delivery


@contracts.check_shipping.implement
def check_shipping(order_id: str) -> Delivery:
    outside.fail_first_attempt("checkShipping", order_id)
    delivered = outside.is_delivered(order_id)
    announce("(", f"checkShipping {order_id} -> {str(delivered).lower()} (attempt={current().attempt})")
    return Delivery.DELIVERED if delivered else Delivery.UNDELIVERED
