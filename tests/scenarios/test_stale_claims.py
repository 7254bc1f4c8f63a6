"""Tests stale claims: a tick selects the 09:00 slot, is suspended while the job changes, writes the run, and
crashes.
"""

import pytest

from chalicelib.domain.runs.run import Run
from chalicelib.engine.recovery.missed_slots import reconcile_missed_slots
from chalicelib.engine.scheduling.job_updates import get_schedule_effective_time
from chalicelib.engine.scheduling.slot_claims import claim_slots
from chalicelib.store import keys
from chalicelib.store.record_mapping import build_put
from tests.support.harness import format_time, parse_time

JOB_CHANGES = {
    "pause": lambda admin: admin.post("/jobs/job/pause"),
    "resume": lambda admin: admin.post("/jobs/job/resume"),
    "noon": lambda admin: admin.patch("/jobs/job", {"schedule": "0 12 * * *"}),
    "nine": lambda admin: admin.patch("/jobs/job", {"schedule": "0 9 * * *"}),
    "hourly": lambda admin: admin.patch("/jobs/job", {"schedule": "0 * * * *"}),
    "once": lambda admin: admin.patch("/jobs/job", {"runAt": "2040-01-01T00:00:00Z"}),
    "describe": lambda admin: admin.patch("/jobs/job", {"description": "New."}),
    "own-zone": lambda admin: admin.patch("/jobs/job", {"timeZone": "Europe/Berlin"}),
    "tokyo": lambda admin: admin.patch("/settings", {"timeZone": "Asia/Tokyo"}),
    "utc": lambda admin: admin.patch("/settings", {"timeZone": "UTC"}),
    "delete": lambda admin: admin.delete("/jobs/job"),
    "put": lambda admin: admin.put("/jobs/job/schedule", {"schedule": "0 12 * * *"}),
    "unschedule": lambda admin: admin.delete("/jobs/job/schedule"),
    "resume-at-noon": lambda admin: admin.post("/jobs/job/resume", {"schedule": "0 12 * * *"}),
    "rename": lambda admin: [admin.patch(f"/jobs/{old}", {"name": new}) for old, new in (("job", "x"), ("x", "job"))],
    "first-match": lambda admin: admin.patch("/jobs/job", {"oneTimeLaunch": True}),
    "at-nine": lambda admin: admin.patch("/jobs/job", {"runAt": format_time("09:00")}),
}


def build_claimed_run(harness, schedule="0 9 * * *", **fields):
    job = harness.runtime.repository.get_required(keys.build_job_key(harness.create_job(schedule, **fields)["id"]))
    return Run.from_slot(job, parse_time("09:00"))


def store_run(harness, run):
    harness.runtime.repository.write([[build_put(run)]])


def apply_changes(harness, time, change_names):
    harness.set_time(time)
    for change_name in change_names.split():
        JOB_CHANGES[change_name](harness.admin)


@pytest.mark.parametrize("write_time", ["09:00:40", "09:10"], ids=["late", "missed"])
@pytest.mark.parametrize(
    ("changes_before", "changes_after"),
    [
        ("pause", "resume"),
        ("describe noon", "nine pause resume"),
        ("tokyo", "utc own-zone delete"),
        ("tokyo", "delete"),
        ("rename unschedule", "put"),
    ],
)
def test_stale_claim_for_invalid_slot_is_deleted(harness, changes_before, changes_after, write_time):
    run = build_claimed_run(harness)
    apply_changes(harness, "08:59", changes_before)
    apply_changes(harness, "09:00:20", changes_after)
    harness.set_time(write_time)
    store_run(harness, run)
    harness.run_tick()
    harness.drain_queue()
    assert (harness.runtime.repository.get(keys.build_run_key(run.id)), harness.target.call_count) == (None, 0)


@pytest.mark.parametrize(
    ("changes_before", "changes_after"),
    [
        ("describe", "noon"),
        ("", "own-zone once"),
        ("tokyo utc", "tokyo noon"),
        ("pause resume", "noon"),
        ("noon hourly", "pause resume"),
        ("rename", "unschedule"),
        ("first-match", "resume"),
        ("at-nine", "resume-at-noon"),
    ],
)
@pytest.mark.parametrize("edit_time", ["08:57", "08:59"], ids=["claimed by a tick", "claimed by the edit"])
def test_due_slot_is_skipped_with_reason_after_schedule_change(
    sqlite_harness, changes_before, changes_after, edit_time
):
    harness, run = sqlite_harness, build_claimed_run(sqlite_harness)
    apply_changes(harness, edit_time, changes_before)
    store_run(harness, run)
    harness.set_time("08:59:30")
    claim_slots(harness.runtime, [run.job_id])
    apply_changes(harness, "09:00:20", changes_after)
    harness.run_until("09:01:30")
    assert harness.get_history() == [("09:00", "SKIPPED", "schedule-changed")]


@pytest.mark.parametrize("resend_time", [None, parse_time("09:00:30")])
def test_stale_claim_reconciled_by_edit_belongs_to_intermediate_schedule(sqlite_harness, resend_time):
    harness, run = sqlite_harness, build_claimed_run(sqlite_harness)
    apply_changes(harness, "08:57", "hourly")
    store_run(harness, run.copy_with(last_resend_time=resend_time))
    apply_changes(harness, "09:05" if resend_time else "09:00:20", "noon")
    harness.run_until("09:06")
    assert harness.get_history() == [("09:00", "SKIPPED", "schedule-changed")]


