import pytest

from chalicelib.domain.runs.run import Run
from chalicelib.engine.recovery.missed_slots import reconcile_missed_slots
from chalicelib.engine.recovery.overdue_runs import recover_overdue_runs
from chalicelib.store import keys
from chalicelib.store.record_mapping import build_put
from tests.support.harness import format_time, parse_time


def resume_after_outage(harness, time):
    harness.set_time(time)
    harness.run_tick()
    harness.drain_queue()


def list_catch_up_slots(harness):
    return [run["scheduledTime"][11:16] for run in harness.list_runs() if run["trigger"] == "catch-up"]


@pytest.mark.parametrize(
    ("options", "expected_slots", "missed_count", "expected_message"),
    [
        ({}, [], 4, "`runMissedJob` is off"),
        ({"runMissedJob": True}, ["12:00"], 3, "`maxMissedRuns` is 1"),
        ({"runMissedJob": True, "maxMissedRuns": 3}, ["10:00", "11:00", "12:00"], 1, "`maxMissedRuns` is 3"),
        ({"runMissedJob": True, "timeRunMissedJob": "29m"}, [], 4, "`timeRunMissedJob` is 29m"),
        ({"runMissedJob": True, "timeRunMissedJob": "90m", "maxMissedRuns": 9}, ["11:00", "12:00"], 2, "is 90m"),
        ({"runMissedJob": True, "startNoLaterTime": format_time("12:29")}, [], 4, "`startNoLaterTime` has passed"),
    ],
)
def test_catch_up_options_select_slots(harness, options, expected_slots, missed_count, expected_message):
    harness.create_job("0 * * * *", **options)
    resume_after_outage(harness, "12:30")
    missed_run = harness.list_runs()[0]
    assert harness.get_history() == [("09:00", "MISSED", "missed"), *((slot, "SUCCEEDED") for slot in expected_slots)]
    assert harness.target.slots == list_catch_up_slots(harness) == expected_slots
    assert missed_run["missed"] == {
        "count": missed_count,
        "first": format_time("09:00"),
        "last": format_time(f"{8 + missed_count:02}:00"),
    }
    assert expected_message in missed_run["reason"]["message"]


def test_no_missed_run_is_recorded_if_all_slots_catch_up(harness):
    harness.create_job("0 * * * *", runMissedJob=True, maxMissedRuns=5, onlyOneInstance=True)
    resume_after_outage(harness, "10:30")
    assert harness.get_history() == [("09:00", "SUCCEEDED"), ("10:00", "SUCCEEDED")]
    assert harness.get_job()["nextRunTime"] == format_time("11:00")


@pytest.mark.parametrize("is_claimed", [False, True], ids=["unclaimed", "claimed"])
@pytest.mark.parametrize(("recovery_time", "expected_state"), [("09:03:00", "SUCCEEDED"), ("09:03:01", "MISSED")])
def test_slot_is_missed_after_three_minutes(harness, is_claimed, recovery_time, expected_state):
    harness.create_job(runAt=format_time("09:00"), runMissedJob=False)
    if is_claimed:
        resume_after_outage(harness, "08:59")
    resume_after_outage(harness, recovery_time)
    assert [run["state"] for run in harness.list_runs()] == [expected_state]
    assert harness.get_job()["state"] == "DONE"


def test_slot_observed_by_tick_in_time_is_not_missed_in_queue(harness):
    harness.create_job("0 9 * * *")
    harness.set_time("09:02:59")
    harness.run_tick()
    harness.set_time("09:03:01")
    harness.drain_queue()
    assert harness.get_history() == [("09:00", "SUCCEEDED")]


@pytest.mark.parametrize("schedule", ["0 * * * *", "* * * * *"])
@pytest.mark.parametrize(("first_method", "second_method"), [("run_tick", "drain_queue"), ("drain_queue", "run_tick")])
def test_outage_spanning_claimed_slot_creates_one_catch_up(harness, schedule, first_method, second_method):
    harness.set_time("08:59:10")
    harness.create_job(schedule, runMissedJob=True)
    harness.set_time("11:10:30")
    getattr(harness, first_method)()
    harness.set_time("11:11:20")  # By this time one more slot has exceeded the 3-minute misfire threshold.
    getattr(harness, second_method)()
    harness.run_until("11:11:50")

    [missed] = [run["missed"] for run in harness.list_runs() if run["state"] == "MISSED"]
    is_hourly = schedule == "0 * * * *"
    assert (missed["first"], missed["count"]) == (format_time("09:00"), 2 if is_hourly else 127)
    assert list_catch_up_slots(harness) == ["11:00" if is_hourly else "11:07"]
    assert harness.target.slots == (["11:00"] if is_hourly else ["11:07", "11:08", "11:09", "11:10", "11:11"])


def test_latest_claimed_slot_becomes_catch_up(harness):
    harness.create_job("57 8 * * *", runMissedJob=True)
    harness.set_time("10:00")
    harness.drain_queue()
    assert (harness.get_history(), list_catch_up_slots(harness)) == ([("08:57", "SUCCEEDED")], ["08:57"])


def test_concurrent_reconciliation_creates_one_catch_up(harness):
    harness.create_job("57 * * * *", runMissedJob=True)
    harness.set_time("11:10")
    harness.store.run_before_write("MISSED", harness.run_tick)
    harness.drain_queue()
    assert harness.get_history() == [("08:57", "MISSED", "missed"), ("10:57", "SUCCEEDED")]
    assert harness.target.call_count == 1


