from datetime import timedelta
from unittest.mock import patch

import pytest

from chalicelib.domain.common.validation import validate_document
from chalicelib.domain.schedules.calendar_exclusions import CalendarExclusions
from chalicelib.domain.schedules.calendars import CalendarSpec
from tests.support.harness import format_time, parse_time

NIGHT_WINDOW = {"windows": [{"days": ["fri"], "from": "22:00", "to": "06:00"}]}
FREEZE_PERIOD = {"periods": [{"from": format_time("09:00"), "to": format_time("10:00")}]}
SKIPPED_BY_CALENDAR = ("SKIPPED", "calendar")


def create_calendar(harness, **fields):
    return harness.admin.post("/calendars", {"name": "closed", **fields})


@pytest.mark.parametrize(
    ("fields", "zone", "excluded_time", "allowed_time"),
    [
        ({"dates": ["2030-01-08"]}, "UTC", "2030-01-08 23:59", "2030-01-09 00:00"),
        ({"dates": ["2030-01-08"]}, "Asia/Tokyo", "15:00", "14:59"),
        ({"dates": ["2030-01-08"], "timeZone": "Asia/Tokyo"}, "America/Denver", "15:00", "2030-01-08 15:00"),
        ({"dates": ["02-29"]}, "UTC", "2032-02-29 12:00", "2031-03-01 12:00"),
        (NIGHT_WINDOW, "UTC", "2030-01-11 22:00", "2030-01-11 05:00"),
        (NIGHT_WINDOW, "UTC", "2030-01-12 05:59", "2030-01-12 06:00"),
        (NIGHT_WINDOW, "Europe/Berlin", "2030-07-05 20:00", "2030-01-11 20:00"),
        ({"windows": [{"days": ["sun"]}]}, "Europe/Berlin", "2030-10-27 22:59", "2030-10-27 23:00"),
        (FREEZE_PERIOD, "Asia/Tokyo", "09:00", "10:00"),
        ({"holidays": ["de"]}, "Europe/Berlin", "2030-12-31 23:00", "2030-12-31 22:59"),
        ({"holidays": ["DE-BY"]}, "UTC", "2031-01-06 12:00", "8999-01-07 12:00"),
    ],
)
def test_exclusion_boundaries(fields, zone, excluded_time, allowed_time):
    spec = validate_document(CalendarSpec, {"name": "closed", **fields})
    assert spec.get_exclusion_reason(parse_time(excluded_time), zone)
    assert spec.get_exclusion_reason(parse_time(allowed_time), zone) is None


def test_invalid_calendar_error_names_field(sqlite_harness):
    invalid_values = {
        "dates": ["2030-02-29", "13-01", "24.12."],
        "holidays": ["XX", "MON", "MAY", "DE-", "DE-ZZ", "Germany", ""],
        "windows": [{"from": "9:00"}, {"to": "24:01"}, {"days": []}],
        "periods": [{"from": format_time("10:00"), "to": format_time("09:00")}],
    }
    for field, values in invalid_values.items():
        for value in values:
            problem = sqlite_harness.admin.post("/calendars", {"name": "closed", field: [value]}, status=400)
            assert f"{field}.0" in problem["detail"]
    freeze = {"name": "freeze", "windows": [{"from": format_time("09:00"), "to": format_time("10:00")}]}
    assert "`periods`" in sqlite_harness.admin.post("/calendars", freeze, status=400)["detail"]


def test_excluded_slot_is_skipped_as_previewed(harness):
    create_calendar(harness, windows=[{"from": "08:56", "to": "08:58"}])
    job = harness.create_job("* * * * *", skipCalendars=["closed"])
    preview = harness.admin.post("/preview", {"schedule": "* * * * *", "skipCalendars": ["closed"], "count": 2})
    assert (job["nextRunTime"], preview["next"]) == (format_time("08:58"), [format_time("08:58"), format_time("08:59")])
    assert [skipped_slot["time"] for skipped_slot in preview["skipped"]] == [format_time("08:56"), format_time("08:57")]
    harness.run_until("08:58:10")
    assert harness.get_history() == [
        ("08:56", *SKIPPED_BY_CALENDAR),
        ("08:57", *SKIPPED_BY_CALENDAR),
        ("08:58", "SUCCEEDED"),
    ]
    assert (harness.list_runs()[0]["reason"]["message"], harness.get_job()["failing"]) == (
        preview["skipped"][0]["why"],
        False,
    )


def test_calendar_edit_just_before_start_skips_run(harness):
    create_calendar(harness)
    harness.create_job("56 8 * * *", skipCalendars=["closed"])
    harness.store.run_before_write("RUNNING", lambda: harness.admin.patch("/calendars/closed", {"dates": ["01-07"]}))
    harness.run_until("08:56:10")
    assert (harness.get_history(), harness.target.call_count) == ([("08:56", *SKIPPED_BY_CALENDAR)], 0)


