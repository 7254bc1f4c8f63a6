from dataclasses import replace
from datetime import timedelta

from chalicelib.store import keys
from tests.support.harness import format_time, parse_time


def test_job_runs_once_at_slot(harness):
    job = harness.create_job("0 9 * * *")
    assert (job["nextRunTime"], job["author"], job["state"]) == (format_time("09:00"), "admin", "ENABLED")
    harness.run_until("09:05")
    assert harness.target.call_times == [parse_time("09:00")]
    assert harness.get_history() == [("09:00", "SUCCEEDED")]
    assert harness.get_job()["lastAttempt"]["state"] == "SUCCEEDED"
    assert [run["job"] for run in harness.admin.list_all("/runs")] == ["job"]


def test_claimed_future_slot_is_hidden_from_history(harness):
    harness.create_job("0 9 * * *")
    harness.run_until("08:59:30")
    [message] = harness.queue.sent_messages
    assert harness.list_runs() == harness.admin.list_all("/runs") == []
    assert harness.get_job()["lastAttempt"] is None
    harness.admin.get(f"/runs/{message.id}", status=404)


def test_create_request_claims_slot_before_next_tick(harness):
    harness.create_job(runAt=format_time("08:55:13"))
    harness.run_until("08:55:19")
    assert harness.target.call_times == [parse_time("08:55:13")]
    assert harness.get_job()["state"] == "DONE"


def test_new_job_claims_only_slots_within_new_job_lookahead(sqlite_harness):
    harness = sqlite_harness
    harness.runtime = replace(
        harness.runtime, limits=replace(harness.runtime.limits, new_job_lookahead=timedelta(seconds=20))
    )
    harness.set_time("08:55:41")
    harness.create_job(name="near", runAt=format_time("08:56:01"))
    harness.create_job(name="far", runAt=format_time("08:56:02"))
    assert [message.due_time for message in harness.queue.sent_messages] == [parse_time("08:56:01")]
    harness.run_tick()
    harness.run_until("08:56:03", ticks=False)
    assert harness.target.call_times == [parse_time("08:56:01"), parse_time("08:56:02")]


def test_long_outage_creates_one_missed_run_and_one_catch_up(harness):
    harness.create_job("* * * * *", runMissedJob=True)
    harness.set_time("2031-01-07 08:55:10")
    harness.run_tick()
    harness.drain_queue()
    missed, *other_runs = harness.list_runs()
    assert missed["missed"]["count"] == 365 * 1440 - 4
    assert [(run["trigger"], run["state"]) for run in other_runs] == [("catch-up", "SUCCEEDED")] + 3 * [
        ("schedule", "SUCCEEDED")
    ]


def test_slots_start_on_time_with_one_tick_per_minute(harness):
    harness.create_job("* * * * *")
    harness.run_until("08:58:30")
    assert harness.target.call_times == [parse_time("08:56"), parse_time("08:57"), parse_time("08:58")]
    assert harness.get_job()["nextRunTime"] == format_time("08:59")


def test_window_bounds_are_inclusive(harness):
    harness.create_job("* * * * *", startNoEarlierTime=format_time("08:57"), startNoLaterTime=format_time("08:58"))
    harness.run_until("09:01")
    assert harness.target.slots == ["08:57", "08:58"]
    assert harness.get_job()["state"] == "DONE"


def test_one_time_launch_is_done_after_first_slot_and_can_be_resumed(harness):
    harness.create_job("*/2 * * * *", oneTimeLaunch=True)
    assert harness.get_job()["state"] == "ENABLED"  # The job's only slot is claimed but not yet due.
    harness.run_until("08:58:30")
    assert (harness.get_job()["state"], harness.get_job()["nextRunTime"]) == ("DONE", None)
    for action in "run", "pause":
        harness.admin.post(f"/jobs/job/{action}", status=409)

    assert harness.admin.post("/jobs/job/resume")["nextRunTime"] == format_time("09:00")
    harness.run_until("09:02:30")
    assert harness.target.slots == ["08:56", "09:00"]


def test_last_run_of_done_job_retries(harness):
    harness.create_job(runAt=format_time("08:56"), retryPolicy={"maxAttempts": 2})
    harness.target.enqueue_responses(503)
    harness.run_until("08:56:03")
    assert (harness.get_job()["state"], harness.get_history()) == ("DONE", [("08:56", "RETRYING", "http-status")])
    harness.run_until("08:56:15")
    assert harness.get_history() == [("08:56", "SUCCEEDED")]


def test_slots_during_pause_are_not_missed(harness):
    harness.create_job("0 * * * *", runMissedJob=True)
    harness.admin.post("/jobs/job/pause")
    harness.set_time("11:58:30")
    harness.admin.post("/jobs/job/resume")
    harness.run_until("12:01")
    assert harness.get_history() == [("12:00", "SUCCEEDED")]


def test_runs_expire_after_history_days(harness):
    harness.admin.patch("/settings", {"historyDays": 2})
    harness.create_job(runAt=format_time("08:56"))
    harness.run_until("08:56:10")
    [run] = harness.list_runs()
    harness.set_time("2030-01-09 08:55:59")
    assert harness.list_runs() == [run]

    harness.set_time("2030-01-09 08:56:01")  # DynamoDB keeps an expired item for several more days.
    assert harness.list_runs() == harness.admin.list_all("/runs") == []
    assert harness.get_job()["lastAttempt"] is None
    harness.admin.get(f"/runs/{run['id']}", status=404)


def test_history_days_change_hides_records_but_does_not_change_expiry(sqlite_harness):
    harness = sqlite_harness
    harness.admin.post("/webhooks", {"name": "chat", "url": "https://chat.example/hook"})
    harness.create_job(runAt=format_time("08:56"))
    harness.target.enqueue_responses(400)
    harness.run_until("08:56:10")
    for day, history_days, expected_count in ("2030-01-09", 1, 0), ("2030-01-09", 365, 1), ("2030-04-08", 365, 0):
        harness.set_time(f"{day} 09:00")
        harness.admin.patch("/settings", {"historyDays": history_days})
        assert (len(harness.list_runs()), len(harness.admin.list_all("/deliveries"))) == (
            expected_count,
            expected_count,
        )


def test_tick_purges_expired_runs_from_sqlite(sqlite_harness):
    sqlite_harness.create_job(runAt=format_time("08:56"))
    sqlite_harness.run_until("08:56:10")
    run_key = keys.build_run_key(sqlite_harness.list_runs()[0]["id"])
    for day, is_stored in ("2030-04-07 08:55:20", True), ("2030-04-07 08:57:20", False):
        sqlite_harness.set_time(day)
        sqlite_harness.run_tick()
        assert bool(sqlite_harness.runtime.repository.get(run_key)) is is_stored
