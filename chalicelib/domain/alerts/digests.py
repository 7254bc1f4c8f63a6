"""The per-recipient rate limit of alert mails, and the entries of the digests that replace the excess mails."""

from datetime import datetime, timedelta
from typing import Self

from pydantic import Field

from chalicelib.domain.alerts.deliveries import Delivery, Event
from chalicelib.domain.alerts.health import EventType
from chalicelib.domain.common import ids
from chalicelib.domain.common.model import Record
from chalicelib.domain.runs.reasons import ReasonCode

MAX_MAILS_PER_WINDOW = 5
QUOTA_WINDOW = timedelta(minutes=15)

MIN_DIGEST_DELAY = timedelta(minutes=1)
"""A digest collects entries for at least this long, so that one burst of failures fits in one digest."""

MIN_DIGEST_INTERVAL = timedelta(minutes=5)

_RETENTION = timedelta(days=30)
"""Entries are read on every attempt of their digest, so they must outlast its retries and any downtime."""


def build_quota_id(connection: str | None, address: str) -> str:
    """Return the id for `address` on `connection`. A digest must not pass through another job's mail server."""
    return ids.compute_digest(f"{connection or ''}\n{address.lower()}")


class MailQuota(Record):
    """The recent alert mails to one address through one connection. Only delivery workers write this record."""

    id: str
    send_times: dict[str, datetime] = Field(default_factory=dict)
    """The time at which each individual mail was admitted, by delivery id."""
    digest_id: str | None = None
    digest_time: datetime | None = None
    """The time for which the latest digest, `digest_id`, was scheduled."""
    expire_time: datetime | None = None

    def admit_mail(self, delivery_id: str, now: datetime) -> Self | None:
        """Return the quota with `delivery_id` counted, or None if `MAX_MAILS_PER_WINDOW` is reached."""
        recent_times = {sent_id: time for sent_id, time in self.send_times.items() if time > now - QUOTA_WINDOW}
        if len(recent_times) >= MAX_MAILS_PER_WINDOW:
            return None
        return self.copy_with(send_times=recent_times | {delivery_id: now}, expire_time=now + _RETENTION)

    def get_next_digest_time(self, now: datetime) -> datetime:
        earliest = now + MIN_DIGEST_DELAY
        return max(earliest, self.digest_time + MIN_DIGEST_INTERVAL) if self.digest_time else earliest

    def assign_digest(self, digest: Delivery) -> Self:
        return self.copy_with(
            digest_id=digest.id, digest_time=digest.due_time, expire_time=digest.due_time + _RETENTION
        )


class DigestEntry(Record):
    """One line of a digest. It holds only the fields that a recipient without `VIEW` on the job is mailed too."""

    digest_id: str
    delivery_id: str
    type: EventType
    timestamp: datetime
    job: str | None = None
    run_id: str | None = None
    reason_code: ReasonCode | None = None
    expire_time: datetime

    @classmethod
    def from_event(cls, event: Event, *, delivery_id: str, digest: Delivery) -> Self:
        return cls(
            digest_id=digest.id,
            delivery_id=delivery_id,
            type=event.type,
            timestamp=event.timestamp,
            job=event.job,
            run_id=event.run_id,
            reason_code=event.reason.code if event.reason else None,
            expire_time=digest.due_time + _RETENTION,
        )
