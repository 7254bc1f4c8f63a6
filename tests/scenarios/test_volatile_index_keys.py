"""On DynamoDB, the cursor of an every-minute job sorts first in its index partition, where every tick reads it."""

import pytest

from chalicelib.store import index_partitions, keys
from tests.support.harness import format_time, parse_time


def is_cursor_sorted_first(harness, job):
    return ("", keys.build_cursor_key(job["id"]).key) in harness.runtime.repository.query_index(
        [index_partitions.CURSORS]
    )


@pytest.mark.parametrize("harness", ["moto"], indirect=True)
def test_cursor_sorts_first_only_while_job_is_due_every_minute(harness):
    every_minute_job = harness.create_job("* * * * *")
    other_jobs = [
        harness.create_job("57,58 8 * * *", name="pair"),
        harness.create_job("* * * * *", name="ending", startNoLaterTime=format_time("08:58")),
        harness.create_job("* * * * *", name="later", startNoEarlierTime=format_time("2030-06-01 00:00")),
        harness.create_job("* * * * *", name="once", oneTimeLaunch=True),
        harness.create_job("* * * * *", name="paused"),
    ]
    harness.admin.post("/jobs/paused/pause")
    harness.set_time("08:56:20")
    harness.run_tick()
    assert [job["name"] for job in (every_minute_job, *other_jobs) if is_cursor_sorted_first(harness, job)] == ["job"]


@pytest.mark.parametrize("harness", ["moto"], indirect=True)
def test_tick_reading_cursor_early_claims_no_slot_twice(harness):
    harness.create_job("* * * * *")
    harness.set_time("08:56:20")
    harness.run_tick()
    harness.run_tick()
    assert [message.due_time for message in harness.queue.sent_messages] == [
        parse_time("08:56"),
        parse_time("08:57"),
        parse_time("08:58"),
    ]
