"""Tests the order of a job's late runs. Targets are `async`, so a run lasts until the test ends it."""

import pytest


def end_latest_call(harness):
    harness.send_callback("succeeded")
    harness.drain_queue()


@pytest.mark.parametrize(
    ("schedule", "recovery_time", "slots"),
    [("* * * * *", "08:58:30", ["08:56", "08:57", "08:58"]), ("*/5 * * * *", "09:06", ["09:00", "09:05"])],
)
def test_backlog_after_worker_outage_runs_sequentially(harness, schedule, recovery_time, slots):
    harness.create_job(schedule, **{"async": True})
    harness.run_until(recovery_time, workers=False)
    harness.drain_queue()
    for started_count in range(1, len(slots) + 1):
        assert harness.target.slots == slots[:started_count]
        end_latest_call(harness)
    assert harness.get_history() == [(slot, "SUCCEEDED") for slot in slots]


def test_backlog_of_single_instance_job_runs_in_order(harness):
    harness.create_job("* * * * *", onlyOneInstance=True, **{"async": True})
    harness.run_until("08:58:30", workers=False)
    harness.drain_queue()
    slots = ["08:56", "08:57", "08:58"]
    for started_count in (1, 2, 3):
        assert harness.target.slots == slots[:started_count]
        end_latest_call(harness)
    assert harness.get_history() == [(slot, "SUCCEEDED") for slot in slots]


def test_late_slot_waits_for_catch_up(harness):
    harness.create_job("0 * * * *", runMissedJob=True, **{"async": True})
    harness.set_time("10:02")
    harness.run_until("10:02:30")
    assert harness.target.slots == ["09:00"]
    end_latest_call(harness)
    assert harness.target.slots == ["09:00", "10:00"]


def test_backlog_wait_does_not_trigger_queue_timeout(sqlite_harness):
    harness = sqlite_harness
    harness.create_job("0 9-16 * * *", runMissedJob=True, maxMissedRuns=8, **{"async": True})
    harness.set_time("17:00")
    harness.run_until("17:30")
    assert harness.target.slots == ["09:00"]
    for _ in range(8):
        end_latest_call(harness)
    assert harness.get_history() == [(f"{hour:02}:00", "SUCCEEDED") for hour in range(9, 17)]


def test_on_time_slot_does_not_wait_for_backlog(harness):
    harness.create_job("* * * * *", **{"async": True})
    harness.run_until("08:57:30", workers=False)
    harness.run_until("08:58:05")
    assert harness.target.slots == ["08:56", "08:58"]


@pytest.mark.parametrize("is_manual", [False, True], ids=["slot", "manual"])
def test_unprocessed_run_fails_after_queue_timeout(harness, is_manual):
    harness.create_job("" if is_manual else "56 8 * * *")
    harness.set_time("08:56")
    if is_manual:
        harness.admin.post("/jobs/job/run")
    for time, state in ("08:57", ("QUEUED",)), ("09:11", ("QUEUED",)), ("09:11:01", ("FAILED", "queue-timeout")):
        harness.set_time(time)
        harness.run_tick()
        assert harness.get_history() == [("08:56", *state)]
    harness.drain_queue()
    assert harness.target.call_count == 0


def test_tick_near_deadline_dispatches_jobs_to_workers(harness):
    harness.create_job("58 8 * * *")
    harness.admin.post("/jobs/job/run")
    harness.set_time("08:56:20")
    harness.store.run_before_write("resent", lambda: harness.clock.advance(seconds=40))
    harness.run_tick()
    assert harness.queue.sent_messages[-1].id == harness.get_job()["id"]
    harness.run_until("08:58:10", ticks=False)
    assert harness.target.slots == ["08:55", "08:58"]
