"""Forecasts the number of run starts over time, for the jobs that the caller may view."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from itertools import islice, pairwise

from pydantic import Field

from chalicelib.domain.common.errors import RequestError
from chalicelib.domain.common.model import Model
from chalicelib.domain.common.time_types import ONE_MICROSECOND, Instant, format_instant
from chalicelib.domain.common.validation import create_field_error
from chalicelib.domain.forecast import load_balancing
from chalicelib.domain.forecast.minute_bitsets import from_epoch_minute, to_epoch_minute
from chalicelib.domain.forecast.start_counts import LoadForecast, ScheduleGroup, get_hour_boundaries, group_by_schedule
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.jobs.search_index import HAS_TIMING_MARKER, ScheduleKey
from chalicelib.domain.resources.settings import InstallationSettings
from chalicelib.domain.schedules import time_zones
from chalicelib.domain.schedules.schedule import ZoneName
from chalicelib.domain.security.permissions import Permission
from chalicelib.ports.store import KeyRange
from chalicelib.services.common.pagination import Page, PageQuery, find_page
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.jobs import validation
from chalicelib.services.jobs.lookup import find_job
from chalicelib.services.jobs.search import build_visibility_filter
from chalicelib.store import keys

_MAX_DAYS = 31
_MAX_SUGGESTION_COUNT = 50
"""Each suggestion costs a few reads to check the caller's permissions."""


class LoadQuery(Model):
    days: int = Field(default=7, ge=1, le=_MAX_DAYS)
    time_zone: ZoneName | None = Field(default=None, description="Whose hours. The installation's by default.")


class StartCount(Model):
    time: datetime
    starts: int


class SuggestionView(Model):
    job: str
    job_id: str
    revision: int
    schedule: str
    suggested: str
    time: datetime = Field(description="The most crowded minute that the job would leave.")


class LoadView(Model):
    time_zone: str
    worker_capacity: int
    hours: list[StartCount] = Field(description="From the present hour, which counts only what is still to come.")
    crowded: list[StartCount] = Field(description="The minutes with more starts than `workerCapacity`.")
    suggestions: list[SuggestionView]


class StartingJobQuery(PageQuery):
    from_: Instant | None = Field(default=None, alias="from", description="Now by default.")
    to: Instant | None = Field(default=None, description="Not included. An hour after `from` by default.")


class StartingJob(Model):
    job: str
    job_id: str
    kind: str
    folder: str
    schedule: str = Field(description="Empty for a job with `runAt`.")
    starts: int


def get_load(context: RequestContext, query: LoadQuery) -> LoadView:
    installation, now = context.repository.get_installation(), context.runtime.clock.now()
    zone, capacity = query.time_zone or installation.settings.time_zone, installation.settings.worker_capacity
    hour_boundaries = get_hour_boundaries(now, time_zones.load_zone(zone), query.days * 24)
    first_minute = to_epoch_minute(now) + 1
    forecast, names_by_group = _build_forecast(context, installation, first_minute, hour_boundaries[-1])
    start_counts = forecast.count_starts(names_by_group)
    return LoadView(
        time_zone=zone,
        worker_capacity=capacity,
        hours=[
            StartCount(
                time=from_epoch_minute(start_minute),
                starts=sum(start_counts[max(start_minute - first_minute, 0) : end_minute - first_minute]),
            )
            for start_minute, end_minute in pairwise(hour_boundaries)
        ],
        crowded=[
            StartCount(time=from_epoch_minute(minute), starts=start_count)
            for minute, start_count in enumerate(start_counts, first_minute)
            if start_count > capacity
        ],
        suggestions=_build_suggestions(context, forecast, names_by_group, start_counts, capacity),
    )


def list_starting_jobs(context: RequestContext, query: StartingJobQuery) -> Page[StartingJob]:
    now = context.runtime.clock.now()
    start_time = query.from_ or now
    end_time = query.to or start_time + timedelta(hours=1)
    if not timedelta() < end_time - start_time <= timedelta(days=_MAX_DAYS):
        raise create_field_error("to", format_instant(end_time), f"must be after `from`, by at most {_MAX_DAYS} days")
    first_minute = to_epoch_minute(max(start_time - ONE_MICROSECOND, now)) + 1
    forecast, names_by_group = _build_forecast(
        context, context.repository.get_installation(), first_minute, to_epoch_minute(end_time - ONE_MICROSECOND) + 1
    )
    groups_by_name = {
        name: group for group, names in names_by_group.items() if forecast.get_start_minutes(group) for name in names
    }
    sorted_entries = sorted((keys.build_name_sort_key(name), name) for name in groups_by_name)

    def read_range(key_range: KeyRange) -> Iterator[tuple[str, str]]:
        return islice(sorted_entries, bisect_left(sorted_entries, (key_range.low,)), None)

    def build_views(names: list[str]) -> list[StartingJob]:
        return [
            StartingJob(
                job=name,
                job_id=summary.id,
                kind=summary.kind,
                folder=summary.folder,
                schedule=ScheduleKey.model_validate_json(groups_by_name[name].schedule_key).schedule,
                starts=forecast.get_start_minutes(groups_by_name[name]).bit_count() * groups_by_name[name].cell_count,
            )
            for name, summary in context.repository.get_many(keys.build_job_summary_key, names).items()
            if context.user.has_permission(Permission.VIEW, summary.folder)
        ]

    return find_page(context, query, read_range, lambda names: [True] * len(names)).render_batch(build_views)


def _build_forecast(
    context: RequestContext, installation: InstallationSettings, first_minute: int, end_minute: int
) -> tuple[LoadForecast, dict[ScheduleGroup, list[str]]]:
    calendars = {calendar.spec.name: calendar.spec for calendar in context.repository.query_collection(keys.CALENDARS)}
    search_texts = context.repository.find_search_texts(
        keys.JOB_SEARCH_INDEX, [[HAS_TIMING_MARKER], *build_visibility_filter(context.user)]
    )
    names_by_group = group_by_schedule(
        search_texts, first_minute, partial(context.user.has_permission, Permission.VIEW)
    )
    return LoadForecast(first_minute, end_minute, installation.zone_periods, calendars), names_by_group


def _build_suggestions(
    context: RequestContext,
    forecast: LoadForecast,
    names_by_group: Mapping[ScheduleGroup, Sequence[str]],
    start_counts: Sequence[int],
    capacity: int,
) -> list[SuggestionView]:
    validated_jobs: dict[str, Job] = {}

    def can_reschedule(name: str) -> bool:
        try:
            validated_jobs[name] = find_job(context, name, Permission.RUN)
            validation.check_runnable(context, validated_jobs[name], context.user)
        except RequestError:
            return False
        return True

    return [
        SuggestionView(
            job=name,
            job_id=validated_jobs[name].id,
            revision=validated_jobs[name].revision,
            schedule=validated_jobs[name].definition.schedule,
            suggested=schedule,
            time=from_epoch_minute(minute),
        )
        for name, schedule, minute in islice(
            load_balancing.suggest_schedules(forecast, names_by_group, start_counts, capacity, can_reschedule),
            _MAX_SUGGESTION_COUNT,
        )
    ]
