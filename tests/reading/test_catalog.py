"""Starts and signals by name, with and without the workflow's code."""

import pytest

from orchestrator import Invalid, Orchestrator
from tests.reading import flows
from tests.support import insides


@pytest.fixture(params=["own code", "recorded"])
def client(request, engine, database_url):
    insides.record_definitions(engine)
    with Orchestrator(flows if request.param == "own code" else flows.echo, database_url=database_url) as client:
        yield client


def test_an_empty_object_is_no_payload_only_for_a_signal_that_takes_none(client):
    run = client.start_by_name("gated")
    run.signal("go", {})
    assert run.describe().signals[0].input == []
    with pytest.raises(Invalid, match="payload of signal 'amount'"):
        run.signal("amount", {})


def test_an_unknown_workflow_or_parameter_is_refused_with_the_nearest_name(client):
    with pytest.raises(Invalid, match="Did you mean 'order'"):
        client.start_by_name("order\0", signal="go")
    with pytest.raises(Invalid, match="Did you mean 'number'"):
        client.start_by_name("order", {"numbr": 1})


def test_a_lone_argument_that_is_given_by_name_is_refused_with_the_remedy(client):
    with pytest.raises(Invalid, match="leave the name 'failures' out"):
        client.start_by_name("retried", {"failures": 0})
    with pytest.raises(Invalid) as other:
        client.start_by_name("retried", {"count": 0})
    assert "leave the name" not in str(other.value)
