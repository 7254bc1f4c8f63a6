"""Forecasts the number of run starts in each minute."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from datetime import datetime
from functools import cache, lru_cache, partial
from itertools import count, islice
from typing import NamedTuple
from zoneinfo import ZoneInfo

from chalicelib.domain.common.time_types import ONE_MICROSECOND
from chalicelib.domain.forecast.minute_bitsets import (
    build_bitset,
    build_range_bitset,
    condense_bitsets,
    from_epoch_minute,
    list_set_bits,
    sum_weights,
    to_epoch_minute,
)
from chalicelib.domain.jobs.search_index import ScheduleKey
from chalicelib.domain.schedules.calendars import CalendarSpec
from chalicelib.domain.schedules.cron.offset_transitions import to_seconds
from chalicelib.domain.schedules.slot_calculator import SlotCalculator, TimeZonePeriod

_MAX_JITTER_MINUTES = 24 * 60
"""A slot up to this many minutes before a forecast can start within it, because of jitter."""

_ZONE_OFFSET_STEP = 15
"""Every time zone's UTC offset is a multiple of this many minutes."""


class ScheduleGroup(NamedTuple):
    """Jobs that start at the same times.

    Each job counts as `cell_count` starts, and has no slot before `first_minute`.
    """

    schedule_key: str
    first_minute: int
    delay_minutes: int
    cell_count: int


def group_by_schedule(
    search_texts: Iterable[str], first: int, is_visible: Callable[[str], bool]
) -> dict[ScheduleGroup, list[str]]:
    """Group the names of the jobs in visible folders that can start in the minute `first` or later."""
    grouped: defaultdict[tuple[str, int, int, int], list[str]] = defaultdict(list)
    is_visible, parse_int = cache(is_visible), cache(int)
    for search_text in search_texts:
        schedule_key, start, end, delay, cell_count, folder, name, _ = search_text.split("\t", 7)
        if is_visible(folder) and parse_int(end) >= (earliest := first - (delay_minutes := parse_int(delay))):
            # A first minute in the past has no effect, and would put most jobs in a group of their own.
            start_minute = parse_int(start)
            grouped[
                schedule_key, start_minute if start_minute > earliest else 0, delay_minutes, parse_int(cell_count)
            ].append(name)
    return dict(zip(map(ScheduleGroup._make, grouped), grouped.values(), strict=True))


def get_hour_boundaries(now: datetime, zone: ZoneInfo, hour_count: int) -> list[int]:
    """Return the start minutes of `hour_count` hours in `zone`, from the current hour on, and the end of the last."""

    def is_hour_start(minute: int) -> bool:
        return from_epoch_minute(minute).astimezone(zone).minute == 0

    first = next(
        filter(is_hour_start, count(to_epoch_minute(now) // _ZONE_OFFSET_STEP * _ZONE_OFFSET_STEP, -_ZONE_OFFSET_STEP))
    )
    return list(islice(filter(is_hour_start, count(first, _ZONE_OFFSET_STEP)), hour_count + 1))


class LoadForecast:
    """The forecast for the minutes in [`first`, `end`). In the bitsets that it returns, bit 0 is the minute `first`."""

    def __init__(
        self, first: int, end: int, zone_periods: Sequence[TimeZonePeriod], calendars: Mapping[str, CalendarSpec]
    ) -> None:
        self.first_minute, self.minute_count = first, max(end - first, 0)
        self._origin, self._zone_periods, self._calendars = first - _MAX_JITTER_MINUTES, zone_periods, calendars
        self._range = from_epoch_minute(self._origin) - ONE_MICROSECOND, from_epoch_minute(end) - ONE_MICROSECOND
        self._origin_second = to_seconds(from_epoch_minute(self._origin))
        self._get_mask_from = lru_cache(maxsize=256)(partial(build_range_bitset, end=self.minute_count))
        self._get_slots = cache(self._find_slots)
        self._evaluated_slots: defaultdict[tuple[str, str], int] = defaultdict(int)
        self._excluded_slots: defaultdict[tuple[str, str], int] = defaultdict(int)

    def get_start_minutes(self, group: ScheduleGroup) -> int:
        return self._apply_delay(self._get_slots(group.schedule_key), group.first_minute, group.delay_minutes)

    def count_starts(self, groups: Mapping[ScheduleGroup, Sized]) -> list[int]:
        """Return the number of starts in each minute.

        Slots with equal delays are summed first, because a shift costs more than a sum.
        """
        grouped: defaultdict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
        for (schedule_key, start, delay, cell_count), jobs in groups.items():
            grouped[start, delay].append((self._get_slots(schedule_key), cell_count * len(jobs)))
        sums = (
            (self._apply_delay(slots, *key), weight)
            for key in grouped
            for slots, weight in condense_bitsets(grouped[key])
        )
        return sum_weights(sums, self.minute_count)

    def filter_starting_in(self, minutes: int, groups: Iterable[ScheduleGroup]) -> Iterator[ScheduleGroup]:
        remove_delay = cache(lambda delay: minutes << (_MAX_JITTER_MINUTES - delay))
        candidates = (
            group for group in groups if self._get_slots(group.schedule_key) & remove_delay(group.delay_minutes)
        )
        return (group for group in candidates if self.get_start_minutes(group) & minutes)

    def _apply_delay(self, slots: int, start: int, delay: int) -> int:
        return slots >> (_MAX_JITTER_MINUTES - delay) & self._get_mask_from(max(start + delay - self.first_minute, 0))

    def _find_slots(self, key_json: str) -> int:
        schedule_key = ScheduleKey.model_validate_json(key_json)
        slots = 0
        for origin, seconds in SlotCalculator.from_timing(
            schedule_key, schedule_key.schedule_effective_time, self._zone_periods
        ).get_slots_by_day(*self._range):
            day_bitset = _build_relative_bitset(tuple(seconds)) if len(seconds) > 1 else 1
            slots |= day_bitset << (origin + seconds[0] - self._origin_second) // 60
        for name in self._calendars.keys() & schedule_key.calendars:
            slots &= ~self._get_excluded_slots(
                self._calendars[name], schedule_key.time_zone or self._zone_periods[-1].zone, slots
            )
        return slots

    def _get_excluded_slots(self, calendar: CalendarSpec, zone: str, slots: int) -> int:
        """Return the bitset of the slots that `calendar` excludes.

        Evaluating it is slow, so only `slots` are evaluated, once each.
        """
        key = calendar.name, calendar.time_zone or zone
        unevaluated = list_set_bits(slots & ~self._evaluated_slots[key])
        self._excluded_slots[key] |= build_bitset(
            slot for slot in unevaluated if calendar.get_exclusion_reason(from_epoch_minute(self._origin + slot), zone)
        )
        self._evaluated_slots[key] |= slots
        return self._excluded_slots[key]


@lru_cache(maxsize=256)
def _build_relative_bitset(seconds: tuple[int, ...]) -> int:
    return build_bitset((second - seconds[0]) // 60 for second in seconds)
