"""Tests what prefetching decides for a run before its start is written."""

import pytest

from chalicelib.engine.execution.prefetch import prefetch_candidates
from tests.support.harness import TARGET_URL

SCHEDULE = "56 8 * * *"
PLACEHOLDER_TARGET = {"httpTarget": {"url": TARGET_URL, "body": "{{ slotwise.scheduledTime }}"}}
CONNECTION_TARGET = {"httpTarget": {"url": TARGET_URL, "connection": "api"}}
GROUP_TARGET = {"flowGroupTarget": {"steps": [[{"job": "member"}]]}}


@pytest.fixture
def harness(sqlite_harness):
    admin = sqlite_harness.admin
    admin.post("/calendars", {"name": "closed", "windows": [{"from": "08:00", "to": "09:00"}]})
    admin.post(
        "/connections", {"name": "api", "kind": "http", "url": TARGET_URL, "secret": "x" * 12, "maxConcurrency": 1}
    )
    admin.create_job(name="member")
    return sqlite_harness


def prefetch_queued_runs(harness, **options):
    return prefetch_candidates(harness.runtime, [message.id for message in harness.queue.sent_messages], **options)


@pytest.mark.parametrize(
    ("fields", "is_manual", "prepare_calls", "expected_blocker", "expects_call"),
    [
        ({}, False, True, None, True),
        ({}, False, False, None, False),
        (GROUP_TARGET, False, True, None, False),
        ({"skipCalendars": ["closed"]}, False, True, "calendar", False),
        ({"skipCalendars": ["closed"]}, True, True, None, True),
    ],
)
def test_call_is_prepared_only_for_unblocked_run_without_steps(
    harness, fields, is_manual, prepare_calls, expected_blocker, expects_call
):
    harness.create_job("" if is_manual else SCHEDULE, **fields)
    if is_manual:
        harness.admin.post("/jobs/job/run")
    [candidate] = prefetch_queued_runs(harness, prepare_calls=prepare_calls)
    assert (candidate.blocker and candidate.blocker.reason.code) == expected_blocker
    assert (candidate.call_context is not None) is expects_call


@pytest.mark.parametrize(
    ("fields", "check_count", "lock_count", "tracks_last_success"),
    [
        pytest.param({}, 3, 0, None, id="settings, job and user"),
        pytest.param({"onlyOneInstance": True}, 3, 1, None, id="job lock"),
        pytest.param({"skipCalendars": ["closed"]}, 4, 0, None, id="calendar"),
        pytest.param(PLACEHOLDER_TARGET, 4, 0, True, id="health"),
        pytest.param(CONNECTION_TARGET, 4, 1, None, id="connection"),
        pytest.param(GROUP_TARGET | {"onlyOneInstance": False}, 4, 0, True, id="member job"),
    ],
)
def test_candidate_records_dependencies_of_start_and_completion(
    harness, fields, check_count, lock_count, tracks_last_success
):
    harness.create_job(SCHEDULE, **fields)
    [candidate] = prefetch_queued_runs(harness)
    assert len(set(candidate.read_set)) == check_count
    assert len(candidate.run.held_lock_ids or []) == lock_count
    assert candidate.run.tracks_last_success is tracks_last_success


def test_blocked_run_leaves_permit_to_later_run_of_batch(harness):
    harness.create_job(SCHEDULE, "skipped", skipCalendars=["closed"], **CONNECTION_TARGET)
    harness.create_job("57 8 * * *", "admitted", **CONNECTION_TARGET)
    skipped, admitted = prefetch_queued_runs(harness)
    assert (skipped.concurrency.connection_permit, admitted.blocker) == (None, None)
    assert admitted.concurrency.connection_permit.run_id == admitted.run.id
