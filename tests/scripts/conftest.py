import pytest


@pytest.fixture(params=["kept", "replayed"])
def workflows(workflows, request):
    """Every test must pass both with the generator kept in memory and with a replay at each yield."""
    if request.param == "replayed":
        workflows.replay_every_yield()
    return workflows
