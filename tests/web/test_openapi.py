import re

import hypothesis
import pytest
import schemathesis
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from orchestrator import Orchestrator
from orchestrator_web import create_app
from tests.orders.paths import ENDPOINTS, SERVICES
from tests.web import flows

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
# Made-up names are all refused at the door, so every other request gets these.
REAL = {"workflow_id": "w", "workflowId": "w", "workflowType": "echo", "node": "double", "orderId": "1"}


@pytest.fixture(scope="module")
def schema():
    with Orchestrator(flows, *SERVICES, ENDPOINTS, eager=True, token="t") as engine:
        engine.start(flows.gated(), id="w", signal=flows.go, payload=1)
        app = create_app(engine)

        def as_an_admin(environ, start_response):
            return app({**environ, "HTTP_AUTHORIZATION": "Bearer t"}, start_response)

        yield schemathesis.openapi.from_wsgi("/openapi.json", as_an_admin)


def test_every_app_gets_a_whole_document(client_of):
    for _ in range(2):
        with Orchestrator(flows, eager=True, token="t") as engine:
            answer = client_of(create_app(engine)).get("/openapi.json", headers={"Authorization": "Bearer t"})
        document = answer.json()
        assert set(re.findall(r'"#/components/schemas/([^"]+)"', answer.text)) <= set(document["components"]["schemas"])
        assert document["security"] == [{"token": []}]
        assert "/place-order" not in document["paths"]


def test_generated_requests_get_only_the_documented_answers(schema):
    schema.validate()
    operations = [found.ok() for found in schema.get_all_operations()]
    assert len(operations) > 30
    for operation in operations:
        fuzz(operation)


def fuzz(operation):
    cases = operation.as_strategy() | operation.as_strategy(schemathesis.GenerationMode.NEGATIVE)

    @hypothesis.settings(
        max_examples=12,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(cases, hypothesis.strategies.booleans())
    def send(case, real):
        for part in (case.path_parameters, case.query, case.body):
            if real and isinstance(part, dict):
                part.update({name: value for name, value in REAL.items() if name in part})
                part.pop("runId", None)
        case.call_and_validate(checks=CHECKS)

    send()
