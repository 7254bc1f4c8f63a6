"""Checks the day-by-day slot calculation against a reference daemon that reads the wall clock every minute."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chalicelib.domain.schedules.cron.parsing import parse_cron
from chalicelib.domain.schedules.time_zones import load_zone

MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)

TRANSITIONS = [
    ("America/New_York", "2027-03-14T07:00Z"),
    ("America/New_York", "2027-11-07T06:00Z"),
    ("Europe/Dublin", "2027-10-31T01:00Z"),  # Negative daylight saving time.
    ("Antarctica/Troll", "2027-03-28T01:00Z"),  # The offset changes by two hours.
    ("Antarctica/Troll", "2027-10-31T01:00Z"),
    ("Australia/Lord_Howe", "2027-10-02T15:30Z"),  # The offset changes by half an hour.
    ("Australia/Lord_Howe", "2027-04-03T15:00Z"),
    ("Pacific/Chatham", "2027-09-25T14:00Z"),  # The transition is at 02:45.
    ("America/Santiago", "2027-09-05T04:00Z"),  # Midnight is skipped.
    ("America/Santiago", "2027-04-04T03:00Z"),  # The day's last hour repeats.
    ("America/Havana", "2027-11-07T05:00Z"),  # Midnight occurs twice.
    ("America/Nuuk", "2027-03-28T01:00Z"),  # The day's last hour is skipped.
    ("America/St_Johns", "2006-10-29T02:31Z"),  # The clock moves from 00:01 back to the previous day.
    ("Antarctica/Casey", "2010-03-04T15:00Z"),  # The clock moves from 02:00 back to the previous day.
    ("Pacific/Apia", "2011-12-30T10:00Z"),  # A whole day is skipped.
    ("Pacific/Kwajalein", "1969-09-30T13:00Z"),  # 23 hours repeat.
]

# Maps the text of each cron field to its meaning, defined independently of the parser.
MINUTES = {"*": range(60), "*/20": [0, 20, 40], "0": [0], "30": [30], "0,1,45,59": [0, 1, 45, 59], "0-59": range(60)}
HOURS = {"*": range(24), "*/2": range(0, 24, 2), "0-23": range(24), "0,23": [0, 23], "1-3": [1, 2, 3]}
HOURS |= {str(hour): [hour] for hour in (0, 1, 2, 3, 12, 23)}
DATES = {
    "*": lambda local_time: True,
    "*/2": lambda local_time: local_time.day % 2 == 1,
    "2-30/2": lambda local_time: local_time.day % 2 == 0,
    "4,L": lambda local_time: local_time.day == 4 or (local_time + DAY).day == 1,
}
WEEKDAYS = {
    "*": lambda local_time: True,
    "*/2": lambda local_time: local_time.isoweekday() in (7, 2, 4, 6),
    "7": lambda local_time: local_time.isoweekday() == 7,
    "fri-sat": lambda local_time: local_time.isoweekday() in (5, 6),
    "0#1,6#4": lambda local_time: (
        (local_time.isoweekday() == 7 and local_time.day <= 7)
        or (local_time.isoweekday() == 6 and 22 <= local_time.day <= 28)
    ),
}


def sample_wall_clock(transition, time_zone):
    moments = [transition + minutes * MINUTE for minutes in range(-2 * 1440, 2 * 1440 + 1)]
    return [(moment, moment.astimezone(time_zone).replace(tzinfo=None)) for moment in moments]


def simulate_daemon(minute, hour, date, weekday, samples):
    combine_day_matches = all if "*" in (date[0], weekday[0]) else any

    def is_due(local_time):
        time_matches = local_time.minute in MINUTES[minute] and local_time.hour in HOURS[hour]
        return time_matches and combine_day_matches([DATES[date](local_time), WEEKDAYS[weekday](local_time)])

    if "*" in (minute[0], hour[0]):
        return [moment for moment, wall_time in samples[1:] if is_due(wall_time)]
    slots, last_checked = [], samples[0][1]
    for moment, wall_time in samples:
        has_due_slot = False
        while last_checked < wall_time:
            last_checked += MINUTE
            has_due_slot = has_due_slot or is_due(last_checked)
        if has_due_slot:
            slots.append(moment)
    return slots


@pytest.mark.parametrize(("zone_name", "transition_text"), TRANSITIONS)
def test_slots_match_reference_daemon_across_offset_transition(zone_name, transition_text):
    time_zone, transition = load_zone(zone_name), datetime.fromisoformat(transition_text)
    samples = sample_wall_clock(transition, time_zone)
    assert [
        now
        for (_, previous_wall_time), (now, wall_time) in pairwise(samples)
        if wall_time - previous_wall_time != MINUTE
    ] == [transition]
    start, end = samples[0][0], samples[-1][0]
    moments = st.one_of(
        st.integers(-180, 180).map(lambda minutes: transition + minutes * MINUTE),
        st.datetimes(start.replace(tzinfo=None), end.replace(tzinfo=None), timezones=st.just(UTC)),
    )

    @settings(max_examples=40)
    @given(st.tuples(*(st.sampled_from(list(field)) for field in (MINUTES, HOURS, DATES, WEEKDAYS))), moments, moments)
    def check_expression(fields, first_bound, second_bound):
        cron, slots = parse_cron("{} {} {} * {}".format(*fields)), simulate_daemon(*fields, samples)
        assert cron.get_latest_slots(start, end, time_zone, len(samples)) == slots

        after, through = sorted([first_bound, second_bound])
        later_slots = [slot for slot in slots if slot > after]
        slots_in_range = [slot for slot in later_slots if slot <= through]
        next_slot = cron.get_next_slot(after, time_zone)
        assert (next_slot == later_slots[0]) if later_slots else (next_slot > end)
        assert cron.count_slots(after, through, time_zone) == len(slots_in_range)
        assert cron.get_latest_slots(after, through, time_zone, 3) == slots_in_range[-3:]
        assert cron.get_latest_slots(after, through, time_zone, 0) == []

    check_expression()
