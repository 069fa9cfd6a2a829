"""The signed webhook of docs/alerts.md, against a real receiver."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import ModuleType

from orchestrator import minutes
from tests.docs.test_examples import blocks
from tests.support.processes import ROOT


def test_the_receiver_can_trust_and_deduplicate_what_it_gets(request, monkeypatch):
    recipe, received = ModuleType("recipe"), []
    monkeypatch.setitem(sys.modules, "recipe", recipe)
    exec("\n".join(blocks(ROOT / "docs" / "alerts.md", "python")), vars(recipe))

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(503 if len(received) == 1 else 204)
            self.end_headers()

    workflows = request.getfixturevalue("workflows")
    with recipe.engine, HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("WEBHOOK_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("WEBHOOK_SECRET", "s3cret")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        workflows.load(recipe.webhook)
        workflows.start(recipe.checkout(), id="order-8")
        workflows.advance(minutes(10))
        server.shutdown()
    (refused, _), (headers, body) = received
    assert refused["Webhook-Id"] == headers["Webhook-Id"]
    assert json.loads(body).items() >= {"workflow_id": "order-8", "status": "FAILED"}.items()
    assert recipe.is_genuine(headers, body)
    assert not recipe.is_genuine(headers, body.replace(b"FAILED", b"COMPLETED"))
    assert not recipe.is_genuine({}, body)
