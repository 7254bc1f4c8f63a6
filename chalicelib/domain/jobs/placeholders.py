"""Parses and substitutes placeholders such as `{{slotwise.scheduledTime - 1d | date}}`.

They are never evaluated as code.
"""

import calendar
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from chalicelib.domain.common.time_types import format_instant
from chalicelib.domain.data.sql_lexer import SqlSyntax, tokenize_sql
from chalicelib.domain.data.task_specs import InstantText, UnixTimeText, format_marker

PLACEHOLDER_START_PATTERN = re.compile(r"\{\{ *slotwise\.")
"""Only text with this prefix is a placeholder, so other template syntaxes pass through unchanged."""

_PLACEHOLDER_PATTERN = re.compile(PLACEHOLDER_START_PATTERN.pattern + r"([^{}]{0,200})\}\}")
_EXPRESSION_PATTERN = re.compile(r"(\w+)\s*((?:[+-]\s*[0-9]{1,4}(?:mo|[smhd])\s*){0,4})(?:\|\s*(.*?)\s*)?", re.ASCII)
_OFFSET_PATTERN = re.compile(r"([+-])\s*([0-9]+)(mo|[smhd])")
_STRFTIME_PATTERN = re.compile(r"(?:%[YymdHMSjGVuz]|[\w :./+-])+", re.ASCII)
_SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600}
_TIME_NAMES = ("scheduledTime", "previousSlot", "lastSuccess")
_FORMATTERS: dict[str, Callable[[datetime], str]] = {
    "": lambda local_time: InstantText(format_instant(local_time.astimezone(UTC))),
    "local": lambda local_time: InstantText(local_time.isoformat()),
    "date": lambda local_time: local_time.date().isoformat(),
    "unix": lambda local_time: UnixTimeText(int(local_time.timestamp())),
}
_MAX_OFFSET_MONTHS = 1200
"""Keeps every result far from the limits of `datetime`. The other units cannot add up to more than 110 years."""

_SQL_PLACEHOLDER_PATTERN = re.compile(
    rf"(?<!')'(?P<quoted>{_PLACEHOLDER_PATTERN.pattern})'(?!')|(?P<bare>{_PLACEHOLDER_PATTERN.pattern})"
)
_VALIDATION_SYNTAXES = (
    SqlSyntax("postgresql", foreign_quotes=True),
    SqlSyntax("mysql", backslash_escapes=True, foreign_quotes=True),
)
"""The two ways to read strings and comments: that of standard SQL, and that of MySQL."""
_DELIMITER_PATTERN = re.compile(r"^[ \t]*delimiter[ \t]", re.IGNORECASE | re.MULTILINE)


class PlaceholderValues(NamedTuple):
    run_id: str
    zone: ZoneInfo
    times: dict[str, datetime | None]


class _Placeholder(NamedTuple):
    name: str
    offsets: list[tuple[int, str]]
    time_format: str

    def render_value(self, values: PlaceholderValues) -> str | None:
        if self.name == "runId":
            return values.run_id
        if (instant := values.times[self.name]) is None:
            return None
        local_time = instant.replace(microsecond=0).astimezone(values.zone)
        for count, unit in self.offsets:
            # The round trip through UTC normalizes a local time that a daylight saving transition skipped.
            local_time = _add_offset(local_time, count, unit).astimezone(UTC).astimezone(values.zone)
        return (
            _FORMATTERS[self.time_format](local_time)
            if self.time_format in _FORMATTERS
            else local_time.strftime(self.time_format)
        )


