import json

import pytest

from tests.support.harness import format_time

ASYNC = {"async": True, "asyncTimeOut": "7d"}
WEBHOOK_URL = "https://hooks.example/slotwise"


def create_job_with_deadline(harness, schedule="0 9 * * *", **fields):
    harness.admin.post("/webhooks", {"name": "pager", "url": WEBHOOK_URL})
    harness.create_job(schedule, alert={"lateAfter": "2m"}, **fields)


def list_alert_events(harness):
    return [json.loads(request.body)["type"] for request in harness.target.requests if request.url == WEBHOOK_URL]


def test_late_run_sends_one_late_alert_and_one_recovery_alert(harness):
    create_job_with_deadline(harness, "56,57 8 * * *", onlyOneInstance=True, **ASYNC)
    harness.run_until("08:57:59")
    assert list_alert_events(harness) == []
    harness.run_until("08:59:30")
    assert (list_alert_events(harness), harness.get_job()["failing"]) == (["job.late"], True)
    harness.send_callback("succeeded", call_index=0)
    harness.drain_queue()
    assert (list_alert_events(harness), harness.get_job()["failing"]) == (["job.late", "job.recovered"], False)


@pytest.mark.parametrize("resolution", ["success", "calendar", "pause", "cancel", "removed", "deleted"])
def test_resolved_slot_sends_no_late_alert(sqlite_harness, resolution):
    harness, admin = sqlite_harness, sqlite_harness.admin
    admin.post("/calendars", {"name": "closed", "dates": ["01-07"] if resolution == "calendar" else []})
    create_job_with_deadline(harness, skipCalendars=["closed"], **ASYNC)
    harness.run_until("09:01")
    {
        "success": lambda: harness.send_callback("succeeded"),
        "calendar": lambda: None,
        "pause": lambda: admin.post("/jobs/job/pause"),
        "cancel": lambda: admin.post(f"/runs/{harness.list_runs()[0]['id']}/cancel"),
        "removed": lambda: admin.patch("/jobs/job", {"alert": {"lateAfter": None}}),
        "deleted": lambda: admin.delete("/jobs/job"),
    }[resolution]()
    harness.run_until("09:05")
    assert list_alert_events(harness) == []


def test_failure_alert_suppresses_late_alert(sqlite_harness):
    create_job_with_deadline(sqlite_harness)
    sqlite_harness.target.enqueue_responses(500)
    sqlite_harness.run_until("09:05")
    assert list_alert_events(sqlite_harness) == ["job.failed"]


def test_long_outage_sends_one_missed_alert(sqlite_harness):
    harness = sqlite_harness
    create_job_with_deadline(harness, "0 * * * *")
    harness.set_time("2030-02-07 09:30")
    harness.run_until("2030-02-07 10:05")
    assert list_alert_events(harness) == ["job.missed", "job.recovered"]


def test_job_without_workers_is_late(sqlite_harness):
    create_job_with_deadline(sqlite_harness)
    sqlite_harness.run_until("09:03", workers=False)
    [item] = sqlite_harness.admin.list_all("/audit", action="job.late")
    assert item["reason"]["message"] == f"It has not succeeded within 2m of {format_time('09:00')}."


@pytest.mark.parametrize(
    ("schedule", "zone", "expected_events"),
    [("0 10 * * *", "Europe/Berlin", ["job.late"]), ("0 9 * * *", "Etc/GMT+1", [])],
)
def test_deadline_follows_time_zone_change(sqlite_harness, schedule, zone, expected_events):
    harness = sqlite_harness
    create_job_with_deadline(harness, schedule, **ASYNC)
    harness.admin.patch("/settings", {"timeZone": zone})
    harness.run_until("09:03")
    assert list_alert_events(harness) == expected_events
