"""Tests the sub-state that each transition of a run enters."""

import pytest

from chalicelib.domain.runs.attempts import AttemptResult
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.runs.step_progress import StepProgress, TaskRun
from tests.domain.test_run_decisions import CANCELLED, JOB, QUEUED, RETRYING, RUNNING, SUCCEEDED, build_hourly_job
from tests.support.harness import parse_time

SUBSTATES = [
    "is_startable",
    "is_unobserved",
    "is_deferred",
    "is_calling",
    "is_awaiting_callback",
    "is_running_steps",
    "is_stopping",
    "is_awaiting_lease_release",
    "has_ended",
]

NOW, LEASE_END = parse_time("09:00"), parse_time("09:01")
REASON = ReasonCode.CANCELLED.create_reason("Cancelled.")
GROUP = build_hourly_job(http_target=None, flow_group_target={"steps": [[{"job": "member"}]]})
RUNNING_STEPS = QUEUED.start_attempt(GROUP, NOW, LEASE_END)
STOPPING = RUNNING_STEPS.request_cancellation(REASON, NOW)
WITH_TASK = StepProgress(task=TaskRun.model_construct(id="task"))
LAUNCHING = RUNNING_STEPS.lease_launch(WITH_TASK, LEASE_END)


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (QUEUED, {"is_startable", "is_unobserved"}),
        (QUEUED.record_resend(NOW), {"is_startable"}),
        (QUEUED.mark_postponed(NOW, ReasonCode.WAITING.create_reason("Waiting.")), {"is_startable", "is_deferred"}),
        (RETRYING, {"is_startable"}),
        (RUNNING, {"is_calling"}),
        (RUNNING.finish_attempt(AttemptResult(None), JOB, NOW), {"is_awaiting_callback"}),
        (RUNNING_STEPS, {"is_running_steps"}),
        (LAUNCHING, {"is_running_steps"}),
        (STOPPING, {"is_running_steps", "is_stopping"}),
        (STOPPING.mark_cancelled(REASON, NOW), {"has_ended"}),
        (CANCELLED, {"has_ended", "is_awaiting_lease_release"}),
        (CANCELLED.release_lease(AttemptResult(None)), {"has_ended"}),
        (SUCCEEDED, {"has_ended"}),
    ],
)
def test_transition_enters_expected_substates(run, expected):
    assert {name for name in SUBSTATES if getattr(run, name)} == expected


@pytest.mark.parametrize(
    ("run", "time", "expected"),
    [
        (QUEUED, "09:00:29", set()),
        (QUEUED, "09:00:30", {"is_resend_due"}),
        (QUEUED.record_resend(parse_time("09:00:30")), "09:00:59", set()),
        (RUNNING, "09:00:30", set()),
        (RUNNING_STEPS, "09:00:59", {"is_poll_scheduled"}),
        (STOPPING, "09:00", {"is_poll_due"}),
        (LAUNCHING, "09:00:59", {"is_launch_leased", "is_poll_scheduled"}),
        (LAUNCHING, "09:01", {"is_poll_due"}),
        (LAUNCHING.record_progress(WITH_TASK), "09:00:59", {"is_poll_scheduled"}),
    ],
)
def test_timed_predicates_change_at_their_deadline(run, time, expected):
    names = "is_resend_due", "is_poll_due", "is_poll_scheduled", "is_launch_leased"
    assert {name for name in names if getattr(run, name)(parse_time(time))} == expected
