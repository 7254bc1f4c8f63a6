"""Suggests schedule offsets that move starts out of overloaded minutes, without changing a job's hours or days."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from chalicelib.domain.forecast.minute_bitsets import build_bitset, list_set_bits
from chalicelib.domain.forecast.start_counts import LoadForecast, ScheduleGroup
from chalicelib.domain.jobs.search_index import ScheduleKey
from chalicelib.domain.schedules.cron.fields import MINUTE
from chalicelib.domain.schedules.cron.parsing import parse_cron

_MINUTE_OFFSETS = sorted(
    (offset for offset in range(-59, 60) if offset), key=lambda offset: (offset < 0, offset % 5 != 0, abs(offset))
)
"""The offsets in order of preference: later ones, because a job's input may not be ready sooner; then multiples of 5;
then the smallest.
"""

_MAX_GROUP_COUNT = 500
_MAX_DENIED_COUNT = 50
"""These limits bound the search if no minute has spare capacity, or the caller may edit few jobs."""


class ScheduleSuggestion(NamedTuple):
    job: str
    schedule: str
    minute: int
    """The most overloaded minute that the job moves out of."""


def shift_expression(expression: str, offset: int) -> str | None:
    """Return `expression` shifted by `offset` minutes.

    Return None if a start would leave its hour, or the schedule's behaviour at a daylight saving transition would
    change.
    """
    minute, hour, *days = parse_cron(expression).text.split()
    minutes = sorted(value + offset for value in MINUTE.parse_values(MINUTE.split_terms(minute)))
    if minutes[0] < 0 or minutes[-1] > 59 or (minute.startswith("*") and not hour.startswith("*")):
        return None
    step = minutes[1] - minutes[0] if len(minutes) > 2 else 0
    is_evenly_spaced = step and minutes == list(range(minutes[0], minutes[-1] + 1, step))
    return " ".join(
        [f"{minutes[0]}-{minutes[-1]}/{step}" if is_evenly_spaced else ",".join(map(str, minutes)), hour, *days]
    )


def suggest_schedules(
    forecast: LoadForecast,
    groups: Mapping[ScheduleGroup, Sequence[str]],
    start_counts: Sequence[int],
    capacity: int,
    can_move: Callable[[str], bool],
) -> Iterator[ScheduleSuggestion]:
    """Yield suggestions that each relieve an overloaded minute and overload none, whichever earlier ones are
    accepted.
    """
    # Capacity that a suggestion frees is not available to later suggestions, because the user may reject it.
    remaining_counts, reserved_counts = list(start_counts), list(start_counts)
    overloaded = build_bitset(minute for minute, start_count in enumerate(start_counts) if start_count > capacity)
    affected_groups = forecast.filter_starting_in(overloaded, groups) if overloaded else ()
    denied_count = 0
    for group in islice(affected_groups, _MAX_GROUP_COUNT):
        minutes = list_set_bits(forecast.get_start_minutes(group))
        for job in groups[group]:
            peak_minute = max(minutes, key=remaining_counts.__getitem__)
            if remaining_counts[peak_minute] <= capacity or not (
                candidate := _find_free_offset(forecast, group, minutes, reserved_counts, capacity)
            ):
                break
            if not can_move(job):
                if (denied_count := denied_count + 1) == _MAX_DENIED_COUNT:
                    return
                continue
            schedule, offset = candidate
            for minute in minutes:
                remaining_counts[minute] -= group.cell_count
                reserved_counts[minute + offset] += group.cell_count
            yield ScheduleSuggestion(job, schedule, forecast.first_minute + peak_minute)


def _find_free_offset(
    forecast: LoadForecast, group: ScheduleGroup, minutes: Sequence[int], reserved_counts: Sequence[int], capacity: int
) -> tuple[str, int] | None:
    schedule_key = ScheduleKey.model_validate_json(group.schedule_key)
    if not schedule_key.schedule or schedule_key.one_time_launch:
        return None
    for offset in _MINUTE_OFFSETS:
        has_capacity = all(
            0 <= minute + offset < len(reserved_counts)
            and reserved_counts[minute + offset] + group.cell_count <= capacity
            for minute in minutes
        )
        if has_capacity and (schedule := shift_expression(schedule_key.schedule, offset)):
            # An edit takes effect from now, so a start window, a calendar or the current time could add or drop a run.
            key_json = schedule_key.copy_with(schedule=schedule).model_dump_json(exclude_defaults=True)
            shifted_minutes = list_set_bits(
                forecast.get_start_minutes(group._replace(schedule_key=key_json, first_minute=forecast.first_minute))
            )
            if shifted_minutes == [minute + offset for minute in minutes]:
                return schedule, offset
    return None
