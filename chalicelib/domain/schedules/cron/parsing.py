"""Parses text into a `Cron`, or raises an error that gives the field, the value and the correct syntax."""

import re
from array import array
from collections.abc import Sequence
from functools import lru_cache

from chalicelib.domain.common.names import describe_invisible_character
from chalicelib.domain.schedules.cron.days import DayRule
from chalicelib.domain.schedules.cron.fields import DATE, HOUR, MINUTE, MONTH, WEEKDAY
from chalicelib.domain.schedules.cron.slots import Cron
from chalicelib.domain.schedules.cron.syntax_hints import get_expression_advice

_MAX_LENGTH = 256
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_WHITESPACE_PATTERN = re.compile(r"[ \t]+")
_NTH_WEEKDAY_PATTERN = re.compile(r"(?P<weekday>\w+)#(?P<nth>\d+)")


@lru_cache(maxsize=16_384)  # The forecast parses every expression in use. An entry is about 300 bytes.
def parse_cron(text: str) -> Cron:
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"the expression has {len(text)} characters; use at most {_MAX_LENGTH}, with ranges and steps")
    fields = _split_fields(text)
    minute, hour, date, month, weekday = fields
    return Cron(
        text=" ".join(fields),
        times=_parse_times(minute, hour),
        days=_parse_day_rule(date, month, weekday),
        is_fixed_time=not (minute.startswith("*") or hour.startswith("*")),
    )


def _split_fields(text: str) -> list[str]:
    if not text.isascii() and (problem := describe_invisible_character(text)):
        raise ValueError(f"{text!r} {problem}")
    text = _WHITESPACE_PATTERN.sub(" ", text).strip(" \r\n")
    if advice := get_expression_advice(text):
        raise ValueError(f"{text!r} {advice}")
    if text.startswith("@"):
        if text.lower() not in _SHORTHANDS:
            raise ValueError(f"{text!r} is not a known shorthand; use {', '.join(_SHORTHANDS)} or five fields")
        text = _SHORTHANDS[text.lower()]
    fields = text.split(" ") if text else []
    if len(fields) > 5 and (corrected := re.sub(" ?, ?", ",", text)).count(" ") == 4:
        side = "after" if ", " in text else "before"
        raise ValueError(f"{text!r} has a space {side} a comma, which begins another field; use {corrected!r}")
    if len(fields) != 5:
        raise ValueError(
            f"{text!r} has {len(fields)} field{'' if len(fields) == 1 else 's'}; "
            "use five (minute, hour, day of month, month, day of week), as in '30 6 * * 1-5'"
            + (", with no seconds, year or command" if len(fields) > 5 else "")
        )
    return fields


@lru_cache(maxsize=2048)
def _parse_times(minute: str, hour: str) -> Sequence[int]:
    minutes, hours = (
        sorted(MINUTE.parse_values(MINUTE.split_terms(minute))),
        sorted(HOUR.parse_values(HOUR.split_terms(hour))),
    )
    # For an every-minute schedule an array is a tenth the size of a tuple, and the caches hold thousands.
    return array("I", (hour_value * 3600 + minute_value * 60 for hour_value in hours for minute_value in minutes))


@lru_cache(maxsize=1024)  # Most expressions differ only in their time fields, so a small cache suffices.
def _parse_day_rule(date: str, month: str, weekday: str) -> DayRule:
    dates, weekdays = DATE.split_terms(date), WEEKDAY.split_terms(weekday)
    rule = DayRule(
        dates=DATE.parse_values([term for term in dates if term.upper() != "L"]),
        has_last_date=any(term.upper() == "L" for term in dates),
        months=MONTH.parse_values(MONTH.split_terms(month)),
        weekdays=WEEKDAY.parse_values([term for term in weekdays if not _NTH_WEEKDAY_PATTERN.fullmatch(term)]),
        nth_weekdays=frozenset(
            _parse_nth_weekday(parts) for term in weekdays if (parts := _NTH_WEEKDAY_PATTERN.fullmatch(term))
        ),
        is_union=not (date.startswith("*") or weekday.startswith("*")),
    )
    if rule.can_match():
        return rule
    if not rule.weekdays:
        raise DATE.create_error(
            date, f"never falls on day of week {weekday!r} in month {month!r}; use '*' for one of them"
        )
    raise DATE.create_error(date, f"never comes in month {month!r}; use an earlier day, or 'L' for the last")


def _parse_nth_weekday(parts: re.Match[str]) -> tuple[int, int]:
    weekday, nth = WEEKDAY.parse_value(parts["weekday"], parts[0]), int(parts["nth"])
    if not 1 <= nth <= 5:
        raise WEEKDAY.create_error(parts[0], "names a week that no month has; use #1 to #5")
    return weekday, nth
