"""Describes a cron expression in English.

The text derives from the matched values, not the syntax, so it cannot mislead.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby, pairwise

from chalicelib.domain.schedules.cron.days import DayRule
from chalicelib.domain.schedules.cron.fields import MONTH_NAMES, WEEKDAY_NAMES
from chalicelib.domain.schedules.cron.slots import Cron

_ORDINALS = ("first", "second", "third", "fourth", "fifth")

# A longer list is harder to read than the rule that generates it.
_MAX_LISTED_TIMES = 6
_MAX_LISTED_RANGES = 2
_MAX_LISTED_STEPS = 9


@lru_cache(maxsize=2048)
def describe_cron(cron: Cron) -> str:
    minutes = sorted({time // 60 % 60 for time in cron.times})
    hours = sorted({time // 3600 for time in cron.times})
    days = _describe_days(cron.days)
    if len(cron.times) <= _MAX_LISTED_TIMES:
        return (
            f"At {_join_items([_format_time(hour, minute) for hour in hours for minute in minutes])}, "
            f"{days or 'every day'}"
        )
    times = (
        _describe_single_minute(minutes[0], hours) if len(minutes) == 1 else _describe_multiple_minutes(minutes, hours)
    )
    return f"{times}, {days}" if days else times


def _describe_single_minute(minute: int, hours: Sequence[int]) -> str:
    if len(hours) == 24 and minute == 0:
        return "Every hour"
    if len(hours) < 24 and (step := _get_common_step(hours)):
        return (
            f"{_describe_interval(step, 'hour')} from "
            f"{_format_time(hours[0], minute)} through {_format_time(hours[-1], minute)}"
        )
    return f"At minute {minute} of {_describe_hours(hours)}"


def _describe_multiple_minutes(minutes: Sequence[int], hours: Sequence[int]) -> str:
    step = _get_common_step(minutes)
    # "Every n minutes" must also hold from one hour into the next, which */7 does not.
    if not step or minutes[0] != 0 or minutes[-1] + step != 60:
        return f"At {_describe_numbers('minute', minutes)} of {_describe_hours(hours)}"
    interval, ranges = _describe_interval(step, "minute"), _group_consecutive(hours)
    if len(hours) == 24:
        return interval
    if len(ranges) > _MAX_LISTED_RANGES:
        return f"{interval} during {_describe_hours(hours)}"
    range_texts = [
        f"from {_format_time(group[0], 0)} through {_format_time(group[-1], minutes[-1])}" for group in ranges
    ]
    return f"{interval} {_join_items(range_texts)}"


def _describe_hours(hours: Sequence[int]) -> str:
    return "every hour" if len(hours) == 24 else _describe_numbers("hour", hours)


def _describe_days(rule: DayRule) -> str:
    """Describe the days of `rule`, or return an empty string if it matches every day of the year."""
    months = _format_list(sorted(rule.months), lambda month: MONTH_NAMES[month - 1]) if len(rule.months) < 12 else ""
    month_suffix = f", only in {months}" if months else ""
    is_every_date, is_every_weekday = len(rule.dates) == 31, len(rule.weekdays) == 7
    if (is_every_date or is_every_weekday) if rule.is_union else (is_every_date and is_every_weekday):
        return f"every day in {months}" if months else ""
    if is_every_date:
        return f"{_describe_weekdays(rule)}{month_suffix}"
    if rule.is_union:
        return f"{_describe_dates(rule)} of the month or {_describe_weekdays(rule)}{month_suffix}"
    dates = f"{_describe_dates(rule)} of {months or 'the month'}"
    return dates if is_every_weekday else f"{dates}, but only {_describe_weekdays(rule)}"


def _describe_dates(rule: DayRule) -> str:
    date_texts = [_describe_numbers("day", sorted(rule.dates))] if rule.dates else []
    return f"on {_join_items([*date_texts, 'the last day'] if rule.has_last_date else date_texts)}"


def _describe_weekdays(rule: DayRule) -> str:
    # Start the week after an unmatched day, so that Friday through Monday remains one range.
    start = next((day for day in range(1, 8) if (day - 1) % 7 not in rule.weekdays), 1)
    week = [day for day in range(start, start + 7) if day % 7 in rule.weekdays]
    items = _format_items(week, lambda day: WEEKDAY_NAMES[day % 7])
    items += [
        f"the {_ORDINALS[nth - 1]} {WEEKDAY_NAMES[day]} of the month"
        for day, nth in sorted(rule.nth_weekdays)
        if day not in rule.weekdays
    ]
    return items[0] if len(items) == 1 and len(week) > 1 else f"on {_join_items(items)}"


def _describe_numbers(unit: str, values: Sequence[int]) -> str:
    if len(values) > _MAX_LISTED_STEPS and (_get_common_step(values) or 1) > 1:
        return f"{unit}s {values[0]}, {values[1]}, {values[2]}, ..., {values[-1]}"
    return f"{unit}{'s' if len(values) > 1 else ''} {_format_list(values, str)}"


def _format_list(values: Sequence[int], format_value: Callable[[int], str]) -> str:
    return _join_items(_format_items(values, format_value))


def _format_items(values: Sequence[int], format_value: Callable[[int], str]) -> list[str]:
    items: list[str] = []
    for group in _group_consecutive(values):
        items += (
            [f"{format_value(group[0])} through {format_value(group[-1])}"]
            if len(group) > 2
            else map(format_value, group)
        )
    return items


def _group_consecutive(values: Sequence[int]) -> list[list[int]]:
    """Split the ascending `values` into lists of consecutive integers."""
    return [[value for _, value in group] for _, group in groupby(enumerate(values), lambda pair: pair[1] - pair[0])]


def _get_common_step(values: Sequence[int]) -> int | None:
    steps = {later - earlier for earlier, later in pairwise(values)}
    return steps.pop() if len(steps) == 1 else None


def _describe_interval(step: int, unit: str) -> str:
    return f"Every {unit}" if step == 1 else f"Every {step} {unit}s"


def _format_time(hour: int, minute: int) -> str:
    return f"{hour:02}:{minute:02}"


def _join_items(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else items[0]