def test_tick_suspended_through_outage_recreates_no_slot(harness):
    harness.create_job("59,0,1 8,9 * * *")
    harness.set_time("08:59:20")
    harness.store.run_before_write("T090000Z", lambda: resume_after_outage(harness, "09:30"))
    harness.run_tick()
    harness.run_until("09:31")
    assert (harness.get_history(), harness.target.call_count) == ([("08:59", "MISSED", "missed")], 0)
    assert harness.list_runs()[0]["missed"]["count"] == 3


def test_recreated_slot_far_behind_cursor_is_not_counted_twice(harness):
    job = harness.runtime.repository.get_required(
        keys.build_job_key(harness.create_job("* * * * *", runMissedJob=False)["id"])
    )
    harness.run_until("08:56:30")
    for time in "09:04:10", "09:08:10":
        resume_after_outage(harness, time)
    harness.set_time("09:30")
    harness.runtime.repository.write([[build_put(Run.from_slot(job, parse_time("09:00")))]])
    reconcile_missed_slots(harness.runtime, {job.id: parse_time("09:30")})
    missed_ranges = [run["missed"] for run in harness.list_runs() if run.get("missed")]
    assert [
        (missed_range["first"], missed_range["count"])
        for missed_range in missed_ranges
        if missed_range["last"] == format_time("09:26")
    ] == [(format_time("09:09"), 18)]


def test_tick_suspended_through_pause_records_no_paused_slot(harness):
    def pause_across_slot():
        harness.admin.post("/jobs/job/pause")
        harness.set_time("09:05")
        harness.admin.post("/jobs/job/resume")

    harness.create_job("0 9 * * *")
    harness.set_time("08:59:20")
    harness.store.run_before_write("T090000Z", pause_across_slot)
    harness.run_tick()
    harness.run_until("09:07")
    assert harness.get_history() == []


def test_outage_counts_slot_claimed_with_stale_jitter(harness):
    def edit_with_slow_clock():
        harness.set_time("08:57:59")
        harness.admin.patch("/jobs/job", {"jitter": 0})
        harness.store.run_after_write("T090000Z", simulate_outage)

    def simulate_outage():
        harness.set_time("09:03:30")
        reconcile_missed_slots(harness.runtime, {job_id: parse_time("09:00")})

    job_id = harness.create_job("0 9 * * *", jitter="1d")["id"]
    harness.set_time("08:58:01")
    harness.store.run_before_write("T090000Z", edit_with_slow_clock)
    harness.run_tick()
    assert harness.get_history() == [("09:00", "MISSED", "missed")]


def test_worker_with_slow_clock_does_not_start_recreated_slot(harness):
    def simulate_outage():
        resume_after_outage(harness, "09:03:10")
        harness.set_time("09:02:50")

    harness.create_job("59,0 8,9 * * *")
    harness.set_time("08:58:20")
    harness.store.run_before_write("T090000Z", simulate_outage)
    harness.run_tick()
    harness.drain_queue()
    assert (harness.get_history(), harness.target.call_count) == ([("08:59", "MISSED", "missed")], 0)


@pytest.mark.parametrize("suspended_phase", ["settle", "recover"])
def test_second_suspended_tick_does_not_treat_recreated_slot_as_late(harness, suspended_phase):
    job = harness.runtime.repository.get_required(keys.build_job_key(harness.create_job("59,0,1 8,9 * * *")["id"]))
    recreated_run = Run.from_slot(job, parse_time("09:00"))

    def write_stale_claim_after_outage():
        resume_after_outage(harness, "09:30")
        harness.runtime.repository.write([[build_put(recreated_run)]])

    harness.set_time("09:00:40")
    harness.store.run_before_read(job.id, write_stale_claim_after_outage)
    reconcile_missed_slots(
        harness.runtime, {job.id: parse_time("08:59")}
    ) if suspended_phase == "settle" else recover_overdue_runs(harness.runtime, [recreated_run.id])
    harness.run_until("09:32")
    assert (harness.get_history(), harness.target.call_count) == ([("08:59", "MISSED", "missed")], 0)


def test_edit_during_outage_reconciles_old_schedule_first(harness):
    harness.create_job("0 * * * *", runMissedJob=True)
    harness.set_time("11:30")
    harness.admin.patch("/jobs/job", {"schedule": "32 * * * *"})
    harness.run_until("11:33")
    assert harness.get_history() == [
        ("09:00", "MISSED", "missed"),
        ("11:00", "SKIPPED", "schedule-changed"),
        ("11:32", "SUCCEEDED"),
    ]


def test_catch_up_does_not_start_after_window_closes(harness):
    harness.create_job("0 9 * * *", runMissedJob=True, startNoLaterTime=format_time("10:00"))
    harness.set_time("09:59")
    harness.run_tick()
    harness.set_time("10:00:01")
    harness.drain_queue()
    assert harness.get_history() == [("09:00", "SKIPPED", "window-closed")]


def test_schedule_continues_from_current_time_after_catch_up(harness):
    harness.create_job("*/10 * * * *", runMissedJob=True)
    resume_after_outage(harness, "09:38")
    harness.run_until("09:41")
    assert harness.target.call_times == [parse_time("09:38"), parse_time("09:40")]
