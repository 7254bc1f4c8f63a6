"""The grammar that all five fields share: values, names, ranges and steps."""

import re
from dataclasses import dataclass

from chalicelib.domain.schedules.cron.syntax_hints import (
    get_last_weekday_advice,
    get_minute_interval_advice,
    get_term_advice,
)

MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
WEEKDAY_NAMES = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")

_TERM_PATTERN = re.compile(r"(?:\*|(?P<first>\w+)(?:-(?P<last>\w+))?)(?:/(?P<step>\d+))?")


@dataclass(frozen=True, slots=True)
class CronField:
    name: str
    min_value: int
    max_value: int
    value_count: int  # The day of week accepts 0 to 7, but has only seven distinct values.
    long_step_advice: str
    names: tuple[str, ...] = ()

    def split_terms(self, text: str) -> list[str]:
        if not text.isascii():
            raise self.create_error(text, "has a character that is not ASCII; use the digits 0-9 and plain * , - /")
        terms = text.split(",")
        if not all(terms):
            raise self.create_error(text, "has an empty item; put one comma between values, and no blank")
        return terms

    def parse_values(self, terms: list[str]) -> frozenset[int]:
        return frozenset(self._wrap_value(value) for term in terms for value in self._expand_term(term))

    def parse_value(self, token: str, term: str) -> int:
        return self._wrap_value(self._parse_number(token, term))

    def create_error(self, term: str, problem: str) -> ValueError:
        return ValueError(f"{self.name} {term!r} {problem}")

    def _wrap_value(self, value: int) -> int:
        return self.min_value + (value - self.min_value) % self.value_count

    def _expand_term(self, term: str) -> range:
        parts = _TERM_PATTERN.fullmatch(term)
        if not parts:
            raise self._create_syntax_error(term)
        first, last = self.min_value, self.max_value
        if parts["first"]:
            first = self._parse_number(parts["first"], term)
            last = self._parse_number(parts["last"] or parts["first"], term)
        step = int(parts["step"] or 1)
        if step == 0:
            raise self.create_error(term, f"has a step of 0; use a step from 1 to {self.value_count}")
        if step > self.value_count:
            advice = f". {get_minute_interval_advice(step)}" if self is MINUTE else self.long_step_advice
            problem = f"has a step larger than the field, so cron matches only {first}"
            raise self.create_error(
                term, f"{problem}; use '{first}' for that, or a step from 1 to {self.value_count}{advice}"
            )
        if parts["step"] and parts["first"] and not parts["last"]:
            end = max(first, self.min_value + self.value_count - 1)
            raise self.create_error(term, f"has a step but no range; use '{first}-{end}/{step}'")
        if first > last:
            raise self.create_error(term, f"wraps around; use {self._format_unwrapped_range(first, last, step)!r}")
        return range(first, last + 1, step)

    def _parse_number(self, token: str, term: str) -> int:
        if token.isdigit():
            if not self.min_value <= int(token) <= self.max_value:
                raise self.create_error(term, f"is out of range; use {self._describe_allowed_values()}")
            return int(token)
        for number, name in enumerate(self.names, self.min_value):
            if token.upper() == name[:3].upper():
                return number
            if len(token) > 3 and name.upper().startswith(token.upper()):
                raise self.create_error(term, f"has a name longer than three letters; use {name[:3].upper()!r}")
        raise self._create_syntax_error(term)

    def _format_unwrapped_range(self, first: int, last: int, step: int) -> str:
        if step > 1:
            return ",".join(str(self._wrap_value(value)) for value in range(first, last + self.value_count + 1, step))
        ranges = [(first, self.max_value), (self._wrap_value(self.max_value + 1), last)]
        return ",".join(f"{start}-{end}" if start < end else str(start) for start, end in ranges if start <= end)

    def _create_syntax_error(self, term: str) -> ValueError:
        default_advice = (
            f"is not understood; use {self._describe_allowed_values()}, "
            f"'*', a list (1,3), a range (1-5) or a step (*/2)"
        )
        return self.create_error(
            term, get_last_weekday_advice(term, WEEKDAY_NAMES) or get_term_advice(term) or default_advice
        )

    def _describe_allowed_values(self) -> str:
        numbers = f"{self.min_value}-{self.max_value}"
        return f"{numbers} or {self.names[0][:3].upper()}-{self.names[-1][:3].upper()}" if self.names else numbers


MINUTE = CronField("minute", 0, 59, 60, "")
HOUR = CronField("hour", 0, 23, 24, ". '0 0 */2 * *' differs from 48 hours in that it restarts each month")
DATE = CronField("day of month", 1, 31, 31, ". '0 0 1 */2 *' differs in that it counts months, not days")
MONTH = CronField("month", 1, 12, 12, "", MONTH_NAMES)
WEEKDAY = CronField(
    "day of week", 0, 7, 7, ". '1#1,1#3' differs from 14 days in that it restarts each month", WEEKDAY_NAMES
)
