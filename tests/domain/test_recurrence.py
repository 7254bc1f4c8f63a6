"""The contract of the `Recurrence` protocol, checked for each implementation."""

from datetime import UTC, datetime, timedelta
from itertools import combinations

import pytest

from chalicelib.domain.schedules.cron.offset_transitions import to_datetime
from chalicelib.domain.schedules.schedule import ScheduleTiming
from chalicelib.domain.schedules.slot_calculator import SlotCalculator
from chalicelib.domain.schedules.time_zones import load_zone

ZONE = load_zone("Europe/Berlin")
START, END = datetime(2030, 1, 1, tzinfo=UTC), datetime(2030, 1, 4, tzinfo=UTC)
DAILY_SLOTS = [datetime(2030, 1, day, 8, tzinfo=UTC) for day in (1, 2, 3)]

# Each row has the timing fields, their slots in (START, END] and their description.
RECURRENCES = [
    pytest.param({"schedule": "0 9 * * *"}, DAILY_SLOTS, "At 09:00, every day", id="cron"),
    pytest.param({"run_at": DAILY_SLOTS[1]}, [DAILY_SLOTS[1]], "Once, at 2030-01-02T08:00:00Z", id="one-time"),
    pytest.param({}, [], "Only on request", id="none"),
]
pytestmark = pytest.mark.parametrize(("fields", "slots", "description"), RECURRENCES)


def test_methods_agree_on_slots_of_every_range(fields, slots, description):
    recurrence = ScheduleTiming(**fields).build_recurrence()
    bounds = sorted({START, END, *DAILY_SLOTS, *(slot - timedelta(microseconds=1) for slot in DAILY_SLOTS)})
    for after, through in combinations(bounds, 2):
        expected = [slot for slot in slots if after < slot <= through]
        next_slot, days = recurrence.get_next_slot(after, ZONE), recurrence.get_slots_by_day(after, through, ZONE)
        assert ([next_slot] if next_slot and next_slot <= through else []) == expected[:1]
        assert recurrence.count_slots(after, through, ZONE) == len(expected)
        assert recurrence.get_latest_slots(after, through, ZONE, 2) == expected[-2:]
        assert recurrence.get_latest_slots(after, through, ZONE, 0) == []
        assert [to_datetime(origin + second) for origin, seconds in days for second in seconds] == expected


def test_timing_agrees_with_its_recurrence(fields, slots, description):
    timing = ScheduleTiming(**fields)
    assert timing.describe_schedule() == description
    assert timing.has_schedule == bool(slots)
    assert timing.build_recurrence().is_repeating == (len(slots) > 1)


def test_unbounded_calculator_keeps_only_repeating_slots(fields, slots, description):
    timing = ScheduleTiming(**fields, time_zone=ZONE.key, one_time_launch=True, start_no_earlier_time=END)
    calculator = SlotCalculator.from_unbounded_timing(timing, ())
    assert list(calculator.iterate_slots(START, END)) == (slots if len(slots) > 1 else [])
