"""The installation's settings, and its other singleton records."""

import ipaddress
import re
from datetime import datetime, timedelta
from typing import Annotated, Self

from pydantic import Field

from chalicelib.domain.common.model import Model, Record, validate_on_input
from chalicelib.domain.common.names import Name, WebUrl
from chalicelib.domain.common.time_types import MIN_TIMESTAMP, ONE_MICROSECOND
from chalicelib.domain.schedules.schedule import ZoneName
from chalicelib.domain.schedules.slot_calculator import TimeZonePeriod

_MAX_ZONE_PERIOD_COUNT = 20
"""A time zone period is needed only until every cursor has passed it."""


def _validate_network(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text))
    except ValueError:
        raise ValueError("is not a network; write its first address and size, such as '10.1.0.0/16'") from None


def _validate_domain(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", text.lower()):
        raise ValueError("is not a domain; write what follows the @, such as 'example.com'")
    return text.lower()


def _validate_base_url(url: str) -> str:
    if "?" in url or "#" in url:
        raise ValueError("has a query or a fragment; give only the address at which Slotwise is reached")
    return url.rstrip("/")


class Settings(Model):
    time_zone: ZoneName = "UTC"
    worker_capacity: int = Field(default=20, ge=1, le=1_000_000)
    allowed_networks: list[Annotated[str, validate_on_input(_validate_network)]] = Field(default=[], max_length=100)
    allowed_mail_domains: list[Annotated[str, Field(max_length=253), validate_on_input(_validate_domain)]] = Field(
        default=[], max_length=100
    )
    mail_connection: Name | None = None
    public_url: Annotated[WebUrl, validate_on_input(_validate_base_url)] | None = None
    history_days: int = Field(default=90, ge=1, le=36500)


class InstallationSettings(Record):
    settings: Settings = Field(default_factory=Settings)
    zone_periods: list[TimeZonePeriod] = Field(
        default_factory=lambda: [TimeZonePeriod(start_time=MIN_TIMESTAMP, zone="UTC")], alias="eras"
    )
    listen_url: str | None = Field(default=None, alias="servedAt")
    """The URL at which the API last reported listening. It is the default for `publicUrl`."""
    revision: int = 1
    """Each edit of `settings` increments it."""

    @property
    def url(self) -> str | None:
        return self.settings.public_url or self.listen_url

    @property
    def history_retention(self) -> timedelta:
        return timedelta(days=self.settings.history_days)

    def apply_settings(self, settings: Settings, now: datetime) -> Self:
        revised = self.copy_with(settings=settings, revision=self.revision + 1)
        if settings.time_zone == self.settings.time_zone:
            return revised
        period = TimeZonePeriod(
            start_time=max(now, self.zone_periods[-1].start_time + ONE_MICROSECOND), zone=settings.time_zone
        )
        return revised.copy_with(zone_periods=[*self.zone_periods, period][-_MAX_ZONE_PERIOD_COUNT:])


class TimeZoneMigration(Record):
    """The progress of moving every cursor to a new time zone."""

    due_time: datetime = Field(alias="due")
    last_sort_key: str = Field(default="", alias="after")
    """The position in the job search index that the current pass has reached."""
    is_second_pass: bool = Field(default=False, alias="secondPass")


class UnfinishedRestore(Record):
    backup_id: str = Field(alias="backup")
    """The only backup that may be restored over the partially restored data."""


class Heartbeat(Record):
    time: datetime
