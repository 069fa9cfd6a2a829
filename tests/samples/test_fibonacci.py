import pytest

from orchestrator import Invalid
from orchestrator_samples import fibonacci as sample
from orchestrator_samples.fibonacci import fibonacci


def test_the_first_numbers_are_right(workflows):
    assert [workflows.result(fibonacci(n)) for n in range(8)] == [0, 1, 1, 2, 3, 5, 8, 13]


def test_each_smaller_number_is_a_child_workflow(workflows):
    workflows.result(fibonacci(6))

    assert len({call.workflow_id for call in workflows.calls()}) == 15


@pytest.mark.parametrize("n", [-1, 19])
def test_a_number_out_of_bounds_is_refused_however_it_is_started(workflows, serve, n):
    assert serve(sample).post("/fibonacci", json={"n": n}).status_code == 400
    with pytest.raises(Invalid, match="than or equal to"):
        workflows.start_by_name("Fibonacci", n)


def test_it_is_started_over_http(workflows, serve):
    started = serve(sample).post("/fibonacci", json={"n": 5})

    assert workflows.run(started.json["workflowId"]).result() == 5
