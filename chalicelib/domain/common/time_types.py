"""Parses and formats the durations and timestamps of the API."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any

from pydantic import AfterValidator, PlainSerializer, PlainValidator, WithJsonSchema

from chalicelib.domain.common.model import validate_on_input

MIN_TIMESTAMP = datetime(1970, 1, 1, tzinfo=UTC)
MAX_TIMESTAMP = datetime(9000, 1, 1, tzinfo=UTC)
"""The bounds of user-supplied times.

They are far enough from the limits of `datetime` that arithmetic cannot overflow.
"""

ONE_MICROSECOND = timedelta(microseconds=1)

_SECONDS_BY_UNIT = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_DURATION_PATTERN = re.compile(r"(?:(\d{1,9})d)?(?:(\d{1,9})h)?(?:(\d{1,9})m)?(?:(\d{1,9})s?)?", re.ASCII)
_MAX_DURATION = timedelta(days=3650)
_INSTANT_PATTERN = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|(?P<sign>[ +-])\d\d:?\d\d)", re.ASCII
)


def parse_duration(value: Any) -> timedelta:
    if isinstance(value, timedelta):
        return value
    return _parse_duration_text(str(int(value) if isinstance(value, float) and value.is_integer() else value))


@lru_cache(maxsize=256)
def _parse_duration_text(text: str) -> timedelta:
    if not text or not (match := _DURATION_PATTERN.fullmatch(text)):
        raise ValueError("is not a duration; use whole seconds, or a form such as '90s', '5m', '2h' or '7d'")
    seconds = sum(
        int(count) * unit for count, unit in zip(match.groups(), _SECONDS_BY_UNIT.values(), strict=True) if count
    )
    if seconds > _MAX_DURATION.total_seconds():
        raise ValueError(f"is too long; use at most {format_duration(_MAX_DURATION)!r}")
    return timedelta(seconds=seconds)


@lru_cache(maxsize=256)
def format_duration(duration: timedelta) -> str:
    seconds = int(duration.total_seconds())
    return next(
        (
            f"{seconds // unit_seconds}{unit}"
            for unit, unit_seconds in _SECONDS_BY_UNIT.items()
            if seconds and not seconds % unit_seconds
        ),
        "0s",
    )


def parse_instant(value: Any) -> datetime:
    if isinstance(value, datetime):
        return value
    if not isinstance(value, str) or not (parts := _INSTANT_PATTERN.fullmatch(value := value.upper())):
        raise ValueError("is not a time with an offset; write '2030-01-31T09:00:00Z' or '2030-01-31T10:00:00+01:00'")
    if parts["sign"] == " ":
        encoded = "%2B".join(value.rsplit(" ", 1))
        raise ValueError(f"has a space in place of its offset's '+'; in a URL, write that as %2B: {encoded!r}")
    try:
        instant = datetime.fromisoformat(value)
    except ValueError as error:
        raise ValueError(f"is not a real time: {error}") from None
    return validate_time_range(instant).astimezone(UTC)


def validate_time_range(instant: datetime) -> datetime:
    if not MIN_TIMESTAMP <= instant < MAX_TIMESTAMP:
        raise ValueError(f"is out of range; use a year from {MIN_TIMESTAMP.year} to {MAX_TIMESTAMP.year - 1}")
    return instant


def format_instant(instant: datetime) -> str:
    return instant.isoformat().replace("+00:00", "Z")


def limit_duration(minimum: str, maximum: str) -> AfterValidator:
    def validate_duration(duration: timedelta) -> timedelta:
        if not parse_duration(minimum) <= duration <= parse_duration(maximum):
            raise ValueError(f"is out of range; use {minimum!r} to {maximum!r}")
        return duration

    return validate_on_input(validate_duration)


Duration = Annotated[
    timedelta,
    PlainValidator(parse_duration),
    PlainSerializer(format_duration, return_type=str),
    WithJsonSchema({"type": ["string", "integer"], "examples": ["90s", "5m", "2h", "7d"]}, mode="validation"),
]
Instant = Annotated[
    datetime,
    PlainValidator(parse_instant),
    PlainSerializer(format_instant, return_type=str, when_used="json"),
    WithJsonSchema({"type": "string", "format": "date-time"}),
]
