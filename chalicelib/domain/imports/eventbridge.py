"""Converts EventBridge Scheduler schedules and EventBridge scheduled rules, in the format of AWS's APIs."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from zoneinfo import ZoneInfo

from chalicelib.domain.common.json_documents import Document
from chalicelib.domain.common.time_types import format_duration, format_instant
from chalicelib.domain.imports.conversion import ConversionError, ConvertedJob
from chalicelib.domain.imports.eventbridge_schedules import convert_expression
from chalicelib.domain.imports.eventbridge_targets import convert_target
from chalicelib.domain.jobs.placeholders import PLACEHOLDER_START_PATTERN
from chalicelib.domain.runs.retry_policy import RetryPolicy
from chalicelib.domain.schedules import time_zones

_TIME_PLACEHOLDER, _RUN_ID_PLACEHOLDER = "{{slotwise.scheduledTime}}", "{{slotwise.runId}}"
_DEFAULT_RETRY_COUNT, _DEFAULT_EVENT_AGE_SECONDS = 185, 86_400
"""These are AWS's defaults, and also its maximums."""
_MAX_ATTEMPT_COUNT = 50


def convert_schedule(schedule: Document) -> ConvertedJob:
    target = schedule["Target"]
    start, end = (_parse_timestamp(schedule.get(name)) for name in ("StartDate", "EndDate"))
    if start and "rate(" in schedule["ScheduleExpression"]:  # A rate first fires at `start`; slots are whole minutes.
        start = start.replace(second=0, microsecond=0)
    body, differences = convert_expression(schedule["ScheduleExpression"], _get_time_zone(schedule), start)
    if "runAt" not in body:  # AWS ignores the dates of a one-time schedule.
        for field, date, select_bound in ("startNoEarlierTime", start, max), ("startNoLaterTime", end, min):
            if date:
                body[field] = select_bound(date, body.get(field, date))
    if minutes := schedule.get("FlexibleTimeWindow", {}).get("MaximumWindowInMinutes"):
        body["jitter"] = format_duration(timedelta(minutes=minutes))
        differences.append("Its flexible window is `jitter`, so it starts at the same point of the window each time.")
    if schedule.get("ActionAfterCompletion") == "DELETE":
        differences.append("After its last run it stays, as DONE.")

    context = {
        "scheduled-time": _TIME_PLACEHOLDER,
        "execution-id": _RUN_ID_PLACEHOLDER,
        "schedule-arn": schedule.get("Arn", ""),
        "attempt-number": "1",
    }
    payload = _get_input(target)
    if payload is None:
        payload = "{}"
        differences.append("It has no input, so it sends {} in place of EventBridge's default notification.")
    elif "<aws.scheduler.attempt-number>" in payload:
        differences.append("<aws.scheduler.attempt-number> is always 1.")
    for attribute, value in context.items():
        payload = payload.replace(f"<aws.scheduler.{attribute}>", value)
    return _build_job(schedule, target, payload, ConvertedJob(body, differences))


def convert_rule(rule: Document, target: Document) -> ConvertedJob:
    if not target:
        raise ConversionError("it has no `Targets`, so there is nothing to move")
    if target.keys() & {"InputPath", "InputTransformer"}:
        raise ConversionError("its target transforms the event; write the result as an `awsTarget` with placeholders")
    body, differences = convert_expression(rule["ScheduleExpression"], time_zones.load_zone("UTC"), None)
    if rule.get("EventPattern"):
        differences.append("Only its schedule moves; events that match its pattern start nothing here.")
    _, _, _, region, account, _ = rule["Arn"].split(":", 5)
    event = {
        "version": "0",
        "id": _RUN_ID_PLACEHOLDER,
        "detail-type": "Scheduled Event",
        "source": "aws.events",
        "account": account,
    }
    event |= {"time": _TIME_PLACEHOLDER, "region": region, "resources": [rule["Arn"]], "detail": {}}
    if (payload := _get_input(target)) is None:
        differences.append("It sends an event like EventBridge's, whose `id` is the run's.")
    return _build_job(rule, target, payload or json.dumps(event), ConvertedJob(body, differences))


