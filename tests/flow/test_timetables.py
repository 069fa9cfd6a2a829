from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import pytest

from orchestrator import DefinitionError, Limit, Rate, Schedule, Start, graph, hours, minutes, seconds, task
from orchestrator.model.bounds import SECOND
from orchestrator.model.timetable import timetable
from tests.flow import flows

NEW_YORK = ZoneInfo("America/New_York")
SHORT_DAY, LONG_DAY = datetime(2030, 3, 10, tzinfo=NEW_YORK), datetime(2030, 11, 3, tzinfo=NEW_YORK)


@pytest.mark.parametrize("day", [SHORT_DAY, LONG_DAY], ids=["short", "long"])
@pytest.mark.parametrize("cron", ["30 2 * * *", "30 1 * * *", "0,30 1-3 * * *", "*/15 * * * *", "@hourly"])
def test_the_next_time_is_the_same_from_whatever_moment_it_is_asked(cron, day):
    table = timetable(cron, None, NEW_YORK.key)
    midnight = table.instant(day)
    times = list(table.between(midnight - 1, midnight + 30 * 3600 * SECOND))
    for asked in range(midnight, midnight + 5 * 3600 * SECOND, 450 * SECOND):
        assert next(table.after(asked)) == min(time for time in times if time > asked)
        assert table.latest(midnight - 1, asked) == max((time for time in times if time <= asked), default=None)


def test_an_interval_keeps_to_round_times():
    table = timetable(None, minutes(15), None)
    asked = table.instant(datetime(2030, 1, 1, 9, 7, 3))
    assert table.local(next(table.after(asked))) == datetime(2030, 1, 1, 9, 15, tzinfo=UTC)


def test_a_cron_line_may_be_typed_loosely():
    assert timetable(" 30\t2 *  * mon-fri\n", None, None) == timetable("30 2 * * mon-fri", None, "UTC")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "* * *"}, "wrong number of fields"),
        ({"cron": ""}, "wrong number of fields"),
        ({"cron": "@reboot"}, "wrong number of fields"),
        ({"cron": "0 0 30 2 *"}, "bad day-of-month"),
        ({"cron": "*/0 * * * *"}, "bad minute"),
        ({"cron": "1," * 1000}, "up to 1,000 characters"),
        ({"cron": "@daily", "timezone": "america/new york"}, "Did you mean 'America/New_York'"),
        ({"cron": "@daily", "timezone": "+02:00"}, "IANA name"),
        ({}, "either a cron line or an interval"),
        ({"cron": "@daily", "every": hours(1)}, "not both"),
        ({"every": 60}, "must be a timedelta"),
        ({"every": seconds(0.5)}, "whole number of seconds"),
        ({"every": hours(24), "timezone": "Europe/Paris"}, "use a cron line"),
        ({"every": hours(1), "overlap": "buffer"}, "one of skip, queue, allow, cancel"),
        ({"every": hours(1), "missed": True}, "one of latest, skip, all"),
        ({"cron": "@daily", "time_zone": "UTC"}, "Did you mean 'timezone'"),
    ],
)
def test_a_bad_schedule_is_refused_at_its_line_with_the_reason(options, reason):
    with pytest.raises(DefinitionError, match=rf"test_timetables.py, line \d+: Schedule 's': .*{reason}"):
        Schedule("s", flows.plain(), **options)


@graph
def by_date(start: Start, day: date) -> None:
    pass


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (flows.plain, "needs a call of a @graph or @script"),
        (flows.note("a task"), "needs a call of a @graph or @script"),
        (lambda at: by_date(at), "day"),
        (lambda at: by_date(at.date()), "time to the workflow whole"),
        (lambda at: flows.plain(f"{at}"), "time to the workflow whole"),
    ],
)
def test_a_schedule_needs_a_call_that_can_be_made(call, reason):
    with pytest.raises(DefinitionError, match=reason):
        Schedule("s", call, cron="@daily")


def charge(customer: str) -> None:
    pass


@pytest.mark.parametrize(
    ("declare", "reason"),
    [
        (lambda: Limit(0), "whole number from 1"),
        (lambda: Rate(5, per=seconds(0)), "longer than zero"),
        (lambda: task(charge, limit=3), r"Limit\(3\)"),
        (lambda: task(charge, limit=Limit(1, key="{custmer}")), "Did you mean 'customer'"),
        (lambda: task(charge, priority=101), "from 0 to 100"),
    ],
)
def test_a_bad_limit_is_refused_where_it_is_declared(declare, reason):
    with pytest.raises(DefinitionError, match=reason):
        declare()