def test_slot_runs_if_exclusion_is_removed_after_claim(sqlite_harness):
    harness = sqlite_harness
    create_calendar(harness, dates=["01-07"])
    harness.create_job("0 9 * * *", skipCalendars=["closed"])
    harness.run_until("08:59:30")
    harness.admin.patch("/calendars/closed", {"dates": []})
    harness.run_until("09:00:10")
    assert harness.get_history() == [("09:00", "SUCCEEDED")]


def test_exclusions_do_not_apply_to_retries_or_manual_runs(sqlite_harness):
    harness = sqlite_harness
    create_calendar(harness, **FREEZE_PERIOD)
    harness.create_job(
        "59 8 * * *", skipCalendars=["closed"], retryPolicy={"maxAttempts": 2, "startRetryDuration": "2m"}
    )
    harness.target.enqueue_responses(503)
    harness.run_until("09:02")
    assert (harness.get_history(), harness.run_job()["state"]) == ([("08:59", "SUCCEEDED")], "SUCCEEDED")


def test_catch_up_uses_last_non_excluded_slot(harness):
    create_calendar(harness, windows=[{"days": ["sat", "sun"]}])
    harness.create_job("0 9 * * *", skipCalendars=["closed"], runMissedJob=True)
    harness.set_time("2030-01-13 12:00")
    harness.run_until("2030-01-13 12:01")
    missed, catch_up, weekend = harness.list_runs()
    assert missed["missed"] == {"count": 4, "first": format_time("09:00"), "last": format_time("2030-01-10 09:00")}
    assert weekend["missed"] == {
        "count": 2,
        "first": format_time("2030-01-12 09:00"),
        "last": format_time("2030-01-13 09:00"),
    }
    assert (catch_up["scheduledTime"], catch_up["state"]) == (format_time("2030-01-11 09:00"), "SUCCEEDED")


def test_outage_in_excluded_period_is_neither_missed_nor_late(sqlite_harness):
    harness = sqlite_harness
    create_calendar(harness, dates=["01-07"])
    harness.create_job("56 * * * *", skipCalendars=["closed"], runMissedJob=True, alert={"lateAfter": "10m"})
    harness.set_time("12:30")
    harness.run_until("12:31")
    assert (harness.get_history(), harness.list_runs()[0]["missed"]["count"]) == ([("08:56", *SKIPPED_BY_CALENDAR)], 4)
    assert (harness.target.call_count, harness.get_job()["failing"]) == (0, False)


def test_year_long_outage_is_counted_without_checking_each_slot(sqlite_harness):
    harness = sqlite_harness
    create_calendar(harness, windows=[{"days": ["sat", "sun"]}])
    harness.create_job("* * * * *", skipCalendars=["closed"], timeZone="Europe/Berlin")
    harness.set_time("2031-01-06 08:58:30")
    with patch.object(
        CalendarSpec, "get_exclusion_reason", autospec=True, side_effect=CalendarSpec.get_exclusion_reason
    ) as reason_spy:
        harness.run_tick()
    counts = {run["state"]: run["missed"]["count"] for run in harness.list_runs() if run["missed"]}
    assert counts == {"MISSED": 52 * 5 * 1440, "SKIPPED": 52 * 2 * 1440}
    assert reason_spy.call_count < 5000


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"])
@pytest.mark.parametrize("day", ["2030-03-30", "2030-04-06", "2030-10-26"])
def test_excluded_ranges_match_per_slot_checks_across_dst(zone, day):
    windows = [{"from": "01:40", "to": "02:20"}, {"days": ["sat"], "from": "23:30", "to": "00:10"}]
    periods = [{"from": format_time(f"{day} 12:00:30"), "to": format_time(f"{day} 14:00")}]
    spec = validate_document(
        CalendarSpec, {"name": "closed", "windows": windows, "periods": periods, "dates": ["04-08"]}
    )
    slots = [parse_time(f"{day} 00:00") + timedelta(minutes=10 * index) for index in range(400)]
    _, excluded_ranges = CalendarExclusions([spec], zone).partition_range(slots[0], slots[-1])
    for slot in slots[1:]:
        assert any(after < slot <= through for after, through in excluded_ranges) == bool(
            spec.get_exclusion_reason(slot, zone)
        )


def test_fully_excluded_schedule_has_no_next_run_time(sqlite_harness):
    create_calendar(sqlite_harness, windows=[{}])
    assert sqlite_harness.create_job("* * * * *", skipCalendars=["closed"])["nextRunTime"] is None


def test_referenced_calendar_must_exist_and_cannot_be_deleted(sqlite_harness):
    admin = sqlite_harness.admin
    admin.post("/preview", {"schedule": "@daily", "skipCalendars": ["closed"]}, status=400, field="skipCalendars")
    create_calendar(sqlite_harness)
    sqlite_harness.create_job("@daily", skipCalendars=["closed"])
    admin.delete("/calendars/closed", status=409)
    admin.patch("/jobs/job", {"skipCalendars": []})
    admin.delete("/calendars/closed", status=204)
    admin.patch("/jobs/job", {"skipCalendars": ["closed"]}, status=400, field="skipCalendars")