def derive_job_name(source: Document, target: Document) -> str:
    """Return the job name for `target` of `source`.

    Skipped entries need a name too, so malformed documents are accepted.
    """
    group, targets = source.get("GroupName", "default"), source.get("Targets")
    name = str(source.get("Name", "")) if group == "default" else f"{group}.{source.get('Name', '')}"
    has_multiple_targets = isinstance(targets, list) and len(targets) > 1 and isinstance(target, dict)
    return f"{name}.{target.get('Id', '')}" if has_multiple_targets else name


def _get_time_zone(schedule: Document) -> ZoneInfo:
    try:
        return time_zones.load_zone(schedule.get("ScheduleExpressionTimezone") or "UTC")
    except ValueError as error:
        raise ConversionError(f"its time zone {error} there, and import it again") from None


def _build_job(source: Document, target: Document, payload: str, timing: ConvertedJob) -> ConvertedJob:
    attempt_count = _count_attempts(target.get("RetryPolicy", {}))
    body = {
        "name": derive_job_name(source, target),
        **({"description": source["Description"]} if source.get("Description") else {}),
        **{
            field: format_instant(value) if isinstance(value, datetime) else value
            for field, value in timing.body.items()
        },
        **({"paused": True} if source.get("State") == "DISABLED" else {}),
        **({} if "runAt" in timing.body else {"runMissedJob": False}),  # A one-time job catches up by default.
        "onlyOneInstance": False,
        "retryPolicy": {"maxAttempts": attempt_count},
        "awsTarget": convert_target(target, payload),
    }
    return ConvertedJob(body, [*timing.differences, *_describe_differences(source, target, attempt_count)])


def _describe_differences(source: Document, target: Document, attempt_count: int) -> Iterator[str]:
    caller = target.get("RoleArn") or "EventBridge"
    yield f"It calls as the connection's role, not as {caller}; allow that role the call."
    if (allowed := target.get("RetryPolicy", {}).get("MaximumRetryAttempts", _DEFAULT_RETRY_COUNT) + 1) > attempt_count:
        yield f"It makes {attempt_count} attempts, which fill an event's longest age; EventBridge allows {allowed}."
    if target.get("DeadLetterConfig"):
        yield "A failure is a FAILED run and an alert; nothing goes to its dead-letter queue."
    if source.get("State") == "DISABLED":
        yield "It is disabled in EventBridge, so it arrives paused in any case."


def _count_attempts(policy: Document) -> int:
    """Return how many attempts `policy` allows that start within its maximum event age, given the default backoff."""
    default_policy = RetryPolicy()
    delays = (
        default_policy.start_retry_duration.total_seconds() * default_policy.multiplier**index
        for index in range(_MAX_ATTEMPT_COUNT - 1)
    )
    ages = accumulate(min(delay, default_policy.max_retry_duration.total_seconds()) for delay in delays)
    retry_count = sum(age <= policy.get("MaximumEventAgeInSeconds", _DEFAULT_EVENT_AGE_SECONDS) for age in ages)
    return 1 + min(retry_count, int(policy.get("MaximumRetryAttempts", _DEFAULT_RETRY_COUNT)))


def _get_input(target: Document) -> str | None:
    payload: str | None = target.get("Input") or None
    if payload and PLACEHOLDER_START_PATTERN.search(payload):
        raise ConversionError("its input holds what Slotwise would read as a placeholder; write an `awsTarget` for it")
    return payload


def _parse_timestamp(value: str | float | None) -> datetime | None:
    """Parse an ISO 8601 string or epoch seconds. The AWS CLI prints either, depending on its version."""
    if value is None:
        return None
    instant = datetime.fromisoformat(value) if isinstance(value, str) else datetime.fromtimestamp(value, UTC)
    return instant.replace(tzinfo=instant.tzinfo or UTC).astimezone(UTC)
