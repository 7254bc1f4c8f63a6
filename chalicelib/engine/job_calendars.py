"""Loads the calendars of a batch of jobs in one read, and selects those of each job."""

from collections.abc import Iterable, Mapping

from chalicelib.domain.jobs.job import Job
from chalicelib.domain.resources.settings import InstallationSettings
from chalicelib.domain.schedules.calendar_exclusions import CalendarExclusions
from chalicelib.domain.schedules.calendars import Calendar
from chalicelib.store import keys
from chalicelib.store.repository import Repository


class JobCalendars:
    def __init__(self, calendars_by_name: Mapping[str, Calendar]) -> None:
        self._calendars_by_name = calendars_by_name
        self._exclusions: dict[tuple[str, ...], CalendarExclusions] = {}

    def get_calendars(self, job: Job) -> list[Calendar]:
        """Return the calendars in the `skip_calendars` of `job`, in that order, omitting those that no longer exist."""
        calendars = self._calendars_by_name
        return [calendars[name] for name in job.definition.skip_calendars if name in calendars]

    def get_exclusions(self, job: Job, installation: InstallationSettings) -> CalendarExclusions:
        """Return the exclusions of `job`. Jobs with equal calendars and time zones share one instance and its cache."""
        zone = job.get_time_zone(installation)
        if (key := (zone, *job.definition.skip_calendars)) not in self._exclusions:
            self._exclusions[key] = CalendarExclusions([calendar.spec for calendar in self.get_calendars(job)], zone)
        return self._exclusions[key]


def load_job_calendars(repository: Repository, jobs: Iterable[Job]) -> JobCalendars:
    names = (*job.definition.skip_calendars for job in jobs)
    return JobCalendars(repository.get_many(keys.CALENDARS.build_name_key, names))
