"""A one-time job runs after an outage by default, because no later slot would do its work."""

import pytest

from tests.support.harness import format_time

RUN_AT = {"runAt": format_time("09:00")}


def resume_after_outage(harness):
    harness.set_time("09:05:10")
    harness.run_until("09:07")


@pytest.mark.parametrize("timing_fields", [RUN_AT, {"schedule": "0 9 * * *", "oneTimeLaunch": True}])
def test_one_time_http_job_catches_up(harness, timing_fields):
    harness.create_job(**timing_fields)
    resume_after_outage(harness)
    assert (harness.get_history(), harness.target.call_count) == ([("09:00", "SUCCEEDED")], 1)


@pytest.mark.parametrize(("method", "path"), [("PATCH", "/jobs/job"), ("PUT", "/jobs/job/schedule")])
@pytest.mark.parametrize(("fields", "expected_state"), [({}, "SUCCEEDED"), ({"runMissedJob": False}, "MISSED")])
def test_job_edited_to_one_time_catches_up_unless_disabled(sqlite_harness, method, path, fields, expected_state):
    sqlite_harness.create_job()
    sqlite_harness.admin.request_json(method, path, RUN_AT | fields)
    resume_after_outage(sqlite_harness)
    assert [run["state"] for run in sqlite_harness.list_runs()] == [expected_state]


def test_conflict_for_missed_one_time_job_names_the_rerun_command(sqlite_harness):
    sqlite_harness.create_job(**RUN_AT, runMissedJob=False)
    resume_after_outage(sqlite_harness)
    assert "slotwise runs rerun" in sqlite_harness.admin.post("/jobs/job/run", status=409)["detail"]

    sqlite_harness.admin.post(f"/runs/{sqlite_harness.list_runs()[0]['id']}/rerun")
    sqlite_harness.drain_queue()
    assert sqlite_harness.target.slots == ["09:00"]
