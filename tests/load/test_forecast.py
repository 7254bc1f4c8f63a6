"""Tests the load forecast. The harness clock starts on Monday 2030-01-07 at 08:55:10 UTC."""

import random
from collections import Counter
from datetime import datetime, timedelta

import pytest

from tests.support.harness import format_time, parse_time


def get_hourly_start_counts(client, **query):
    return {hour["time"]: hour["starts"] for hour in client.get("/load", **query)["hours"] if hour["starts"]}


def test_forecast_counts_only_scheduled_starts_visible_to_caller(harness):
    harness.create_job("0 9 * * *", "daily", folder="Sales/EU")
    harness.create_job("0 9 * * *", "next door", folder="Salesforce", description="in:Sales/ \x1f")
    harness.create_job("0 9 * * *", "paused", folder="Sales", paused=True, description="\x1f\t\n")
    harness.create_job(name="once", runAt=format_time("10:59:59"))
    harness.create_job("0 11 * * *", "deleted")
    harness.admin.delete("/jobs/deleted")
    assert get_hourly_start_counts(harness.admin, days=1) == {format_time("09:00"): 2, format_time("10:00"): 1}
    viewer = harness.create_user("viewer", ("VIEW", "Sales"))
    assert get_hourly_start_counts(viewer, days=1) == {format_time("09:00"): 1}
    [job] = viewer.list_all("/load/jobs", **{"from": format_time("09:00"), "to": format_time("2030-01-09 09:00")})
    assert job == {
        "job": "daily",
        "jobId": harness.get_job("daily")["id"],
        "kind": "http",
        "folder": "Sales/EU",
        "schedule": "0 9 * * *",
        "starts": 2,
    }
    assert get_hourly_start_counts(harness.create_user("stranger")) == {}


def test_group_counts_one_start_per_current_cell(sqlite_harness):
    for name in "abc":
        sqlite_harness.create_job(name=name)
    sqlite_harness.create_job(
        "0 9 * * *", "group", flowGroupTarget={"steps": [[{"job": "a"}, {"job": "b"}], [{"job": "c"}]]}
    )
    assert get_hourly_start_counts(sqlite_harness.admin, days=1) == {format_time("09:00"): 3}
    sqlite_harness.admin.patch("/jobs/group", {"flowGroupTarget": {"steps": [[{"job": "a"}]]}})
    assert get_hourly_start_counts(sqlite_harness.admin, days=1) == {format_time("09:00"): 1}


@pytest.mark.parametrize(
    ("current_time", "zone", "hours"),
    [
        ("2030-03-30 22:10", "Europe/Berlin", ["22:00", "23:00", "00:00", "01:00"]),
        ("2030-01-07 09:10", "Asia/Kathmandu", ["08:15", "09:15", "10:15", "11:15"]),
        ("2030-04-06 13:10", "Australia/Lord_Howe", ["13:00", "14:00", "15:30", "16:30"]),
    ],
)
def test_hour_buckets_align_with_time_zone(sqlite_harness, current_time, zone, hours):
    sqlite_harness.set_time(current_time)
    sqlite_harness.create_job("* * * * *")
    sqlite_harness.admin.patch("/settings", {"timeZone": zone})
    forecast = sqlite_harness.admin.get("/load")
    assert (forecast["timeZone"], len(forecast["hours"])) == (zone, 168)
    assert [hour["time"][11:16] for hour in forecast["hours"][:4]] == hours
    assert forecast["hours"][1]["starts"] == (parse_time(hours[2]) - parse_time(hours[1])).seconds // 60


@pytest.mark.parametrize("current_time", ["2030-03-29 11:20:30", "2030-10-25 23:59:00"])
def test_forecast_matches_previews_of_random_schedules(sqlite_harness, current_time):
    sqlite_harness.set_time(current_time)
    admin, choose, now = sqlite_harness.admin, random.Random(current_time).choice, parse_time(current_time)
    admin.patch("/settings", {"workerCapacity": 1, "timeZone": "Europe/Berlin"})
    admin.post("/calendars", {"name": "nights", "windows": [{"from": "22:00", "to": "02:15"}], "dates": ["04-01"]})
    expected = Counter()
    for index in range(50):
        fields = {
            "name": f"job {index}",
            "timeZone": choose([None, "Asia/Kolkata", "Europe/London", "America/Nuuk"]),
            "jitter": choose(["0s", "90s", "1h", "1d"]),
            "skipCalendars": choose([[], ["nights"]]),
        } | choose(
            [
                {"schedule": choose(["30 2 * * *", "*/20 * * * *", "0,30 1-3 * * 0,1", "@hourly"])} | bounds
                for bounds in (
                    {},
                    {},
                    {"oneTimeLaunch": True},
                    {
                        "startNoEarlierTime": format_time(now + timedelta(days=1)),
                        "startNoLaterTime": format_time(now + timedelta(4)),
                    },
                )
            ]
            + [{"runAt": format_time(now + timedelta(seconds=choose(range(60, 500_000))))}]
        )
        sqlite_harness.create_job(**fields)
        starts = admin.post("/preview", fields | {"count": 600})["next"]
        expected.update(datetime.fromisoformat(start).replace(second=0) for start in starts)

    forecast = admin.get("/load")
    end_time = datetime.fromisoformat(forecast["hours"][-1]["time"]) + timedelta(hours=1)
    minutes = [minute for minute in expected.elements() if minute < end_time]
    assert get_hourly_start_counts(admin) == Counter(format_time(minute.replace(minute=0)) for minute in minutes)
    expected_crowded = [
        {"time": format_time(at), "starts": starts} for at, starts in sorted(Counter(minutes).items()) if starts > 1
    ]
    assert forecast["crowded"] == expected_crowded != []
    jobs = admin.list_all("/load/jobs", pageSize=7, to=format_time(end_time))
    assert sum(job["starts"] for job in jobs) == len(minutes)


def test_reversed_time_range_is_rejected(sqlite_harness):
    problem = sqlite_harness.admin.get(
        "/load/jobs", status=400, **{"from": format_time("10:00"), "to": format_time("09:00")}
    )
    assert "must be after `from`" in problem["detail"]
