"""The job search index: the data that searches and load forecasts use without reading job definitions.

A summary's `search_text` is one line of tab-separated fields. A store can search it for substrings, and return 100,000
such lines without constructing any model.
"""

import json
from datetime import datetime
from typing import Self

from pydantic import Field

from chalicelib.domain.common.model import Model, Record
from chalicelib.domain.common.names import normalize_unicode
from chalicelib.domain.common.time_types import MAX_TIMESTAMP, MIN_TIMESTAMP
from chalicelib.domain.forecast.minute_bitsets import to_epoch_minute
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.schedules.schedule import ScheduleTiming
from chalicelib.domain.security.users import Actor

HAS_TIMING_MARKER = "\x1f"
"""Occurs in `search_text` exactly if the summary has a `timing`. User text cannot put a control character there."""


class ScheduleKey(ScheduleTiming):
    """The fields that determine a job's slots.

    Job-specific values are omitted where possible, so that many jobs share a key.
    """

    calendars: tuple[str, ...] = ()
    schedule_effective_time: datetime = Field(default=MIN_TIMESTAMP, alias="since")


class ForecastTiming(Model):
    """A job's timing in whole minutes. The job has no slot before `first_minute` or after `last_minute`."""

    schedule_key: str = Field(alias="pattern")
    first_minute: int = Field(alias="opens")
    last_minute: int = Field(alias="closes")
    delay_minutes: int = Field(alias="delay")
    cell_count: int = Field(alias="cells")

    @classmethod
    def from_job(cls, job: Job) -> Self:
        definition, group = job.definition, job.definition.flow_group_target
        schedule_key = ScheduleKey(
            **{name: getattr(definition, name) for name in ScheduleTiming.model_fields if name != "jitter"},
            calendars=tuple(definition.skip_calendars),
            schedule_effective_time=job.schedule_effective_time if definition.one_time_launch else MIN_TIMESTAMP,
        )
        slot = definition.run_at or MIN_TIMESTAMP
        return cls(
            schedule_key=schedule_key.model_dump_json(exclude_defaults=True),
            first_minute=to_epoch_minute(definition.run_at)
            if definition.run_at
            else to_epoch_minute(job.schedule_effective_time) + 1,
            last_minute=to_epoch_minute(definition.run_at or definition.start_no_later_time or MAX_TIMESTAMP),
            delay_minutes=to_epoch_minute(slot + definition.get_jitter_delay(job.jitter_seed)) - to_epoch_minute(slot),
            cell_count=sum(map(len, group.steps)) if group else 1,
        )


class JobSummary(Record):
    """The search index entry of a job that is not deleted. The entry also reserves the job's name."""

    id: str
    name: str
    folder: str
    kind: str
    description: str
    labels: dict[str, str]
    author: Actor
    is_paused: bool = Field(alias="paused")
    has_schedule: bool = Field(alias="timed")
    is_finite: bool = Field(alias="finite")
    """Whether the schedule has a last slot, so that the job can become `DONE`."""
    timing: ForecastTiming | None = None

    @classmethod
    def from_job(cls, job: Job) -> Self:
        definition = job.definition
        return cls(
            id=job.id,
            name=job.name,
            folder=job.folder,
            kind=job.kind,
            description=definition.description,
            labels=definition.labels,
            author=job.author,
            is_paused=job.pause is not None,
            has_schedule=definition.has_schedule,
            is_finite=bool(definition.run_at or definition.one_time_launch or definition.start_no_later_time),
            timing=ForecastTiming.from_job(job) if definition.has_schedule and not job.pause else None,
        )

    @property
    def folded_text(self) -> str:
        return normalize_unicode(f"{self.name} {self.description}").casefold()

    @property
    def search_text(self) -> str:
        """The tab-separated line that the store searches.

        With a `timing`, `group_by_schedule` parses the first seven fields.
        """
        timing = [str(value) for _, value in self.timing] if self.timing else []
        search_terms = [
            build_folder_term(self.folder),
            build_search_term("kind", self.kind),
            build_search_term("author", self.author.name),
            build_search_term("paused", self.is_paused),
            build_search_term("finite", self.is_finite),
            *([HAS_TIMING_MARKER] if self.timing else []),
            *(build_search_term("label", f"{key}={value}") for key, value in self.labels.items()),
        ]
        return "\t".join([*timing, self.folder, self.name, *search_terms, escape_search_text(self.folded_text)])


class JobTombstone(Record):
    """Records a deleted job. Users with `VIEW` on its folder may still read its runs."""

    id: str
    folder: str
    delete_time: datetime | None = None
    """Lets the scan for expired jobs avoid reading the job. That scan fills it in if it is missing."""
    is_erased: bool = False

    @property
    def search_text(self) -> str:
        return build_folder_term(self.folder)


def build_search_term(name: str, value: object) -> str:
    """Return the substring of `search_text` for field `name` with `value`.

    False positives occur, so check the summary too.
    """
    return f"{name}:{escape_search_text(str(value))}"


def build_author_term(name: str) -> str:
    """Return the search term for the author `name`. The trailing tab keeps `ops` from matching `ops-robot`."""
    return build_search_term("author", name) + "\t"


def build_folder_term(folder: str) -> str:
    """Return the search term that matches `folder` and its subfolders."""
    return build_search_term("in", f"{folder}/" if folder else "")


def escape_search_text(text: str) -> str:
    return json.encoder.encode_basestring(text)[1:-1]
