"""A shopping cart that three domains each keep their own part of."""

from orchestrator_samples.cart.adding import add_line_item
from orchestrator_samples.cart.endpoints import routes

__all__ = ["add_line_item", "routes"]
