"""Tests that the next run time skips an excluded range in one step, and matches a scan of every slot."""

from datetime import timedelta

import pytest

from chalicelib.domain.common.time_types import MIN_TIMESTAMP
from chalicelib.domain.schedules.calendar_exclusions import CalendarExclusions
from chalicelib.domain.schedules.calendars import CalendarSpec
from chalicelib.domain.schedules.schedule import ScheduleTiming
from chalicelib.domain.schedules.slot_calculator import SlotCalculator
from tests.support.harness import parse_time


def test_listing_does_not_visit_each_excluded_slot(sqlite_harness, monkeypatch):
    sqlite_harness.admin.post("/calendars", {"name": "closed", "dates": ["2030-01-07", "2030-01-08"]})
    for index in range(10):
        sqlite_harness.create_job("*/5 * * * *", f"job {index}", skipCalendars=["closed"])
    get_next_slot, lookups = SlotCalculator.get_next_slot, []
    monkeypatch.setattr(
        SlotCalculator, "get_next_slot", lambda *arguments: lookups.append(1) or get_next_slot(*arguments)
    )

    assert {job["nextRunTime"] for job in sqlite_harness.admin.list_all("/jobs")} == {"2030-01-09T00:00:00Z"}
    assert len(lookups) <= 10 * 5


@pytest.mark.parametrize("schedule", ["*/5 * * * *", "0 0 * * *", "30 2 * * *"])
@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "Asia/Kathmandu"])
def test_next_open_slot_matches_linear_scan(schedule, zone):
    calendar = CalendarSpec.model_validate(
        {
            "name": "closed",
            "dates": ["03-29", "03-30"],
            "windows": [{"days": ["sun", "mon"], "from": "22:00", "to": "02:35"}, {"from": "12:00", "to": "12:05"}],
            "periods": [{"from": "2030-03-31T00:00:00Z", "to": "2030-03-31T01:10:00Z"}],
        }
    )
    exclusions, calculator = (
        CalendarExclusions([calendar], zone),
        SlotCalculator.from_timing(ScheduleTiming(schedule=schedule, time_zone=zone), MIN_TIMESTAMP, ()),
    )
    for hour in range(0, 6 * 24, 5):
        after = parse_time("2030-03-28 00:00") + timedelta(hours=hour)
        expected = next(
            slot for slot in calculator.iterate_slots(after) if not calendar.get_exclusion_reason(slot, zone)
        )
        assert exclusions.find_included_slot(calculator, after) == expected
