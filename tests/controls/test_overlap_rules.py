from datetime import timedelta
from itertools import count

import pytest

from tests.support.harness import parse_time

WAITING, STILL_RUNNING, REPLACED = ("QUEUED", "waiting"), ("SKIPPED", "still-running"), ("CANCELLED", "replaced")
ASYNC = {"async": True}
MINUTE = timedelta(minutes=1)


def create_single_instance_job(harness, policy, schedule="* * * * *", **fields):
    return harness.create_job(schedule, onlyOneInstance=True, onOverlap=policy, **fields)


def test_one_slot_queues_and_starts_when_active_run_ends(harness):
    create_single_instance_job(harness, "queue", **ASYNC)
    harness.run_until("08:58:10")
    assert harness.get_history() == [("08:56", "RUNNING"), ("08:57", *WAITING), ("08:58", *STILL_RUNNING)]
    harness.send_callback("succeeded")
    harness.drain_queue()
    assert harness.get_history() == [("08:56", "SUCCEEDED"), ("08:57", "RUNNING"), ("08:58", *STILL_RUNNING)]


def test_queued_slot_waits_through_retries_and_ignores_queue_timeout(sqlite_harness):
    harness = sqlite_harness
    create_single_instance_job(
        harness, "queue", "56,57 8 * * *", retryPolicy={"maxAttempts": 2, "startRetryDuration": "25m"}
    )
    harness.target.enqueue_responses(503)
    harness.run_until("09:25")
    assert harness.target.slots == ["08:56", "08:56", "08:57"]
    assert harness.target.call_times[1] == harness.target.call_times[2]


def test_pause_skips_queued_slot(sqlite_harness):
    harness = sqlite_harness
    create_single_instance_job(harness, "queue", **ASYNC)
    harness.run_until("08:57:10")
    harness.admin.post("/jobs/job/pause")
    harness.send_callback("succeeded")
    harness.drain_queue()
    assert harness.get_history() == [("08:56", "SUCCEEDED"), ("08:57", "SKIPPED", "paused")]


@pytest.mark.parametrize(("policy", "expected_outcome"), [("queue", ("SUCCEEDED",)), ("replace", REPLACED)])
def test_overlap_policy_applies_to_manual_run_which_never_replaces(sqlite_harness, policy, expected_outcome):
    harness = sqlite_harness
    create_single_instance_job(harness, policy, **ASYNC)
    harness.run_job()
    harness.run_until("08:56:10")
    harness.admin.post("/jobs/job/run", status=409)
    if policy == "queue":
        harness.send_callback("succeeded")
        harness.drain_queue()
    assert harness.get_history() == [("08:55", *expected_outcome), ("08:56", "RUNNING")]


def test_slot_replaces_async_run_and_old_callback_is_rejected(harness):
    create_single_instance_job(harness, "replace", **ASYNC)
    harness.run_until("08:57:10")
    assert harness.get_history() == [("08:56", *REPLACED), ("08:57", "RUNNING")]
    assert harness.target.call_times == [parse_time("08:56"), parse_time("08:57")]
    harness.send_callback("succeeded", call_index=0, status=409)


def test_slot_replaces_retrying_run(sqlite_harness):
    harness = sqlite_harness
    create_single_instance_job(
        harness, "replace", "56,57 8 * * *", retryPolicy={"maxAttempts": 2, "startRetryDuration": "2m"}
    )
    harness.target.enqueue_responses(503)
    harness.run_until("08:59")
    assert (harness.get_history(), harness.target.call_count) == ([("08:56", *REPLACED), ("08:57", "SUCCEEDED")], 2)


def test_replacement_waits_until_script_has_stopped(sqlite_harness):
    harness = sqlite_harness
    script = {"environment": "local", "language": "shell", "code": "sleep 20"}
    create_single_instance_job(harness, "replace", "56,57 8 * * *", scriptTarget=script)
    harness.run_until("08:56:50")
    harness.tasks.stop_task = lambda _: None  # Simulate a task that is slow to stop.
    harness.run_until("08:58:30")
    assert harness.get_history() == [("08:56", "RUNNING", "replaced"), ("08:57", *WAITING)]
    harness.admin.patch("/jobs/job", {"scriptTarget": {"code": "true"}})
    [(_, handle)] = harness.tasks.launched.values()
    harness.tasks.delegate.stop_task(handle)
    harness.run_until_idle()
    assert harness.get_history() == [("08:56", *REPLACED), ("08:57", "SUCCEEDED")]


@pytest.mark.parametrize("policy", ["queue", "replace"])
def test_three_simultaneous_slots_leave_one_run_active(harness, policy):
    create_single_instance_job(harness, policy, "56-58 8 * * *", **ASYNC)
    harness.run_until("08:58:10", workers=False)
    harness.run_until("08:59:30")
    first, second, third = (entry[1:] for entry in harness.get_history())
    if policy == "queue":
        assert (first, {second, third}) == (("RUNNING",), {WAITING, STILL_RUNNING})
    else:
        assert (first[-1], second[-1], third) == ("replaced", "replaced", ("RUNNING",))


def test_older_slot_is_skipped_after_newer_slot_has_run(sqlite_harness):
    harness = sqlite_harness
    create_single_instance_job(harness, "replace", "56,57 8 * * *")
    harness.run_until("08:57:10", workers=False)
    harness.deliver_messages(harness.list_runs()[1]["id"])
    harness.drain_queue()
    assert harness.get_history() == [("08:56", "SKIPPED", "replaced"), ("08:57", "SUCCEEDED")]


@pytest.mark.parametrize("policy", ["queue", "replace"])
def test_catch_ups_all_run_in_order(sqlite_harness, policy):
    harness = sqlite_harness
    create_single_instance_job(harness, policy, "0 * * * *", runMissedJob=True, maxMissedRuns=3)
    harness.set_time("11:30")
    harness.run_until("11:30:30")
    assert harness.get_history() == [(slot, "SUCCEEDED") for slot in ("09:00", "10:00", "11:00")]
    assert harness.target.slots == ["09:00", "10:00", "11:00"]


@pytest.mark.parametrize("policy", ["queue", "replace"])
def test_crash_during_lock_transfer_runs_slot_once_without_overlap(sqlite_harness, policy):
    harness = sqlite_harness
    create_single_instance_job(harness, policy, "0,1 * * * *", **ASYNC)

    def transfer_lock():
        harness.drain_queue()
        if policy == "queue":
            harness.send_callback("succeeded", call_index=first_call_index)
            harness.drain_queue()

    for call_count in count():
        slot, first_call_index = parse_time("09:00") + call_count * 60 * MINUTE, harness.target.call_count
        harness.set_time(slot - MINUTE)
        harness.run_until(slot + 0.5 * MINUTE)
        harness.set_time(slot + MINUTE)
        has_crashed = harness.run_with_crash(transfer_lock, after_calls=call_count)
        if policy == "queue":
            harness.send_callback("succeeded", call_index=first_call_index)
        harness.run_until(slot + 3.5 * MINUTE)
        new_run, old_run = harness.admin.get("/jobs/job/runs", pageSize=2)["items"]
        assert old_run["state"] == ("SUCCEEDED" if policy == "queue" else "CANCELLED")
        assert [attempt["outcome"] for attempt in new_run["attempts"]] in ([None], ["lost"])
        assert parse_time(old_run["endTime"]) <= parse_time(new_run["startTime"])
        if new_run["state"] == "RUNNING":
            harness.send_callback("succeeded")
        if not has_crashed:
            break
    assert call_count > 20
    assert len(set(harness.target.attempts)) == harness.target.call_count
