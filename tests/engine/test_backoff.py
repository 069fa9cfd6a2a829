from datetime import timedelta

import pytest

from orchestrator import DefinitionError, Retry, hours, minutes, seconds
from orchestrator.client.times import to_time
from orchestrator.coordinator.attempts import backoff
from orchestrator.model.bounds import LONGEST_DURATION, SECOND


@pytest.mark.parametrize("failures", [1, 2, 1025, 10**6, 2**31])
@pytest.mark.parametrize("factor", [1, 1.5, 2, 1e308])
@pytest.mark.parametrize("delay", [timedelta(0), timedelta.resolution, hours(1), LONGEST_DURATION])
@pytest.mark.parametrize("most", [minutes(5), LONGEST_DURATION])
def test_a_backoff_stays_within_its_policy_and_the_calendar(failures, factor, delay, most):
    spec = Retry(None, delay, factor, most).spec()
    shortest, longest = backoff(spec, failures, 0), backoff(spec, failures, 0.999)
    assert spec.delay <= shortest <= spec.max_delay
    assert shortest <= longest <= shortest * 1.1
    assert shortest <= backoff(spec, failures + 1, 0)
    assert (longest == 0) == (not delay)
    assert to_time(4_000_000_000 * SECOND + longest).year < 9200


def test_a_backoff_grows_by_its_factor_up_to_the_longest_delay():
    spec = Retry(None, seconds(2), 3, minutes(1)).spec()
    assert [backoff(spec, failures, 0) // SECOND for failures in range(1, 7)] == [2, 6, 18, 54, 60, 60]


@pytest.mark.parametrize("factor", [0.5, float("nan"), float("inf"), 10**400, "2"], ids=lambda one: str(one)[:5])
def test_a_factor_that_is_no_finite_number_from_one_is_refused(factor):
    with pytest.raises(DefinitionError, match="factor"):
        Retry(factor=factor)
