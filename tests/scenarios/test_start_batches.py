"""Tests runs that start in one batch write, in which plain runs use pre-serialised write templates."""

from datetime import timedelta

import pytest

from chalicelib.engine.execution.prefetch import PreparedRun, prefetch_candidates
from chalicelib.engine.execution.run_start import start_runs
from chalicelib.store import index_partitions, keys
from tests.support.harness import TARGET_URL, parse_time

SCHEDULE = "56 8 * * *"


def prepare_queued_runs(harness):
    candidates = prefetch_candidates(harness.runtime, [message.id for message in harness.queue.sent_messages])
    return [PreparedRun.from_candidate(harness.runtime.limits, candidate) for candidate in candidates]


def test_batch_start_stores_same_records_as_individual_starts(harness):
    harness.create_job(name="retried", retryPolicy={"maxAttempts": 2, "startRetryDuration": "50s"})
    harness.target.enqueue_responses(500)
    harness.admin.post("/jobs/retried/run")
    harness.drain_queue()
    harness.create_job(name="edited")
    harness.admin.post("/jobs/edited/run")
    harness.admin.patch("/jobs/edited", {"description": "After its run was asked for"})
    harness.create_job(SCHEDULE, 'a "plain" one, é')
    harness.create_job(SCHEDULE, "plain")
    harness.create_job(SCHEDULE, "locked", onlyOneInstance=True)
    harness.create_job(SCHEDULE, "async", **{"async": True})
    harness.create_job(SCHEDULE, "templated", httpTarget={"url": TARGET_URL, "body": "{{ slotwise.scheduledTime }}"})
    harness.create_job(SCHEDULE, "jittery", jitter="20s")
    harness.create_job(SCHEDULE, "group", flowGroupTarget={"steps": [[{"job": "plain"}]]})
    prepared_runs = prepare_queued_runs(harness)
    harness.set_time(now := parse_time("08:56:30.25"))

    runs, retry_ids = start_runs(harness.runtime, prepared_runs)

    assert (len(runs), retry_ids) == (9, [])
    assert sum(prepared_run.write_template is not None for prepared_run in runs) >= 5
    for prepared_run, run in runs.items():
        expected = prepared_run.candidate.run.start_attempt(
            prepared_run.candidate.job, now, now + harness.runtime.limits.lease_duration
        )
        assert (
            harness.runtime.repository.get_required(keys.build_run_key(run.id))
            == run
            == expected.copy_with(version=run.version)
        )
    starting_ids = {
        keys.parse_run_id(entry.key) for entry in harness.runtime.repository.query_index([index_partitions.STARTING])
    }
    assert starting_ids == {run.id for run in runs.values() if run.next_check_time is None}


@pytest.mark.parametrize(
    ("queue_timeout", "time", "should_start"),
    [
        (600, "08:55:59.999", False),
        (600, "08:56", True),
        (600, "08:57:30", True),
        (600, "08:57:31", False),
        (30, "08:56:30", True),
        (30, "08:56:31", False),
    ],
)
def test_precheck_neither_hides_nor_adds_start_blocker(harness, queue_timeout, time, should_start):
    harness.set_limits(queue_timeout=timedelta(seconds=queue_timeout))
    harness.create_job(SCHEDULE)
    [prepared_run] = prepare_queued_runs(harness)
    harness.set_time(time)
    assert list(start_runs(harness.runtime, [prepared_run]).runs) == ([prepared_run] if should_start else [])