@pytest.mark.parametrize("write_order", ["before", "after"])
def test_claim_with_stale_jitter_does_not_recreate_counted_slot(sqlite_harness, write_order):
    harness, run = sqlite_harness, build_claimed_run(sqlite_harness, "59,0 8,9 * * *", jitter="12h", runMissedJob=False)
    harness.admin.patch("/jobs/job", {"jitter": 0})
    harness.set_time("09:05")
    if write_order == "before":
        store_run(harness, run)
    reconcile_missed_slots(harness.runtime, {run.job_id: parse_time("08:59")})
    if write_order == "after":
        store_run(harness, run)
    harness.admin.patch("/jobs/job", {"description": "New."})
    harness.set_time(run.due_time.strftime("%H:%M:%S"))
    harness.deliver_messages(run.id)
    assert harness.runtime.repository.get(keys.build_run_key(run.id)) is None
    assert harness.list_runs()[0]["missed"]["count"] == 2


def test_due_slot_is_skipped_when_job_is_deleted(sqlite_harness):
    harness, run = sqlite_harness, build_claimed_run(sqlite_harness)
    harness.run_until("08:59:30")
    apply_changes(harness, "09:00", "delete")
    harness.drain_queue()
    assert harness.admin.get(f"/runs/{run.id}")["reason"]["code"] == "deleted"


@pytest.mark.parametrize("has_cursor_moved", [True, False])
@pytest.mark.parametrize(
    ("phase", "expected"), [("start", ("SKIPPED", "schedule-changed")), ("call", ("SUCCEEDED",))], ids=["start", "call"]
)
def test_edit_with_slow_clock_takes_effect_from_started_slot(sqlite_harness, phase, expected, has_cursor_moved):
    harness, run = sqlite_harness, build_claimed_run(sqlite_harness)

    def edit_job(*_):
        harness.set_time("08:59:57")
        harness.admin.patch("/jobs/job", {"jitter": "12h"})
        harness.set_time("09:00:01")
        return 200

    harness.set_time("08:59:30")
    claim_slots(harness.runtime, [run.job_id]) if has_cursor_moved else store_run(harness, run)
    harness.store.run_after_write("RUNNING", edit_job) if phase == "start" else harness.target.enqueue_responses(
        edit_job
    )
    harness.set_time("09:00")
    harness.deliver_messages(run.id)
    assert harness.get_history() == [("09:00", *expected)]
    assert harness.admin.list_all("/audit", action="http.schedule")[0]["time"] == format_time("09:00")


def test_edit_is_retried_after_losing_race_with_start(sqlite_harness, monkeypatch):
    harness, run = sqlite_harness, build_claimed_run(sqlite_harness)

    def start_run_after_read(*arguments):
        effective_time = get_schedule_effective_time(*arguments)
        harness.runtime.repository.write(
            [[build_put(stored_run.start_attempt(job, parse_time("09:00"), parse_time("09:01")))]]
        )
        return effective_time

    harness.run_until("08:59:57", workers=False)
    stored_run, job = (
        harness.runtime.repository.get_required(keys.build_run_key(run.id)),
        harness.runtime.repository.get_required(keys.build_job_key(run.job_id)),
    )
    monkeypatch.setattr("chalicelib.services.jobs.edit.get_schedule_effective_time", start_run_after_read)
    harness.admin.patch("/jobs/job", {"jitter": "12h"})
    assert harness.runtime.repository.get_required(keys.build_job_key(job.id)).schedule_effective_time == parse_time(
        "09:00"
    )


@pytest.mark.parametrize("component", ["worker", "settle", "tick"])
def test_slow_clock_does_not_treat_counted_slot_as_late(sqlite_harness, component):
    harness, run = sqlite_harness, build_claimed_run(sqlite_harness, "59,0 8,9 * * *")
    harness.set_time("09:03:01")
    harness.run_tick()
    store_run(harness, run)
    harness.set_time("09:01:31")
    {
        "worker": lambda: harness.deliver_messages(run.id),
        "settle": lambda: reconcile_missed_slots(harness.runtime, {run.job_id: parse_time("09:00")}),
        "tick": harness.run_tick,
    }[component]()
    harness.run_until("09:05")
    assert (harness.get_history(), harness.target.call_count) == ([("08:59", "MISSED", "missed")], 0)


def test_slot_started_during_reconciliation_is_not_counted_as_missed(sqlite_harness):
    harness, run = sqlite_harness, build_claimed_run(sqlite_harness, "59,0 8,9 * * *")

    def store_and_start_run():
        store_run(harness, run)
        harness.set_time("09:01:45")
        harness.deliver_messages(run.id)

    harness.set_time("09:03:01")
    harness.store.run_before_write("MISSED", store_and_start_run)
    harness.run_tick()
    harness.run_until("09:05")
    assert harness.target.slots.count("09:00") == 1
    assert all(
        listed_run["missed"]["last"] < format_time("09:00")
        for listed_run in harness.list_runs()
        if listed_run["missed"]
    )


@pytest.mark.parametrize(
    ("change_names", "expected"), [("", ("SUCCEEDED",)), ("noon", ("SKIPPED", "schedule-changed"))]
)
def test_nearly_missed_slot_is_resolved_immediately(sqlite_harness, change_names, expected):
    harness, run = sqlite_harness, build_claimed_run(sqlite_harness)
    harness.run_until("08:59:30", workers=False)
    apply_changes(harness, "09:02:59", change_names)
    harness.deliver_messages(run.id)
    assert harness.get_history() == [("09:00", *expected)]
