from datetime import timedelta

import pytest

from chalicelib.domain.jobs.definition import Definition
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.resources.settings import InstallationSettings
from chalicelib.domain.runs import start_rules
from chalicelib.domain.runs.attempts import AttemptResult
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.runs.retry_policy import RetryPolicy
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.states import AttemptOutcome, Trigger
from chalicelib.domain.security.users import SYSTEM_ACTOR
from tests.support.harness import TARGET_URL, parse_time

TIMEOUT = timedelta(minutes=15)


def build_hourly_job(effective_time="08:00", **fields):
    defaults = {
        "schedule": "0 * * * *",
        "http_target": {"url": TARGET_URL},
        "retry_policy": RetryPolicy(max_attempts=2),
    }
    definition = Definition(name="job", **defaults | fields)
    return Job.model_construct(
        id="0" * 16,
        jitter_seed="",
        definition=definition,
        author=SYSTEM_ACTOR,
        updated_by=SYSTEM_ACTOR,
        schedule_effective_time=parse_time(effective_time),
    )


def build_paused_job(pause_time):
    return JOB.mark_paused(ReasonCode.BY_USER.create_reason("Paused."), SYSTEM_ACTOR, parse_time(pause_time))


def summarize_blocker(blocker):
    return blocker and " ".join([type(blocker).__name__, *([blocker.reason.code] if vars(blocker) else [])])


JOB = build_hourly_job()
QUEUED = Run.from_slot(JOB, parse_time("09:00"))
MANUAL = QUEUED.copy_with(trigger=Trigger.MANUAL)
CATCH_UP = QUEUED.to_catch_up(parse_time("09:10"))
RUNNING = QUEUED.start_attempt(JOB, parse_time("09:00"), lease=parse_time("09:01"))
RETRYING = RUNNING.finish_attempt(
    AttemptResult.from_failure(ReasonCode.TIMEOUT, "Slow.", is_retryable=True), JOB, parse_time("09:00")
)
SUCCEEDED = RUNNING.finish_attempt(AttemptResult(AttemptOutcome.SUCCEEDED), JOB, parse_time("09:00"))
CANCELLED = RUNNING.mark_cancelled(ReasonCode.CANCELLED.create_reason("Cancelled."), parse_time("09:00"))


@pytest.mark.parametrize(
    ("run", "job", "expected"),
    [
        (QUEUED, JOB, None),
        (QUEUED, build_hourly_job("08:59"), None),
        (QUEUED, build_hourly_job("08:59", schedule="5 * * * *"), "DiscardRun"),
        (QUEUED, build_hourly_job("09:00", schedule="5 * * * *"), "SkipRun schedule-changed"),
        (QUEUED, build_paused_job("08:59"), "DiscardRun"),
        (QUEUED, build_paused_job("09:00"), "SkipRun paused"),
        (
            QUEUED,
            JOB.mark_paused(ReasonCode.WIDENED.create_reason("Widened."), SYSTEM_ACTOR, parse_time("09:00")),
            "SkipRun widened",
        ),
        (QUEUED, build_hourly_job("09:00").copy_with(is_deleted=True), "SkipRun deleted"),
        (RETRYING, build_hourly_job("09:00:05", schedule="5 * * * *"), None),
        (RETRYING, build_paused_job("09:00:05"), "SkipRun paused"),
        (MANUAL, build_paused_job("08:59"), None),
        (MANUAL, JOB.copy_with(is_deleted=True), "SkipRun deleted"),
    ],
)
def test_run_is_validated_against_current_job(run, job, expected):
    assert (
        summarize_blocker(start_rules.check_job_state(run, job, job.build_slot_calculator(InstallationSettings())))
        == expected
    )


@pytest.mark.parametrize(
    ("run", "window_end", "now", "expected"),
    [
        (QUEUED, "09:00", "09:02", None),
        (MANUAL, "09:00", "09:15", None),
        (MANUAL, "12:00", "09:15:01", "FailRun queue-timeout"),
        (CATCH_UP, "09:25", "09:25", None),
        (CATCH_UP, "09:20", "09:21", "SkipRun window-closed"),
        (RETRYING, "09:01", "09:01", None),
        (RETRYING, "09:01", "09:02", "FailRun timeout"),
        (RETRYING.copy_with(trigger=Trigger.MANUAL), "09:01", "09:02", None),
    ],
)
def test_queue_timeout_and_window_end_block_run(run, window_end, now, expected):
    assert (
        summarize_blocker(
            start_rules.check_deadlines(
                run, build_hourly_job(start_no_later_time=parse_time(window_end)), parse_time(now), TIMEOUT
            )
        )
        == expected
    )


@pytest.mark.parametrize(
    ("lock_holder", "now", "expected"),
    [
        (RUNNING, "09:01", "SkipRun still-running"),
        (RUNNING, "09:01:01", "DeferRun waiting"),
        (RETRYING, "09:02", "SkipRun still-running"),
        (SUCCEEDED, "09:00", None),
        (CANCELLED, "09:00:59", "SkipRun still-running"),
        (CANCELLED, "09:01", None),
        (CANCELLED.release_lease(AttemptResult(AttemptOutcome.CANCELLED)), "09:00", None),
    ],
)
def test_lock_is_free_after_holder_run_ends(lock_holder, now, expected):
    next_run = Run.from_slot(JOB, parse_time("09:01"))
    assert (
        summarize_blocker(
            start_rules.decide_overlap(
                next_run, JOB, [lock_holder], None, parse_time(now), TIMEOUT, timedelta(seconds=5)
            )
        )
        == expected
    )


@pytest.mark.parametrize(
    ("earlier_run", "has_priority"),
    [
        (QUEUED, True),
        (QUEUED.start_attempt(JOB, parse_time("10:01"), lease=parse_time("10:02")), True),
        (RUNNING, False),
        (RETRYING, False),
        (SUCCEEDED, False),
        (MANUAL, False),
    ],
)
def test_late_slot_waits_only_for_earlier_slots_of_same_backlog(earlier_run, has_priority):
    assert start_rules.is_backlog_predecessor(earlier_run, Run.from_slot(JOB, parse_time("10:00"))) is has_priority


@pytest.mark.parametrize(("attempt_count", "max_delay_seconds"), [(1, 10), (2, 20), (9, 2560), (10, 3600), (49, 3600)])
def test_retry_delay_doubles_up_to_cap_with_jitter(attempt_count, max_delay_seconds):
    policy, now = RetryPolicy(max_attempts=50), parse_time("09:00")
    delays = {(policy.get_retry_time(attempt_count, now, seed=str(seed)) - now).total_seconds() for seed in range(20)}
    assert len(delays) == 20
    assert 0.8 * max_delay_seconds <= min(delays) < max(delays) <= max_delay_seconds


def test_retry_after_delays_retry_but_adds_no_attempt():
    policy, now = RetryPolicy(max_attempts=2), parse_time("09:00")
    assert policy.get_retry_time(1, now, seed="", not_before=parse_time("12:00")) == parse_time("12:00")
    assert policy.get_retry_time(1, now, seed="", not_before=parse_time("09:00:01")) >= parse_time("09:00:08")
    assert policy.get_retry_time(2, now, seed="", not_before=parse_time("12:00")) is None