def _parse_placeholder(placeholder: str) -> _Placeholder:
    match = _PLACEHOLDER_PATTERN.fullmatch(placeholder)
    if not match or not (parts := _EXPRESSION_PATTERN.fullmatch(match[1])):
        raise ValueError(
            f"has {placeholder[:60]!r}; write a placeholder as '{{{{slotwise.scheduledTime - 1d | date}}}}'"
        )
    name, offsets, time_format = parts[1], parts[2], parts[3] or ""
    if name not in (*_TIME_NAMES, "runId"):
        raise ValueError(f"has the unknown placeholder {name!r}; use {', '.join(_TIME_NAMES)} or runId")
    if name == "runId" and (offsets or time_format):
        raise ValueError("gives runId an offset or a format; only times take those")
    if time_format not in _FORMATTERS and not ("%" in time_format and _STRFTIME_PATTERN.fullmatch(time_format)):
        raise ValueError(
            f"has the unknown format {time_format!r}; use date, local, unix or a pattern such as %Y%m%d-%H%M"
        )
    parsed_offsets = [(int(sign + count), unit) for sign, count, unit in _OFFSET_PATTERN.findall(offsets)]
    if (month_count := sum(abs(count) for count, unit in parsed_offsets if unit == "mo")) > _MAX_OFFSET_MONTHS:
        raise ValueError(f"has offsets of {month_count} months; use at most {_MAX_OFFSET_MONTHS}")
    return _Placeholder(name, parsed_offsets, time_format)


def _add_offset(local_time: datetime, count: int, unit: str) -> datetime:
    """Add `count` of `unit` to `local_time`.

    Days and months are calendar units, so "- 1d" is yesterday across an offset transition.
    """
    if unit in _SECONDS_BY_UNIT:
        return local_time.astimezone(UTC) + timedelta(seconds=count * _SECONDS_BY_UNIT[unit])
    if unit == "d":
        return local_time + timedelta(days=count)
    year, month = divmod(local_time.year * 12 + local_time.month - 1 + count, 12)
    return local_time.replace(
        year=year, month=month + 1, day=min(local_time.day, calendar.monthrange(year, month + 1)[1])
    )


def validate_placeholders(text: str) -> str:
    for start_match in PLACEHOLDER_START_PATTERN.finditer(text):
        match = _PLACEHOLDER_PATTERN.match(text, start_match.start())
        _parse_placeholder(match[0] if match else text[start_match.start() : start_match.start() + 60])
    return text


def validate_sql_placeholders(sql: str) -> str:
    """Reject only the `sql` that is invalid in every dialect. The worker, which knows the dialect, rejects the rest."""
    if "\0" in sql:
        raise ValueError("contains a NUL character; remove it")
    marked_sql, placeholder_count = _SQL_PLACEHOLDER_PATTERN.subn(format_marker(0), validate_placeholders(sql))
    if (
        placeholder_count
        and not _DELIMITER_PATTERN.search(sql)
        and all(_has_quoted_marker(marked_sql, syntax) for syntax in _VALIDATION_SYNTAXES)
    ):
        raise ValueError("has a placeholder inside a longer quoted text; let it stand alone, and join them in SQL")
    return sql


def _has_quoted_marker(sql: str, syntax: SqlSyntax) -> bool:
    return any(token.has_quoted_marker for token in tokenize_sql(sql, syntax))


def substitute_placeholders(text: str, values: PlaceholderValues, escape: Callable[[str], str] = str) -> str:
    """Replace each placeholder in `text` with its value.

    An undefined time, such as `lastSuccess` before any success, is empty.
    """

    def render_match(match: re.Match[str]) -> str:
        placeholder = _parse_if_valid(match[0])
        return escape(placeholder.render_value(values) or "") if placeholder else match[0]

    return _PLACEHOLDER_PATTERN.sub(render_match, text)


def bind_placeholders(sql: str, values: PlaceholderValues) -> tuple[str, list[str | None]]:
    """Return `sql` with a marker for each placeholder, and the parameter values. An undefined time is NULL.

    Placeholders in comments get markers too, because comment syntax depends on the dialect. The worker drops them.
    """
    parameters: list[str | None] = []

    def replace_with_marker(match: re.Match[str]) -> str:
        if (placeholder := _parse_if_valid(match["quoted"] or match["bare"])) is None:
            return match[0]
        parameters.append(placeholder.render_value(values))
        return format_marker(len(parameters) - 1)

    return _SQL_PLACEHOLDER_PATTERN.sub(replace_with_marker, sql), parameters


def _parse_if_valid(text: str) -> _Placeholder | None:
    """Return None for a stored placeholder that current rules reject.

    It stays literal text, so the job's behaviour is unchanged.
    """
    try:
        return _parse_placeholder(text)
    except ValueError:
        return None
