"""The cart's HTTP routes and its page."""

from flask import Blueprint, Response

from orchestrator import Orchestrator
from orchestrator_samples.cart import lines
from orchestrator_samples.cart.adding import add_line_item
from orchestrator_samples.cart.lines import CartContents, LineItem
from orchestrator_samples.fields import Identifier
from orchestrator_samples.starting import SampleRun, start_once
from orchestrator_web.endpoints import Shape, endpoint, needs

TAG = "Cart sample"

sales = Blueprint("cart", __name__, url_prefix="/sales", static_folder="static")


def routes(_: Orchestrator) -> Blueprint:
    return sales


class OfCart(Shape):
    cart_id: Identifier


@sales.post("/line-items")
@needs("client")
@endpoint(TAG, {202: SampleRun}, 409)
def start_adding_line_item(json: LineItem) -> Response:
    """Add a line item. Repeating the request is safe."""
    return start_once(add_line_item(json), json)


@sales.get("/cart")
@needs("viewer")
@endpoint(TAG, {200: CartContents})
def show_cart(query: OfCart) -> CartContents:
    """A cart's version, and its lines as each domain has them."""
    return lines.contents(query.cart_id)


@sales.get("/app")
@needs("viewer")
def page() -> Response:
    response = sales.send_static_file("cart.html")
    response.headers["Content-Security-Policy"] = "default-src 'self'; img-src data:"
    return response
