from datetime import timedelta
from itertools import count

import pytest

from tests.support.harness import format_time

ASYNC = {"async": True}
HOURLY = "0 * * * *"


def request_backfill(user, first_time="01:00", last_time="03:00", status=None, **fields):
    return user.post(
        "/jobs/job/backfill", {"from": format_time(first_time), "to": format_time(last_time), **fields}, status=status
    )


def get_progress(harness, backfill):
    stored_backfill = harness.admin.get(f"/backfills/{backfill['id']}")
    return stored_backfill["state"], len(stored_backfill["running"]), stored_backfill["ended"]


def test_backfill_runs_oldest_slot_first_and_repeats_only_failures(harness):
    harness.create_job(HOURLY)
    harness.target.enqueue_responses(200, 500)
    backfill = request_backfill(harness.admin, status=202)
    harness.drain_queue()
    assert harness.target.slots == ["01:00", "02:00", "03:00"]
    assert get_progress(harness, backfill) == ("DONE", 0, {"SUCCEEDED": 2, "FAILED": 1})
    assert {(run["trigger"], run["backfill"]) for run in harness.list_runs()} == {("backfill", backfill["id"])}
    assert harness.get_job()["failing"] is False
    assert request_backfill(harness.admin, dryRun=True)["slots"] == [format_time("02:00")]
    assert len(request_backfill(harness.admin, dryRun=True, includeSucceeded=True)["slots"]) == 3


def test_dry_run_omits_excluded_and_future_slots_and_writes_nothing(sqlite_harness):
    harness = sqlite_harness
    harness.admin.post("/calendars", {"name": "closed", "windows": [{"from": "07:00", "to": "08:00"}]})
    harness.create_job(HOURLY, skipCalendars=["closed"])
    plan = request_backfill(harness.admin, "06:00", "12:00", status=200, dryRun=True)
    harness.drain_queue()
    assert (plan["id"], plan["slots"]) == (None, [format_time("06:00"), format_time("08:00")])
    assert harness.list_runs() == harness.admin.list_all("/jobs/job/backfills") == []


def test_oversized_or_invalid_backfill_is_rejected(sqlite_harness):
    admin = sqlite_harness.admin
    admin.create_job(HOURLY)
    assert "less than the 3 slots" in request_backfill(admin, maxRuns=2, status=400)["detail"]
    assert "swap" in request_backfill(admin, "03:00", "01:00", status=400)["detail"]
    admin.delete("/jobs/job/schedule")
    request_backfill(admin, status=409)


@pytest.mark.parametrize(("is_single_instance", "expected_count"), [(False, 2), (True, 1)])
def test_backfill_respects_concurrency(sqlite_harness, is_single_instance, expected_count):
    harness = sqlite_harness
    harness.create_job(HOURLY, onlyOneInstance=is_single_instance, **ASYNC)
    backfill = request_backfill(harness.admin, concurrency=2)
    harness.drain_queue()
    assert harness.target.call_count == expected_count
    harness.send_callback("succeeded")
    harness.drain_queue()
    assert get_progress(harness, backfill) == ("RUNNING", expected_count, {"SUCCEEDED": 1})


def test_backfill_waits_for_active_run_of_single_instance_job(sqlite_harness):
    harness = sqlite_harness
    harness.create_job(HOURLY, onlyOneInstance=True, onOverlap="replace", **ASYNC)
    harness.run_job()
    request_backfill(harness.admin)
    harness.drain_queue()
    assert harness.get_history() == [("08:55", "RUNNING"), ("01:00", "QUEUED", "waiting")]
    harness.send_callback("succeeded")
    harness.drain_queue()
    assert harness.target.slots == ["08:55", "01:00"]


def test_overlapping_backfills_run_each_slot_once(sqlite_harness):
    harness = sqlite_harness
    harness.create_job(HOURLY, **ASYNC)
    request_backfill(harness.admin)
    harness.drain_queue()
    assert request_backfill(harness.admin, last_time="04:00")["slots"] == [format_time("04:00")]


def test_no_run_starts_after_backfill_is_cancelled(harness):
    harness.create_job(HOURLY)
    backfill = request_backfill(harness.admin)
    harness.deliver_messages(backfill["id"])
    [queued] = harness.list_runs()
    harness.admin.post(f"/backfills/{backfill['id']}/cancel")
    harness.deliver_messages(queued["id"])
    harness.drain_queue()
    assert (get_progress(harness, backfill), harness.target.call_count) == (("CANCELLED", 0, {"CANCELLED": 1}), 0)
    harness.admin.post(f"/backfills/{backfill['id']}/cancel", status=409)


@pytest.mark.parametrize("code", ["right-lost", "author-gone", "widened", "deleted"])
def test_backfill_stops_when_runs_are_no_longer_permitted(sqlite_harness, code):
    harness, admin = sqlite_harness, sqlite_harness.admin
    runner = harness.create_user("runner")
    grant = harness.create_grant("runner", "RUN", "Sales")
    harness.create_job(HOURLY, folder="Sales", **ASYNC)
    backfill = request_backfill(runner)
    harness.drain_queue()
    harness.send_callback("succeeded")
    {
        "right-lost": lambda: admin.delete(f"/grants/{grant['id']}"),
        "author-gone": lambda: admin.patch("/users/runner", {"active": False}),
        "widened": lambda: admin.patch("/jobs/job", {"httpTarget": {"body": "more"}}),
        "deleted": lambda: admin.delete("/jobs/job"),
    }[code]()
    harness.drain_queue()
    assert (get_progress(harness, backfill), harness.target.call_count) == (
        ("CANCELLED", 0, {"SUCCEEDED": 1, "SKIPPED": 1}),
        1,
    )
    assert admin.get(f"/backfills/{backfill['id']}")["reason"]["code"] == code


def test_crash_at_any_step_leaves_one_run_per_slot(sqlite_harness):
    harness = sqlite_harness
    harness.create_job("0 1,2 * * *", onlyOneInstance=True)
    for call_count in count():
        previous_call_count = harness.target.call_count
        backfill = request_backfill(harness.admin, includeSucceeded=True)
        has_crashed = harness.run_with_crash(harness.drain_queue, after_calls=call_count)
        harness.run_until(harness.clock.now() + timedelta(minutes=3))
        state, _, ended_counts = get_progress(harness, backfill)
        assert (state, sum(ended_counts.values())) == ("DONE", 2)
        called_slots = harness.target.slots[previous_call_count:]
        assert called_slots == sorted(set(called_slots))
        assert ended_counts["SUCCEEDED"] <= len(called_slots)
        if not has_crashed:
            break
    assert call_count > 20
    assert len(harness.list_runs()) == 2 * (call_count + 1)
