"""Each test repeats an operation and crashes it one port call later each time, until the operation completes."""

from datetime import timedelta
from itertools import count

import pytest

from tests.support.harness import parse_time

HOUR, MINUTE, SECOND = timedelta(hours=1), timedelta(minutes=1), timedelta(seconds=1)


def iterate_crash_points(interval=HOUR):
    return ((call_count, parse_time("09:00") + call_count * interval) for call_count in count())


def test_crash_during_claim_does_not_delay_run(harness):
    harness.create_job("0 * * * *")
    for call_count, slot in iterate_crash_points():
        harness.set_time(slot - 100 * SECOND)
        has_crashed = harness.run_with_crash(harness.run_tick, after_calls=call_count)
        harness.run_until(slot + SECOND)
        assert harness.target.call_times == [parse_time("09:00") + hours * HOUR for hours in range(call_count + 1)]
        if not has_crashed:
            break
    assert call_count > 8
    assert [run["state"] for run in harness.list_runs()] == ["SUCCEEDED"] * (call_count + 1)


@pytest.mark.parametrize(
    "fields", [{}, {"onlyOneInstance": True, "retryPolicy": {"maxAttempts": 2}}], ids=["plain", "locked and retried"]
)
def test_crash_during_start_or_completion_repeats_no_attempt(harness, fields):
    harness.create_job("0 * * * *", **fields)
    for call_count, slot in iterate_crash_points():
        harness.set_time(slot - MINUTE)
        harness.run_tick()
        harness.set_time(slot)
        has_crashed = harness.run_with_crash(harness.drain_queue, after_calls=call_count)
        harness.set_time(slot + MINUTE)
        harness.run_until(slot + 2 * MINUTE)
        if not has_crashed:
            break

    runs, calls = harness.list_runs(), harness.target.attempts
    assert len(runs) == call_count + 1
    assert len(calls) == len(set(calls))
    attempt_histories = {
        tuple(
            (attempt["outcome"], (run["id"], str(attempt_number)) in calls)
            for attempt_number, attempt in enumerate(run["attempts"], 1)
        )
        for run in runs
    }
    retry = (("succeeded", True),) if fields else ()
    assert attempt_histories == {(("succeeded", True),), (("lost", False), *retry), (("lost", True), *retry)}


# moto copies its table for each transaction, which is slow, so it runs only the tick case.
@pytest.mark.parametrize(
    ("harness", "first_role"), [("sqlite", "tick"), ("sqlite", "worker"), ("moto", "tick")], indirect=["harness"]
)
def test_crash_during_reconciliation_leaves_one_missed_run_and_one_catch_up(harness, first_role):
    harness.create_job("0 * * * *", runMissedJob=True)
    # The worker receives only the claimed slot's message, so it never starts the catch-up.
    resume_processing = (
        harness.run_tick
        if first_role == "tick"
        else lambda: harness.deliver_messages(harness.queue.sent_messages[-1].id)
    )
    for call_count, slot in iterate_crash_points(interval=3 * HOUR):
        harness.set_time(slot - MINUTE)
        harness.run_tick()
        harness.set_time(slot + 150 * MINUTE)
        has_crashed = harness.run_with_crash(resume_processing, after_calls=call_count)
        harness.run_until(slot + 152 * MINUTE)
        if not has_crashed:
            break
    assert call_count > 12
    history = [(run["trigger"], run["state"], run["missed"] and run["missed"]["count"]) for run in harness.list_runs()]
    assert history == [("schedule", "MISSED", 2), ("catch-up", "SUCCEEDED", None)] * (call_count + 1)
    assert harness.target.call_count == call_count + 1


def test_crash_during_edit_leaves_old_or_new_schedule(sqlite_harness):
    harness, outcomes = sqlite_harness, set()
    for call_count, slot in iterate_crash_points():
        harness.set_time(slot - 30 * SECOND)
        name = harness.create_job("0 * * * *", name=f"job {call_count}")["name"]
        edit = {"schedule": "1 * * * *"}
        has_crashed = harness.run_with_crash(
            lambda name=name, edit=edit: harness.admin.patch(f"/jobs/{name}", edit), after_calls=call_count
        )
        harness.run_until(slot + 3 * MINUTE)
        [run] = harness.list_runs(name)
        outcomes.add((harness.get_job(name)["schedule"], run["scheduledTime"][14:16], run["state"]))
        harness.admin.delete(f"/jobs/{name}")
        if not has_crashed:
            break
    assert outcomes == {("0 * * * *", "00", "SUCCEEDED"), ("1 * * * *", "01", "SUCCEEDED")}
