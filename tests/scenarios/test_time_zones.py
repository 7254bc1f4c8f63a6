from itertools import count

import pytest

from chalicelib.engine.scheduling import time_zone_migration
from chalicelib.store import keys
from tests.support.harness import format_time, parse_time

BERLIN = "Europe/Berlin"  # One hour ahead of UTC in January.


def set_time_zone(harness, zone):
    harness.admin.patch("/settings", {"timeZone": zone})


def test_zone_change_affects_only_jobs_using_default_zone(harness):
    harness.create_job("0 10 * * *", name="follows")
    harness.create_job("0 10 * * *", name="in utc", timeZone="UTC")
    harness.create_job("0 10 * * *", name="in berlin", timeZone=BERLIN)
    set_time_zone(harness, BERLIN)
    assert harness.get_job("follows")["nextRunTime"] == format_time("09:00")
    harness.set_time("08:58")
    harness.run_until("09:00:10")
    harness.set_time("09:58")
    harness.run_until("10:00:10")
    assert harness.get_history("follows") == harness.get_history("in berlin") == [("09:00", "SUCCEEDED")]
    assert harness.get_history("in utc") == [("10:00", "SUCCEEDED")]


def test_slot_moved_into_past_by_zone_change_is_not_missed(harness):
    harness.create_job("30 9 * * *", runMissedJob=True)
    set_time_zone(harness, BERLIN)
    harness.set_time("09:29")
    harness.run_until("09:31")
    assert (harness.get_history(), harness.get_job()["nextRunTime"]) == ([], format_time("2030-01-08 08:30"))


def test_zone_change_claims_slot_before_already_claimed_slot(harness):
    harness.create_job("56,57 9 * * *", name="gains")
    harness.create_job("57 8,10 * * *", name="loses")
    harness.create_job("57 8,9 * * *", name="keeps")
    set_time_zone(harness, BERLIN)
    harness.run_until("08:58")
    assert harness.get_history("gains") == [("08:56", "SUCCEEDED"), ("08:57", "SUCCEEDED")]
    assert (harness.get_history("loses"), harness.get_history("keeps")) == ([], [("08:57", "SUCCEEDED")])


@pytest.mark.parametrize("fields", [{}, {"oneTimeLaunch": True}], ids=["cron", "once"])
def test_reverted_zone_change_keeps_claimed_slot(harness, fields):
    harness.create_job("57 8 * * *", **fields)
    set_time_zone(harness, BERLIN)
    harness.run_until("08:56:30")
    set_time_zone(harness, "UTC")
    harness.run_until("08:58")
    assert harness.target.call_times == [parse_time("08:57")]


def test_worker_cannot_discard_slot_restored_by_zone_change(harness):
    harness.create_job("57 8 * * *")
    set_time_zone(harness, BERLIN)

    def revert_zone_with_slow_clock():
        harness.set_time("08:56:59.9")
        set_time_zone(harness, "UTC")
        harness.set_time("08:57")

    harness.store.run_before_write("Delete(", revert_zone_with_slow_clock)
    harness.run_until("08:57:10")
    assert harness.get_history() == [("08:57", "SUCCEEDED")]


def test_later_pause_does_not_record_claim_from_old_zone(harness):
    harness.create_job("57 8 * * *")
    set_time_zone(harness, BERLIN)
    harness.set_time("08:58")
    harness.admin.post("/jobs/job/pause")
    harness.drain_queue()
    assert harness.get_history() == []


def test_done_job_stays_done_after_zone_change(harness):
    harness.create_job("56 * * * *", oneTimeLaunch=True)
    harness.run_until("08:56:10")
    set_time_zone(harness, "Asia/Kolkata")
    harness.set_time("09:25")
    harness.run_until("09:27")
    assert (harness.get_job()["state"], harness.target.slots) == ("DONE", ["08:56"])


def test_missed_slots_are_counted_per_time_zone_period(harness):
    harness.create_job("0 * * * *", runMissedJob=True)
    harness.set_time("10:10")
    harness.store.run_after_write("zone-change", lambda: harness.crash_injector.schedule_crash(0))
    assert harness.run_with_crash(lambda: set_time_zone(harness, "Asia/Kolkata"), after_calls=None)
    harness.set_time("12:00")
    harness.run_until("12:01")
    missed, catch_up = harness.list_runs()
    assert missed["missed"] == {"count": 3, "first": format_time("09:00"), "last": format_time("10:30")}
    assert (catch_up["scheduledTime"], catch_up["state"]) == (format_time("11:30"), "SUCCEEDED")


def test_zone_change_survives_crash_at_any_step(sqlite_harness, monkeypatch):
    harness = sqlite_harness
    monkeypatch.setattr(time_zone_migration, "_PAGE_SIZE", 4)
    for index in range(6):
        harness.create_job("0 * * * *", name=f"job {index}")
    harness.set_time("08:58:30")
    harness.run_until("09:01")

    slot_minutes_by_zone = {"UTC": "00", "Asia/Kolkata": "30"}
    for call_count in count():
        new_zone = next(zone for zone in slot_minutes_by_zone if zone != harness.admin.get("/settings")["timeZone"])
        has_crashed = harness.run_with_crash(
            lambda new_zone=new_zone: set_time_zone(harness, new_zone), after_calls=call_count
        )
        slot = harness.get_job("job 0")["nextRunTime"]
        assert slot[14:16] == slot_minutes_by_zone[harness.admin.get("/settings")["timeZone"]]
        previous_call_count = harness.target.call_count
        harness.run_until(slot.removesuffix("Z"))
        assert harness.target.get_header_values("Slotwise-Scheduled-Time")[previous_call_count:] == [slot] * 6
        if not has_crashed:
            break
    assert call_count > 15
    assert harness.runtime.repository.get(keys.ZONE_CHANGE) is None


def test_large_zone_migration_spans_several_ticks(sqlite_harness):
    harness = sqlite_harness
    for index in range(1100):
        harness.create_job("0 10 * * *", name=f"job {index}")

    def delay_next_page(seconds):
        harness.store.run_after_write("'cursor'", lambda: harness.clock.advance(seconds=seconds))

    def get_migration_cursor():
        return harness.runtime.repository.get(keys.ZONE_CHANGE).last_sort_key

    delay_next_page(2)
    set_time_zone(harness, BERLIN)
    cursor_after_request = get_migration_cursor()
    delay_next_page(55)
    harness.run_tick()
    assert "" < cursor_after_request < get_migration_cursor()
    # The job is not migrated yet, but the API reports the correct time.
    assert harness.get_job("job 999")["nextRunTime"] == format_time("09:00")

    harness.run_until("09:00:10")
    assert harness.target.call_times == [parse_time("09:00")] * 1100


def test_second_pass_migrates_job_created_during_first_pass(harness):
    harness.store.run_before_write("'cursor'", lambda: set_time_zone(harness, BERLIN))
    harness.create_job("0 10 * * *")
    harness.run_until("09:00:10")
    assert harness.target.call_times == [parse_time("09:00")]
