"""Determines the days that a cron expression matches. Days are numbered from 0, which is 1 January of year 1."""

from calendar import monthrange
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import lru_cache

MAX_DAY = date.max.toordinal() - 1

# These include a common year and a leap year that start on each weekday, and so every possible month layout.
_REPRESENTATIVE_YEARS = range(2000, 2028)


@dataclass(frozen=True, slots=True)
class DayRule:
    months: frozenset[int]
    dates: frozenset[int]
    has_last_date: bool
    weekdays: frozenset[int]  # 0 is Sunday.
    nth_weekdays: frozenset[tuple[int, int]]  # (5, 2) is the second Friday.
    is_union: bool  # If True, a day must match a date or a weekday; otherwise both.

    def iterate_days(self, first: int, last: int, *, reverse: bool = False) -> Iterator[int]:
        """Yield the matching days from `first` through `last`, inclusive."""
        step = -1 if reverse else 1
        for index in range(_get_month_index(first), _get_month_index(last) + 1)[::step]:
            for day in _get_matching_days(self, index)[::step]:
                if first <= day <= last:
                    yield day

    def is_match(self, day: int) -> bool:
        return day in self.iterate_days(day, day)

    def can_match(self) -> bool:
        return any(
            _get_matching_dates(self, *monthrange(year, month))
            for year in _REPRESENTATIVE_YEARS
            for month in self.months
        )


@lru_cache(maxsize=256)
def _get_month_index(day: int) -> int:
    calendar_date = date.fromordinal(min(max(day, 0), MAX_DAY) + 1)
    return calendar_date.year * 12 + calendar_date.month - 1


@lru_cache(maxsize=4096)
def _get_matching_days(rule: DayRule, month_index: int) -> tuple[int, ...]:
    year, month = month_index // 12, month_index % 12 + 1
    if month not in rule.months:
        return ()
    previous_day = date(year, month, 1).toordinal() - 2
    return tuple(previous_day + day_of_month for day_of_month in _get_matching_dates(rule, *monthrange(year, month)))


@lru_cache(maxsize=4096)
def _get_matching_dates(rule: DayRule, first_weekday: int, day_count: int) -> tuple[int, ...]:
    """Return the matching dates of a month of `day_count` days that starts on `first_weekday` (0 is Monday)."""

    def is_matching_date(day_of_month: int) -> bool:
        weekday, nth = (first_weekday + day_of_month) % 7, (day_of_month + 6) // 7
        is_date_match = day_of_month in rule.dates or (rule.has_last_date and day_of_month == day_count)
        is_weekday_match = weekday in rule.weekdays or (weekday, nth) in rule.nth_weekdays
        return (is_date_match or is_weekday_match) if rule.is_union else (is_date_match and is_weekday_match)

    return tuple(filter(is_matching_date, range(1, day_count + 1)))
