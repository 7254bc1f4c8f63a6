"""Tests that runs for older slots never displace a newer slot.

Targets are `async`, so a run lasts until the test ends it.
"""

import pytest

from tests.support.harness import format_time
from tests.targets.script_builders import build_shell

WAITING, SKIPPED = ("QUEUED", "waiting"), ("SKIPPED", "still-running")


def create_job(harness, schedule, policy="skip", **fields):
    harness.create_job(schedule, onlyOneInstance=True, onOverlap=policy, runMissedJob=True, **{"async": True}, **fields)


def finish_calls(harness, call_count):
    for _ in range(call_count):
        harness.send_callback("succeeded")
        harness.drain_queue()


def test_script_slot_runs_after_catch_up(harness):
    harness.configure_environment()
    harness.create_job("1,5 9 * * *", **build_shell("true"))
    harness.set_time("09:05:15")
    harness.run_tick()
    harness.run_until_idle()
    assert harness.get_history() == [("09:01", "SUCCEEDED"), ("09:05", "SUCCEEDED")]


@pytest.mark.parametrize("policy", ["skip", "queue"])
def test_catch_ups_late_slots_and_next_slot_run_in_order(sqlite_harness, policy):
    harness = sqlite_harness
    create_job(harness, "0-2,8-10 9 * * *", policy, maxMissedRuns=3)
    harness.set_time("09:09:15")
    harness.run_until("09:10:05")
    finish_calls(harness, 6)
    slots = ["09:00", "09:01", "09:02", "09:08", "09:09", "09:10"]
    assert (harness.target.slots, harness.get_history()) == (slots, [(slot, "SUCCEEDED") for slot in slots])


def test_newer_slot_replaces_catch_up(sqlite_harness):
    harness = sqlite_harness
    create_job(harness, "1,5 9 * * *", "replace")
    harness.set_time("09:04:30")
    harness.run_tick()
    harness.run_until("09:05:05")
    assert harness.get_history() == [("09:01", "CANCELLED", "replaced"), ("09:05", "RUNNING")]


@pytest.mark.parametrize("policy", ["skip", "queue"])
def test_catch_up_waits_for_newer_slot_that_started_first(sqlite_harness, policy):
    harness = sqlite_harness
    create_job(harness, "1,5 9 * * *", policy)
    harness.set_time("09:05:02")
    harness.run_tick()
    harness.deliver_messages(harness.list_runs()[1]["id"])
    harness.drain_queue()
    finish_calls(harness, 2)
    assert harness.target.slots == ["09:05", "09:01"]


def test_catch_up_is_skipped_if_its_slot_overlapped_a_run(sqlite_harness):
    harness = sqlite_harness
    create_job(harness, "0,5 9 * * *")
    harness.run_until("09:00:30")
    harness.set_time("09:10")
    harness.run_until("09:10:30")
    assert harness.get_history() == [("09:00", "RUNNING"), ("09:05", *SKIPPED)]


@pytest.mark.parametrize("policy", ["skip", "queue"])
def test_slots_do_not_accumulate_behind_long_catch_up(sqlite_harness, policy):
    harness = sqlite_harness
    create_job(harness, "0,10-12 9 * * *", policy)
    harness.set_time("09:05")
    harness.run_until("09:12:30")
    assert harness.get_history() == [
        ("09:00", "RUNNING"),
        ("09:10", *WAITING),
        ("09:11", *SKIPPED),
        ("09:12", *SKIPPED),
    ]


@pytest.mark.parametrize(("end_time", "expected"), [("09:17", ("RUNNING",)), ("09:20", SKIPPED)])
def test_delayed_slot_skips_next_only_if_run_exceeds_slot_interval(sqlite_harness, end_time, expected):
    harness = sqlite_harness
    create_job(harness, "0,10,15 9 * * *")
    harness.set_time("09:09")
    harness.run_until("09:13")
    finish_calls(harness, 1)
    harness.run_until(end_time)
    finish_calls(harness, 1)
    assert harness.get_history() == [("09:00", "SUCCEEDED"), ("09:10", "SUCCEEDED"), ("09:15", *expected)]


@pytest.mark.parametrize("policy", ["skip", "queue"])
def test_slot_runs_between_backfill_runs(sqlite_harness, policy):
    harness = sqlite_harness
    create_job(harness, "0 9 * * *", policy)
    harness.admin.post(
        "/jobs/job/backfill", {"from": format_time("2030-01-04 00:00"), "to": format_time("2030-01-05 23:00")}
    )
    harness.run_until("09:00:05")
    harness.send_callback("succeeded")
    harness.deliver_messages(harness.admin.list_all("/jobs/job/backfills")[0]["id"])
    harness.deliver_messages(*(run["id"] for run in harness.list_runs() if run["trigger"] == "backfill"))
    harness.drain_queue()
    finish_calls(harness, 2)
    assert [time[8:10] for time in harness.target.get_header_values("Slotwise-Scheduled-Time")] == ["04", "07", "05"]


@pytest.mark.parametrize(("has_workers", "expected"), [(True, ("RUNNING",)), (False, ("FAILED", "queue-timeout"))])
def test_outage_restarts_queue_timeout_of_waiting_slot(sqlite_harness, has_workers, expected):
    harness = sqlite_harness
    create_job(harness, "0,1 9 * * *", "queue")
    harness.run_until("09:01:30")
    harness.set_time("09:30")
    harness.send_callback("succeeded")
    harness.run_until("09:31", workers=False)
    harness.run_until("09:50", workers=has_workers)
    assert harness.get_history() == [("09:00", "SUCCEEDED"), ("09:01", *expected)]


def test_slot_waits_for_rerun_of_older_slot(sqlite_harness):
    harness = sqlite_harness
    create_job(harness, "56,58 8 * * *")
    harness.run_until("08:56:05")
    finish_calls(harness, 1)
    harness.admin.post(f"/runs/{harness.list_runs()[0]['id']}/rerun")
    harness.run_until("08:58:05")
    finish_calls(harness, 1)
    assert harness.target.slots == ["08:56", "08:56", "08:58"]
