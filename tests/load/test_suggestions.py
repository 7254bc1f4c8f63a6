import pytest

from chalicelib.domain.forecast.load_balancing import shift_expression
from tests.support.harness import format_time


@pytest.mark.parametrize(
    ("expression", "offset_minutes", "expected"),
    [
        ("0 3 * * *", 5, "5 3 * * *"),
        ("@daily", 5, "5 0 * * *"),
        ("0,30 9 * * mon", 1, "1,31 9 * * mon"),
        ("*/15 * * * *", 5, "5-50/15 * * * *"),
        # The result would be a fixed-time schedule, which also runs in an hour that a DST transition skips.
        ("*/15 2 * * *", 5, None),
        ("55 23 * * 5", 5, None),
        ("* * * * *", 1, None),
    ],
)
def test_minute_offset_preserves_hours_and_days(expression, offset_minutes, expected):
    assert shift_expression(expression, offset_minutes) == expected


def test_applying_suggestions_removes_overload_and_preserves_runs(sqlite_harness):
    admin = sqlite_harness.admin
    admin.patch("/settings", {"workerCapacity": 2})
    for index, schedule in enumerate(["0 3 * * *"] * 6 + ["5 3 * * 2"] * 2 + ["*/30 * * * *"] * 3):
        sqlite_harness.create_job(schedule, f"job {index}")
    before = admin.get("/load")
    assert {"time": format_time("2030-01-08 03:00"), "starts": 9} in before["crowded"]
    for suggestion in before["suggestions"]:
        assert suggestion["schedule"] == sqlite_harness.get_job(suggestion["job"])["schedule"]
        admin.patch(
            f"/jobs/{suggestion['jobId']}",
            {"schedule": suggestion["suggested"]},
            headers={"If-Match": str(suggestion["revision"])},
        )
    after = admin.get("/load")
    assert (after["crowded"], after["suggestions"], after["hours"]) == ([], [], before["hours"])


def test_suggestions_include_only_jobs_caller_can_reschedule(sqlite_harness):
    sqlite_harness.admin.patch("/settings", {"workerCapacity": 1})
    sqlite_harness.create_job("0 3 * * *", "only viewed", folder="A")
    sqlite_harness.create_job(
        "0 3 * * *", "needs more", folder="B", scriptTarget={"environment": "local", "command": ["true"]}
    )
    sqlite_harness.create_job("0 3 * * *", "theirs", folder="B")
    [suggestion] = sqlite_harness.create_user("runner", ("VIEW", "A"), ("RUN", "B")).get("/load")["suggestions"]
    assert (suggestion["job"], suggestion["suggested"], suggestion["time"]) == (
        "theirs",
        "5 3 * * *",
        format_time("2030-01-08 03:00"),
    )


def test_suggestion_does_not_repeat_recently_completed_slot(sqlite_harness):
    sqlite_harness.admin.patch("/settings", {"workerCapacity": 1})
    for name in "ab":
        sqlite_harness.create_job("50 8 * * *", name)
    [suggestion] = sqlite_harness.admin.get("/load")["suggestions"]
    assert suggestion["suggested"] == "55 8 * * *"
    sqlite_harness.set_time("2030-01-08 08:54:30")
    [suggestion] = sqlite_harness.admin.get("/load")["suggestions"]
    assert suggestion["suggested"] == "51 8 * * *"
