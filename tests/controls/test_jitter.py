from datetime import timedelta
from itertools import count

import pytest

from chalicelib.domain.common import ids
from tests.support.harness import format_time, parse_time


def create_jittered_job(harness, schedule, delay_minutes, **fields):
    """Create a job whose 2 h jitter yields a delay of exactly `delay_minutes`, and return its name, from which the
    delay derives.
    """
    name = next(
        name for index in count() if int(ids.compute_digest(name := f"job {index}"), 16) % 7200 == delay_minutes * 60
    )
    harness.create_job(schedule, name=name, jitter="2h", **fields)
    return name


def count_accounted_slots(harness, name):
    return sum(run["missed"]["count"] if run["missed"] else 1 for run in harness.list_runs(name))


def test_delay_beyond_max_queue_delay_and_queue_timeout_is_exact(harness):
    name = create_jittered_job(harness, "0 9 * * *", 32)
    preview = harness.admin.post("/preview", {"schedule": "0 9 * * *", "jitter": "2h", "name": name, "count": 1})
    assert (preview["delay"], preview["next"]) == ("32m", [format_time("09:32")])
    harness.run_until("09:01")
    harness.run_until("09:30", ticks=False)
    assert harness.get_job(name)["nextRunTime"] == format_time("09:32")
    harness.run_until("09:33")
    assert (harness.target.call_times, harness.get_history(name)) == ([parse_time("09:32")], [("09:00", "SUCCEEDED")])


def test_delay_longer_than_interval_shifts_every_slot(sqlite_harness):
    harness = sqlite_harness
    create_jittered_job(harness, "* * * * *", 5)
    harness.run_until("09:04:10")
    assert harness.target.slots == ["08:56", "08:57", "08:58", "08:59"]
    assert harness.target.call_times == [parse_time(slot) + timedelta(minutes=5) for slot in harness.target.slots]


def test_rename_preserves_delay(sqlite_harness):
    name = create_jittered_job(sqlite_harness, "0 9 * * *", 7)
    assert sqlite_harness.admin.patch(f"/jobs/{name}", {"name": "other"})["nextRunTime"] == format_time("09:07")


def test_lost_message_is_resent_after_delay(sqlite_harness):
    harness = sqlite_harness
    name = create_jittered_job(harness, "0 9 * * *", 20)
    harness.queue.drop_next_send()
    harness.run_until("09:22")
    assert (harness.target.call_times, harness.get_history(name)) == (
        [parse_time("09:21:20")],
        [("09:00", "SUCCEEDED")],
    )


def test_outage_ending_within_delay_misses_no_slot(harness):
    name = create_jittered_job(harness, "0 9 * * *", 30)
    harness.set_time("09:28")
    harness.run_until("09:31")
    assert (harness.target.call_times, harness.get_history(name)) == ([parse_time("09:30")], [("09:00", "SUCCEEDED")])


def test_outage_misses_only_slots_whose_delay_elapsed(sqlite_harness):
    harness = sqlite_harness
    name = create_jittered_job(harness, "0 * * * *", 50)
    harness.run_until("09:10")
    harness.set_time("12:30")
    harness.run_until("12:51")
    assert harness.get_history(name) == [("09:00", "MISSED", "missed"), ("12:00", "SUCCEEDED")]
    assert (count_accounted_slots(harness, name), harness.target.call_times) == (4, [parse_time("12:50")])


@pytest.mark.parametrize("max_missed_runs", [1, 3])
def test_delayed_slots_share_catch_up_limit_after_outage(sqlite_harness, max_missed_runs):
    harness = sqlite_harness
    name = create_jittered_job(harness, "* * * * *", 40, runMissedJob=True, maxMissedRuns=max_missed_runs)
    harness.run_until("09:34")
    harness.set_time("12:00:10")
    harness.run_tick()
    harness.run_until("12:00:30")
    catch_up_slots = [run["scheduledTime"][11:16] for run in harness.list_runs(name) if run["trigger"] == "catch-up"]
    assert catch_up_slots == ["11:15", "11:16", "11:17"][-max_missed_runs:]
    assert harness.target.slots == [*catch_up_slots, "11:18", "11:19", "11:20"]
    assert count_accounted_slots(harness, name) == 185  # 08:56 to 12:00


@pytest.mark.parametrize("has_ticks", [True, False])
@pytest.mark.parametrize(
    ("method", "path", "body", "code"),
    [("POST", "/pause", None, "paused"), ("PATCH", "", {"schedule": "0 12 * * *"}, "schedule-changed")],
)
def test_job_change_during_delay_skips_slot_with_reason(sqlite_harness, has_ticks, method, path, body, code):
    harness = sqlite_harness
    name = create_jittered_job(harness, "0 9 * * *", 10)
    harness.run_until("09:05", ticks=has_ticks)
    harness.admin.request_json(method, f"/jobs/{name}{path}", body)
    harness.run_until("09:11")
    assert (harness.get_history(name), harness.target.call_count) == ([("09:00", "SKIPPED", code)], 0)


def test_window_applies_to_slot_and_job_is_done_only_after_delayed_start(sqlite_harness):
    harness = sqlite_harness
    name = create_jittered_job(harness, "0 * * * *", 10, startNoLaterTime=format_time("09:00"))
    harness.run_until("09:05")
    assert (harness.get_job(name)["state"], harness.get_job(name)["nextRunTime"]) == ("ENABLED", format_time("09:10"))
    harness.run_until("09:11")
    assert (harness.get_job(name)["state"], harness.target.call_times) == ("DONE", [parse_time("09:10")])


def test_manual_run_is_not_delayed(sqlite_harness):
    assert sqlite_harness.run_job(create_jittered_job(sqlite_harness, "0 9 * * *", 10))["state"] == "SUCCEEDED"
