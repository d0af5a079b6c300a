"""Windows with an offset or a zone, and what is refused when a job is built."""

import re
from datetime import datetime, timedelta

import pytest

from streamlet import InvalidJob, JobFailed, Sliding, Tumbling
from streamlet.testing import Harness, run
from tests.windows.support import counting, job_of

DAY = timedelta(days=1)


def windows_of(window, *times):
    inputs = [["k", datetime.fromisoformat(time).timestamp()] for time in times]
    results = run(counting(window), {"in": inputs}, restart_after=1)["out"]
    return [tuple(at.isoformat(timespec="minutes") for at in (r.start, r.end)) for r in results]


@pytest.mark.parametrize(
    ("zone", "start", "end", "hours"),
    [
        ("America/New_York", "2024-03-10T00:00-05:00", "2024-03-11T00:00-04:00", 23),
        ("America/New_York", "2024-11-03T00:00-04:00", "2024-11-04T00:00-05:00", 25),
        ("Asia/Kolkata", "2024-01-01T00:00+05:30", "2024-01-02T00:00+05:30", 24),
        ("Australia/Lord_Howe", "2024-04-07T00:00+11:00", "2024-04-08T00:00+10:30", 24.5),
        # Its midnight was skipped; came twice; and the whole of the next day was skipped.
        ("America/Santiago", "2024-09-08T01:00-03:00", "2024-09-09T00:00-03:00", 23),
        ("America/Havana", "2024-11-03T00:00-04:00", "2024-11-04T00:00-05:00", 25),
        ("Pacific/Apia", "2011-12-29T00:00-10:00", "2011-12-31T00:00+14:00", 24),
    ],
)
def test_a_day_runs_from_one_local_midnight_to_the_next(zone, start, end, hours):
    first, moment = datetime.fromisoformat(start), timedelta(microseconds=1)
    last = first + timedelta(hours=hours) - moment
    times = [at.isoformat() for at in (first - moment, first, last, last + moment)]
    before, day, after = windows_of(Tumbling(DAY, zone=zone), *times)
    assert (before[1], day, after[0]) == (start, (start, end), end)


def test_an_offset_makes_weeks_start_on_monday():
    week = Tumbling(7 * DAY, offset=4 * DAY, zone="Europe/Berlin")
    assert windows_of(week, "2024-03-31T12:00Z") == [
        ("2024-03-25T00:00+01:00", "2024-04-01T00:00+02:00")
    ]


@pytest.mark.parametrize("offset", [-60, "-1m"])
def test_an_offset_may_be_negative(offset):
    assert windows_of(Sliding(1200, every=600, offset=offset), "2024-01-01T00:00Z") == [
        ("2023-12-31T23:49+00:00", "2024-01-01T00:09+00:00"),
        ("2023-12-31T23:59+00:00", "2024-01-01T00:19+00:00"),
    ]


@pytest.mark.parametrize("other", [{"zone": "Asia/Kolkata"}, {"offset": 60}])
def test_a_deploy_that_would_move_the_bounds_of_stored_windows_is_refused(other):
    with Harness(counting(Tumbling(DAY))) as h, pytest.raises(JobFailed, match="and is now Tumb"):
        h.restart(counting(Tumbling(DAY, **other)))


def unordered():
    return job_of(lambda k: k.process(print, state=int, in_order=list, id="p"), timed=False)


@pytest.mark.parametrize(
    ("build", "fix"),
    [
        (lambda: Tumbling(DAY, zone="America/New York"), 'a name such as "America/New_York"'),
        (lambda: Tumbling(DAY, zone="America"), "knows no time zone 'America': give a name"),
        (lambda: Tumbling(DAY, zone=""), "knows no time zone '': give a name"),
        (lambda: Tumbling(DAY, zone=-5), "knows no time zone -5: give a name"),
        (lambda: Tumbling(3600, zone="Asia/Kolkata"), "whole days.* shift them with offset="),
        (lambda: Tumbling(1.5 * DAY, zone="UTC"), "whole days.* leave the zone out"),
        (lambda: run(unordered(), {}), 'has in_order.* pass event_time= to source "in"'),
    ],
)
def test_what_cannot_work_is_refused_with_its_line_and_the_fix(build, fix):
    with pytest.raises(InvalidJob, match=rf"\({re.escape(__file__)}:\d+\).*{fix}"):
        build()
