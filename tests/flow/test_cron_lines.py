from datetime import datetime, timedelta
from itertools import islice
from random import Random

import pytest
from celery import Celery
from celery.schedules import crontab
from cronsim import CronSim

from orchestrator import DefinitionError, Schedule
from orchestrator.model.cron import times_after
from orchestrator.model.timetable import timetable
from tests.flow import flows

NEW_YEAR = datetime(2030, 1, 1)
DAYS = ["sun", "Monday", "TUES", "wed", "thurs", "FRIDAY", "Sat"]
MONTHS = ["jan", "February", "MAR", "apr", "May", "JUNE", "jul", "aug", "sep", "oct", "Nov", "dec"]


def times(cron, count=60):
    table = timetable(cron, None, "UTC")
    return [table.local(time).replace(tzinfo=None) for time in islice(table.after(table.instant(NEW_YEAR)), count)]


def draw_field(random, values, names=()):
    def value():
        return random.choice(names) if names and random.random() < 0.5 else random.choice(values)

    def term():
        step = random.randint(1, 5)
        return random.choice([f"{value()}", f"{value()}-{value()}", f"{value()}-{value()}/{step}", f"*/{step}", "*"])

    return ",".join(term() for _ in range(random.randint(1, 3)))


def test_each_field_means_what_it_does_to_celery():
    random = Random(1)
    for _ in range(500):
        minute, hour, day = (draw_field(random, values) for values in (range(60), range(24), range(1, 29)))
        month = draw_field(random, range(1, 13), [name[:3] for name in MONTHS])
        weekday = draw_field(random, range(7), DAYS)
        theirs = crontab(minute=minute, hour=hour, day_of_month=day, month_of_year=month, day_of_week=weekday)
        line = f"{minute} {hour} {day} {month} {weekday}"
        ours = times_after(line, NEW_YEAR)
        assert (ours.minutes, ours.hours, ours.days) == (theirs.minute, theirs.hour, theirs.day_of_month), line
        assert (ours.months, {day % 7 for day in ours.weekdays}) == (theirs.month_of_year, theirs.day_of_week), line


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("0 9 * * Monday-friday", "0 9 * * 1-5"),
        ("0 9 * * fri-mon", "0 9 * * 5,6,0,1"),
        ("0 9 * * mon-sun", "0 9 * * *"),
        ("0 9 * * sat-7", "0 9 * * 6,0"),
        ("0 9 * * 7-2", "0 9 * * 0-2"),
        ("0 9 * * fri-tue/2", "0 9 * * 5,0,2"),
        ("0 9 * * mon, wed", "0 9 * * 1,3"),
        ("0 9 * * friday#2", "0 9 * * 5#2"),
        ("0\t22-2 * * *", "0 0,1,2,22,23 * * *"),
        ("0 0 1 November-feb,sept *", "0 0 1 1,2,9,11,12 *"),
        ("58-1 0 0 * * *", "0,1,58,59 0 0 * * *"),
    ],
)
def test_a_line_may_have_names_and_ranges_that_wrap(written, plain):
    assert times(written) == times(plain)


@pytest.mark.parametrize("line", ["0 0 13 * FRI", "0 0 */2 * mon", "0 0 L JUL *", "0 0 LW * *", "0 0 * * 5L,mon/2"])
def test_a_line_that_cronsim_reads_by_itself_keeps_its_times(line):
    assert times(line) == list(islice(CronSim(line, NEW_YEAR), 60))


@pytest.mark.parametrize("line", ["0 25-2 * * *", "0 0 * * mo", "0 0 * * month", "0 0 * mon *", "0 0 * * 6-1/0"])
def test_a_wrong_name_or_range_is_refused(line):
    with pytest.raises(DefinitionError, match="is wrong: bad"):
        times(line)


def test_a_celery_crontab_keeps_its_zone_and_needs_both_of_its_days_to_match():
    with Celery(set_as_current=False) as app:
        app.conf.timezone = "Europe/Paris"
        first_monday = crontab(minute=0, hour=9, day_of_month="1-7", day_of_week="mon", app=app)
        table = Schedule("s", flows.plain(), cron=first_monday).spec.timetable
    assert table.zone == "Europe/Paris"
    days = (NEW_YEAR + timedelta(days=n, hours=9) for n in range(365))
    assert times(table.cron, 12) == [day for day in days if day.day <= 7 and day.weekday() == 0]
