"""The core slot scenarios with the lead, lookaheads and tick of `slotwise serve`. The others use those of AWS."""

from datetime import timedelta

import pytest

from chalicelib.wiring.local_backend import _LEAD_SECONDS, _NEXT_TICK_DELAY
from chalicelib.wiring.server.tick_loop import _CLAIM_LOOKAHEAD, _TICK_BUDGET
from tests.support.harness import format_time, open_harness, parse_time

ONE_SECOND = timedelta(seconds=1)


@pytest.fixture
def harness(tmp_path):
    with open_harness("serve", tmp_path) as serve_harness:
        yield serve_harness


def test_slot_is_claimed_at_lookahead_and_delivered_at_lead(harness):
    slot = parse_time("08:58")
    harness.create_job("58 8 * * *")
    harness.run_until(slot - _CLAIM_LOOKAHEAD - ONE_SECOND)
    assert harness.queue.sent_messages == []
    harness.run_until(slot - _CLAIM_LOOKAHEAD + harness.backend.tick_interval)
    assert (slot - harness.backend.get_next_message_time()).total_seconds() == pytest.approx(_LEAD_SECONDS, abs=0.001)
    harness.run_until("08:58:10")
    assert harness.target.call_times == [slot]


def test_consecutive_slots_start_on_time(harness):
    harness.create_job("* * * * *")
    harness.run_until("08:58:30")
    assert harness.target.call_times == [parse_time("08:56"), parse_time("08:57"), parse_time("08:58")]


def test_new_job_starts_on_time_when_next_tick_is_delayed_by_whole_budget(harness):
    now = harness.clock.now()
    claimed_slot, unclaimed_slot = now + _NEXT_TICK_DELAY, now + _NEXT_TICK_DELAY + ONE_SECOND
    harness.create_job(name="claimed", runAt=format_time(claimed_slot))
    harness.create_job(name="unclaimed", runAt=format_time(unclaimed_slot))
    assert [message.due_time for message in harness.queue.sent_messages] == [claimed_slot]
    harness.run_until(now + _TICK_BUDGET, ticks=False)
    harness.run_until(unclaimed_slot)
    assert harness.target.call_times == [claimed_slot, unclaimed_slot]


def test_schedule_change_replaces_claimed_slot(harness):
    harness.create_job("56 8 * * *")
    harness.run_until("08:55:50")
    harness.admin.patch("/jobs/job", {"schedule": "57 8 * * *"})
    harness.run_until("08:57:10")
    assert harness.target.call_times == [parse_time("08:57")]


def test_pause_during_lead_prevents_start(harness):
    async def pause_job_and_sleep(instant):
        harness.admin.post("/jobs/job/pause")
        harness.set_time(instant)

    harness.create_job("56 8 * * *")
    harness.clock.sleep_until = pause_job_and_sleep
    harness.run_until("08:56:10")
    assert (harness.get_job()["state"], harness.target.call_count) == ("PAUSED", 0)


def test_run_survives_lost_message(harness):
    harness.queue.drop_next_send()
    harness.create_job("56 8 * * *")
    harness.run_until("08:59")
    assert harness.target.slots == ["08:56"]
    assert harness.get_history() == [("08:56", "SUCCEEDED")]


def test_failed_attempt_is_retried(harness):
    harness.create_job("56 8 * * *", retryPolicy={"maxAttempts": 2})
    harness.target.enqueue_responses(503)
    harness.run_until("08:56:30")
    assert harness.target.get_header_values("Slotwise-Attempt") == ["1", "2"]
    assert harness.get_history() == [("08:56", "SUCCEEDED")]


def test_outage_counts_old_slots_as_missed_and_runs_recent_slots(harness):
    harness.create_job("* * * * *")
    harness.set_time("09:05:10")
    harness.run_until("09:05:20")
    missed_run, *_ = harness.list_runs()
    assert missed_run["missed"]["count"] == 7
    assert harness.target.slots == ["09:03", "09:04", "09:05"]
