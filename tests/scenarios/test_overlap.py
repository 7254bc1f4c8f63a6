from tests.support.fakes import SimulatedCrashError

STILL_RUNNING = ("SKIPPED", "still-running")


def test_runs_may_overlap_by_default(harness):
    harness.create_job("* * * * *", **{"async": True})
    harness.run_until("08:57:10")
    assert harness.get_history() == [("08:56", "RUNNING"), ("08:57", "RUNNING")]


def test_slot_is_skipped_while_previous_run_is_active(harness):
    harness.create_job("* * * * *", onlyOneInstance=True, **{"async": True})
    harness.run_until("08:57:10")
    running, skipped = harness.list_runs()
    assert running["id"] in skipped["reason"]["message"]
    harness.admin.post("/jobs/job/run", status=409)
    harness.send_callback("succeeded")
    harness.run_until("08:58:10")
    assert harness.get_history() == [("08:56", "SUCCEEDED"), ("08:57", *STILL_RUNNING), ("08:58", "RUNNING")]


def test_retrying_run_counts_as_active(harness):
    harness.create_job("* * * * *", onlyOneInstance=True, retryPolicy={"maxAttempts": 2, "startRetryDuration": "100s"})
    harness.target.enqueue_responses(503)
    harness.run_until("08:58:10")
    assert harness.get_history() == [("08:56", "SUCCEEDED"), ("08:57", *STILL_RUNNING), ("08:58", "SUCCEEDED")]


def test_manual_run_created_just_before_start_takes_lock(harness):
    harness.create_job("56 8 * * *", onlyOneInstance=True)
    harness.store.run_before_write("RUNNING", lambda: harness.admin.post("/jobs/job/run"))
    harness.run_until("08:56:10")
    assert harness.get_history() == [("08:56", *STILL_RUNNING), ("08:56", "SUCCEEDED")]


def test_run_ending_just_before_slot_does_not_skip_slot(harness):
    harness.create_job("* * * * *", onlyOneInstance=True, **{"async": True})
    harness.run_until("08:56:50")
    sleep_until = harness.clock.sleep_until

    async def end_run_and_sleep(instant):
        harness.send_callback("succeeded")
        await sleep_until(instant)

    harness.clock.sleep_until = end_run_and_sleep
    harness.run_until("08:57:10")
    assert harness.get_history() == [("08:56", "SUCCEEDED"), ("08:57", "RUNNING")]


def test_run_started_before_single_instance_edit_blocks_next_slot(harness):
    harness.create_job("* * * * *", **{"async": True})
    harness.run_until("08:56:10")
    harness.admin.patch("/jobs/job", {"onlyOneInstance": True})
    harness.run_until("08:57:10")
    assert harness.get_history() == [("08:56", "RUNNING"), ("08:57", *STILL_RUNNING)]


def test_crashed_worker_does_not_retain_lock(harness):
    harness.create_job("56,58 8 * * *", onlyOneInstance=True)
    harness.target.enqueue_responses(SimulatedCrashError())
    harness.run_until("08:56:30")
    harness.run_until("08:58:10", ticks=False)  # No tick closes the lost run before the next slot.
    harness.run_until("08:59:30")
    assert harness.get_history() == [("08:56", "FAILED", "lost"), ("08:58", "SUCCEEDED")]
