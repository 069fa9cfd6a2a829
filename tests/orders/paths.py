"""Every way that an order can go, for tests to drive in any mode."""

from dataclasses import dataclass

PLACED, PAID, CANCELLED = (f"Send{what}Notification" for what in ("OrderPlaced", "PaymentCompleted", "OrderCancelled"))
SERVICES = [f"orchestrator_samples.orders.{service}" for service in ("order", "email", "payment", "consignment")]
ENDPOINTS = "orchestrator_samples.orders.endpoints"


@dataclass(frozen=True)
class Path:
    order_id: str
    posts: str  # sent straight after the order is placed
    activities: list[str]
    step: str
    glyphs: str  # of the workflows and their activities, in order
    delivery: str | None = None
    status: str = "COMPLETED"

    def drive(self, http):
        assert http.post("/place-order", json={"orderId": self.order_id}).status_code == 202
        for post in self.posts.split():
            assert http.post(f"/{post}?orderId={self.order_id}").status_code == 202

    def check(self, http):
        order = f"/workflows/order-{self.order_id}"
        assert http.get(f"{order}/result?wait=900").json()["status"] == self.status
        assert http.get(f"{order}/query?name=currentStep").json()["result"] == self.step
        activities = http.get(order).json()["activities"]
        assert [activity["type"] for activity in activities] == self.activities
        assert [activity["attempt"] for activity in activities] == [1 + (a == "CheckPayment") for a in self.activities]
        consignment = http.get(f"/workflows/consignment-{self.order_id}/result")
        if PAID in self.activities:
            assert consignment.json()["result"] == self.delivery
        else:
            assert consignment.status_code == 404


PATHS = {
    "paid, shipped and confirmed": Path(
        "1001", "payment shipment customer-confirm", [PLACED, PAID], "COMPLETE", "*#@+:|/\\(.\"'$", "DELIVERED"
    ),
    "never confirmed": Path("1002", "payment shipment", [PLACED, PAID], "COMPLETE", "*#@+:|/\\(.\"'$", "DELIVERED"),
    "shipped before the gateway confirms the payment": Path(
        "2000",
        "shipment customer-confirm",
        [PLACED, "CheckPayment", PAID],
        "COMPLETE",
        "*#!\\=+:|/\\(.\"'$",
        "DELIVERED",
    ),
    "never paid": Path("2001", "", [PLACED, "CheckPayment", "CancelOrder", CANCELLED], "CANCELLED", "*#!\\=~-$"),
    "lost and refunded": Path(
        "2009",
        "payment shipment",
        [PLACED, PAID, "RefundPayment", CANCELLED],
        "CANCELLED",
        "*#@+:|/\\(])-$",
        "UNDELIVERED",
    ),
}
HAPPY = PATHS["paid, shipped and confirmed"]
NEVER_SHIPPED = Path(
    "9998", "", [PLACED, "CheckPayment", PAID], "PAID_WAITING_FOR_CONSIGNMENT", "*#!\\=+:", status="TIMED_OUT"
)


def status(http, workflow_id, wait=60):
    return http.get(f"/workflows/{workflow_id}/result?wait={wait}").json()["status"]


def reset_and_pay(http, order_id):
    """Mends an order that was cancelled although the customer had paid."""
    order = f"/workflows/order-{order_id}"
    assert status(http, f"order-{order_id}", 900) == "COMPLETED"
    before = http.get(order).json()
    [event_id] = [each["resetEventId"] for each in before["activities"] if each["type"] == "CheckPayment"]

    reset = http.post("/reset-workflow", json={"orderId": order_id, "eventId": event_id, "reason": "reconciled"})
    assert reset.status_code == 200
    for post in ("payment", "shipment", "customer-confirm"):
        assert http.post(f"/{post}?orderId={order_id}").status_code == 202

    assert status(http, f"order-{order_id}", 900) == "COMPLETED"
    after = http.get(order).json()
    assert (after["runId"], after["firstRunId"]) == (reset.json()["runId"], before["runId"])
    assert [activity["type"] for activity in after["activities"]] == [PLACED, PAID]
    assert after["stage"] == "COMPLETE"
