"""Marketing and the warehouse, as HTTP services.

Each worker process serves them itself, on a free loopback port. So the sample needs no setting, and
no request or input can choose the address that a worker calls.
"""

import os
import secrets
import threading
from functools import cache
from typing import NamedTuple

from flask import Flask, request
from flask.typing import ResponseReturnValue
from werkzeug.serving import WSGIRequestHandler, make_server

from orchestrator_samples.cart import lines
from orchestrator_samples.cart.lines import Domain, LineItem

REFUSALS = {
    (Domain.MARKETING, "fireworks"): "Marketing may not promote fireworks.",
    (Domain.WAREHOUSE, "piano"): "The warehouse has no piano in stock.",
}
FAILS_AFTER_STORING = (Domain.WAREHOUSE, "teapot")

_starting = threading.Lock()


class Address(NamedTuple):
    host: str
    port: int
    token: str


def address() -> Address:
    with _starting:
        return _serve(os.getpid())


class _Quiet(WSGIRequestHandler):
    def log_request(self, *_: object, **__: object) -> None:
        pass


@cache
def _serve(_pid: int) -> Address:
    token = secrets.token_hex()
    server = make_server("127.0.0.1", 0, _app(token), threaded=True, request_handler=_Quiet)
    threading.Thread(target=server.serve_forever, name="cart-partners", daemon=True).start()
    return Address(server.host, server.port, token)


def _app(token: str) -> Flask:
    app = Flask(__name__, static_folder=None)

    @app.route("/<any(marketing, warehouse):name>/lines/<key>", methods=["PUT", "DELETE"])
    def line(name: str, key: str) -> ResponseReturnValue:
        if not secrets.compare_digest(request.headers.get("Authorization", "").encode(), f"Bearer {token}".encode()):
            return "Only this process may call.", 403
        domain, item = Domain(name), LineItem.model_validate_json(request.get_data())
        if request.method == "DELETE":
            lines.remove(domain, key, item)
        elif refusal := REFUSALS.get((domain, item.sku)):
            return refusal, 409
        elif not lines.add(domain, key, item):
            return "This line has been rolled back.", 409
        elif (domain, item.sku) == FAILS_AFTER_STORING:
            return "Try again later.", 503
        return "", 204

    return app
