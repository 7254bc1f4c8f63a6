"""Applies a pause, edit, delete or time zone change at each stage of the run for the 08:58 slot."""

import pytest

from tests.support.harness import parse_time

CHANGES = {
    "pause": lambda admin: admin.post("/jobs/job/pause"),
    "edit": lambda admin: admin.patch("/jobs/job", {"schedule": "0 12 * * *"}),
    "delete": lambda admin: admin.delete("/jobs/job"),
    "zone": lambda admin: admin.patch("/settings", {"timeZone": "Asia/Tokyo"}),
}
REASON_CODES = {"pause": "paused", "edit": "schedule-changed", "delete": "deleted"}

parametrize_changes = pytest.mark.parametrize("change", CHANGES)


@pytest.fixture(autouse=True)
def job(harness):
    return harness.create_job("58 8 * * *")


def run_past_slot(harness):
    harness.run_until("08:59:30")
    assert harness.admin.list_all("/runs") == harness.list_runs()
    return harness.get_history(), harness.target.call_count


@parametrize_changes
def test_change_racing_claim_leaves_no_run(harness, change):
    harness.store.run_before_write("QUEUED", lambda: CHANGES[change](harness.admin))
    assert run_past_slot(harness) == ([], 0)


@parametrize_changes
def test_change_after_claim_leaves_no_run(harness, change):
    harness.run_until("08:57")
    assert len(harness.queue.sent_messages) == 1
    CHANGES[change](harness.admin)
    assert run_past_slot(harness) == ([], 0)


@parametrize_changes
def test_change_after_prefetch_leaves_no_run(harness, change):
    sleep_until = harness.clock.sleep_until

    async def change_job_and_sleep(instant):
        CHANGES[change](harness.admin)
        await sleep_until(instant)

    harness.clock.sleep_until = change_job_and_sleep
    assert run_past_slot(harness) == ([], 0)


@parametrize_changes
@pytest.mark.parametrize("hook_name", ["run_before_write", "run_after_write"])
def test_change_racing_start_skips_slot_with_reason(harness, change, hook_name):
    getattr(harness.store, hook_name)("RUNNING", lambda: CHANGES[change](harness.admin))
    # A new zone takes effect from now, so it does not invalidate a slot that is already due.
    expected = ([("08:58", "SUCCEEDED")], 1) if change == "zone" else ([("08:58", "SKIPPED", REASON_CODES[change])], 0)
    assert run_past_slot(harness) == expected


@parametrize_changes
def test_change_during_call_does_not_interrupt_call(harness, change):
    harness.target.enqueue_responses(lambda _: CHANGES[change](harness.admin) and 200)
    assert run_past_slot(harness) == ([("08:58", "SUCCEEDED")], 1)


def test_pause_that_loses_race_with_start_does_not_delete_run(harness):
    harness.run_until("08:57:50")
    harness.store.run_before_write("Delete(", lambda: harness.run_until("08:58:01"))
    harness.admin.post("/jobs/job/pause")
    assert run_past_slot(harness) == ([("08:58", "SUCCEEDED")], 1)


def test_pause_and_resume_before_slot_preserve_slot(harness):
    harness.run_until("08:57")
    harness.admin.post("/jobs/job/pause")
    harness.set_time("08:57:50")
    harness.admin.post("/jobs/job/resume")
    assert run_past_slot(harness) == ([("08:58", "SUCCEEDED")], 1)


def test_slot_preserved_by_edit_runs_once_on_time(harness):
    harness.run_until("08:57")
    harness.admin.patch("/jobs/job", {"schedule": "58 * * * *"})
    assert run_past_slot(harness) == ([("08:58", "SUCCEEDED")], 1)
    assert harness.target.call_times == [parse_time("08:58")]


def test_url_edit_racing_start_is_used_for_call(harness):
    edit = {"httpTarget": {"url": "https://target.example/new"}}
    harness.store.run_before_write("RUNNING", lambda: harness.admin.patch("/jobs/job", edit))
    assert run_past_slot(harness) == ([("08:58", "SUCCEEDED")], 1)
    assert (harness.target.requests[0].url, harness.list_runs()[0]["jobRevision"]) == (edit["httpTarget"]["url"], 2)
