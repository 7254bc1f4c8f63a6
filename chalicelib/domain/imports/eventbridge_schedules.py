"""Converts EventBridge's `cron`, `rate` and `at` expressions into schedule fields."""

import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from chalicelib.domain.common.json_documents import Document
from chalicelib.domain.common.time_types import ONE_MICROSECOND
from chalicelib.domain.imports.conversion import ConversionError, ConvertedJob
from chalicelib.domain.schedules.cron.fields import DATE, HOUR, MINUTE, MONTH, WEEKDAY_NAMES, CronField

_WEEKDAY = CronField("day of week", 1, 7, 7, "", WEEKDAY_NAMES)
"""EventBridge numbers Sunday 1, whereas cron numbers it 0."""
_YEAR = CronField("year", 1970, 2199, 230, "")
_TERM_PATTERN = re.compile(r"(?:\*|(\w+)(?:-(\w+))?)(?:/([1-9][0-9]*))?", re.ASCII)
_MINUTES_BY_UNIT = {"minute": 1, "hour": 60, "day": 1440}


def convert_expression(expression: str, zone: ZoneInfo, start: datetime | None) -> ConvertedJob:
    """Return the schedule fields for `expression`.

    A rate counts from `start`. Bounds stay `datetime`s, so callers can narrow them.
    """
    match = re.fullmatch(r"\s*(cron|rate|at)\((.*)\)\s*", expression)
    try:
        if match and match[1] == "cron":
            return _convert_cron(match[2].upper().split(), zone)
        if match and match[1] == "at":
            return ConvertedJob({"runAt": datetime.fromisoformat(match[2]).replace(tzinfo=zone).astimezone(UTC)}, [])
    except (ValueError, OverflowError) as error:
        raise ConversionError(f"{expression!r} has no equal here: {error}") from None
    if match and (rate := re.fullmatch(r"([1-9][0-9]{0,8}) +(minute|hour|day)s?", match[2].strip())):
        return _convert_rate(expression, int(rate[1]) * _MINUTES_BY_UNIT[rate[2]], start)
    raise ConversionError(f"{expression!r} is not a cron(), rate() or at() expression")


def _convert_cron(fields: list[str], zone: ZoneInfo) -> ConvertedJob:
    if len(fields) != 6:
        raise ValueError(f"it has {len(fields)} fields, where EventBridge has six")
    minute, hour, date, month, weekday, year = fields
    if (date == "?") == (weekday == "?"):
        raise ValueError("EventBridge requires '?' in exactly one of its two day fields")
    days = "L" if date == "L" else _convert_field(DATE, date)
    schedule = [
        _convert_field(MINUTE, minute),
        _convert_field(HOUR, hour),
        days,
        _convert_field(MONTH, month),
        _convert_weekdays(weekday),
    ]
    body = {"schedule": " ".join(schedule), "timeZone": zone.key} | _convert_years(year, zone)
    has_daylight_saving = datetime(2030, 1, 1, tzinfo=zone).utcoffset() != datetime(2030, 7, 1, tzinfo=zone).utcoffset()
    if not has_daylight_saving:
        return ConvertedJob(body, [])
    if any(field.startswith("*") for field in schedule[:2]):
        return ConvertedJob(body, ["In the hour that repeats when the clocks go back it runs both times, not once."])
    return ConvertedJob(body, ["A time that the clocks jump over runs at the jump; EventBridge skips it."])


def _convert_field(field: CronField, text: str) -> str:
    if text == "?" or re.fullmatch(r"\*(/[1-9][0-9]?)?", text):
        return text.replace("?", "*")
    values = _parse_values(field, text)
    step = values[1] - values[0] if len(values) > 2 else 1
    if step > 1 and values == list(range(values[0], field.max_value + 1, step)):
        return f"*/{step}" if values[0] == field.min_value else f"{values[0]}-{field.max_value}/{step}"
    return ",".join(f"{first}-{last}" if first < last else str(first) for first, last in _group_into_ranges(values))


def _convert_weekdays(text: str) -> str:
    def format_weekday(number: int) -> str:
        return WEEKDAY_NAMES[number - 1][:3].upper()

    if text in {"*", "?"}:
        return "*"
    if nth := re.fullmatch(r"(\w+)#([1-5])", text):
        return f"{format_weekday(_WEEKDAY.parse_value(nth[1], text))}#{nth[2]}"
    ranges = _group_into_ranges(_parse_values(_WEEKDAY, "SAT" if text == "L" else text))
    return ",".join(
        f"{format_weekday(first)}-{format_weekday(last)}" if first < last else format_weekday(first)
        for first, last in ranges
    )


def _convert_years(text: str, zone: ZoneInfo) -> Document:
    (first, last), *other_ranges = _group_into_ranges(_parse_values(_YEAR, text))
    if other_ranges:
        raise ValueError(f"the years {text!r} have gaps; make a job for each stretch, with its start and end")
    bounds = {
        "startNoEarlierTime": first > _YEAR.min_value and datetime(first, 1, 1, tzinfo=zone),
        "startNoLaterTime": last < _YEAR.max_value and datetime(last + 1, 1, 1, tzinfo=zone) - ONE_MICROSECOND,
    }
    return {name: bound.astimezone(UTC).replace(microsecond=0) for name, bound in bounds.items() if bound}


def _parse_values(field: CronField, text: str) -> list[int]:
    """Return the sorted values of `text`.

    Unlike in cron, a range may wrap around, and a step needs only a start value.
    """
    values: set[int] = set()
    for term in field.split_terms(text):
        if not (parts := _TERM_PATTERN.fullmatch(term)):
            raise field.create_error(term, "is not understood")
        first = field.parse_value(parts[1], term) if parts[1] else field.min_value
        last = field.parse_value(parts[2], term) if parts[2] else field.max_value if parts[3] or not parts[1] else first
        steps = range(first, last + 1 + (field.value_count if last < first else 0), int(parts[3] or 1))
        values.update(field.min_value + (value - field.min_value) % field.value_count for value in steps)
    return sorted(values)


def _group_into_ranges(values: list[int]) -> list[tuple[int, int]]:
    range_starts = [value for value in values if value - 1 not in values]
    return list(zip(range_starts, [value for value in values if value + 1 not in values], strict=True))


def _convert_rate(expression: str, minutes: int, start: datetime | None) -> ConvertedJob:
    """Convert a rate of `minutes` into a cron schedule in UTC, because a rate's day is always 24 hours."""
    anchor = start or datetime(2000, 1, 2, tzinfo=UTC)
    if minutes < 60 and 60 % minutes == 0:
        schedule = f"{_format_step(MINUTE, minutes, anchor.minute)} * * * *"
    elif minutes % 60 == 0 and 1440 % minutes == 0:
        schedule = f"{anchor.minute} {_format_step(HOUR, minutes // 60, anchor.hour)} * * *"
    elif minutes == 7 * 1440:
        schedule = f"{anchor.minute} {anchor.hour} * * {anchor.isoweekday() % 7}"
    else:
        raise ConversionError(
            f"{expression!r} does not divide an hour or a day, nor is it a week; choose a cron schedule"
        )
    warning = f"AWS does not say when its rate began, so it runs as often but at {schedule!r} in UTC."
    return ConvertedJob({"schedule": schedule, "timeZone": "UTC"}, [] if start or minutes == 1 else [warning])


def _format_step(field: CronField, step: int, anchor: int) -> str:
    return _convert_field(field, "*" if step == 1 else f"{anchor % step}/{step}")
