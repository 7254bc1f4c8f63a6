"""Webhooks, alert events and their deliveries by mail or webhook."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Annotated, Self

from pydantic import Field

from chalicelib.domain.alerts.health import EventType
from chalicelib.domain.common import ids
from chalicelib.domain.common.model import Model, Record, parse_enum_by_value
from chalicelib.domain.common.names import Description, NewName, WebUrl
from chalicelib.domain.runs.attempts import Attempt, AttemptResult
from chalicelib.domain.runs.reasons import Reason
from chalicelib.domain.runs.retry_policy import RetryPolicy
from chalicelib.domain.runs.states import AttemptOutcome
from chalicelib.domain.security.signing import SigningKey

DELIVERY_RETRY_POLICY = RetryPolicy(max_attempts=32, start_retry_duration=timedelta(seconds=10))
"""The retries span about a day, so that an alert survives an overnight outage of the mail server."""

DELIVERY_ID_PREFIX = "alert-"
"""Distinguishes a delivery's id from a run's id in the queue."""


def create_delivery_id(now: datetime) -> str:
    return DELIVERY_ID_PREFIX + ids.generate_timestamp_id(now)


class WebhookSpec(Model):
    name: NewName
    url: WebUrl
    description: Description = ""
    events: list[Annotated[EventType, parse_enum_by_value(EventType)]] = Field(
        default=[], max_length=10, description="Empty is all."
    )

    def is_subscribed_to(self, event_type: EventType) -> bool:
        return not self.events or event_type in self.events


class Webhook(Record):
    id: str
    spec: WebhookSpec
    signing_key: SigningKey
    update_time: datetime
    revision: int = 1


class Event(Model):
    """An alert event: the body of a webhook request, and the content of an alert mail."""

    type: EventType
    timestamp: datetime
    job: str | None = None
    job_id: str | None = None
    folder: str | None = None
    author: str | None = None
    run_id: str | None = None
    scheduled_time: datetime | None = None
    attempts: int | None = None
    reason: Reason | None = None
    output: str | None = None
    link: str | None = None

    def redact_details(self) -> Self:
        """Return the event for a recipient without `VIEW` on the job. A run's reason can quote its output or data."""
        reason = self.reason
        if reason and self.run_id:
            reason = reason.code.create_reason("The details are omitted, because you may not view this job.")
        return self.copy_with(reason=reason, output=None, folder=None)


class DeliveryState(StrEnum):
    PENDING = "PENDING"
    DELIVERED = "DELIVERED"
    FAILED = "FAILED"
    WITHHELD = "WITHHELD"


_FINAL_STATES: dict[AttemptOutcome | None, DeliveryState] = {
    AttemptOutcome.SUCCEEDED: DeliveryState.DELIVERED,
    AttemptOutcome.CANCELLED: DeliveryState.WITHHELD,
}


class Delivery(Record):
    id: str
    event: Event
    webhook: str | None = None
    to: list[str] = Field(default_factory=list)
    reached: list[str] = Field(default_factory=list)
    """The recipients that the mail server has accepted. A retry goes only to the rest."""
    withheld: list[str] = Field(default_factory=list)
    """The recipients that are not mailed, because their users are deactivated, deleted or without an address."""
    connection: str | None = None
    digest_id: str | None = None
    """The digest that reports this alert in place of an individual mail."""
    predecessor_id: str | None = None
    """The delivery of the job's previous event to the same webhook. It must end before this one is sent."""
    is_admin_only: bool = Field(default=False, alias="forAdministrators")
    """If True, the delivery is hidden from users who may only view the job."""
    state: DeliveryState = DeliveryState.PENDING
    attempts: list[Attempt] = Field(default_factory=list)
    due_time: datetime = Field(alias="due")
    """The earliest time of the next attempt.

    Starting an attempt advances it, so a dead worker's attempt is repeated.
    """
    expire_time: datetime

    @property
    def pending_recipients(self) -> list[str]:
        return [address for address in self.to if address not in self.reached and address not in self.withheld]

    @property
    def is_digest(self) -> bool:
        return self.event.type is EventType.DIGEST

    def update_recipients(self, current_addresses: Mapping[str, str]) -> Self:
        """Replace each pending recipient with its value in `current_addresses`, and withhold those that have none."""
        return self.copy_with(
            to=list(dict.fromkeys(current_addresses.get(address, address) for address in self.to)),
            withheld=[
                *self.withheld,
                *(address for address in self.pending_recipients if address not in current_addresses),
            ],
        )

    def is_in_history(self, now: datetime, retention: timedelta) -> bool:
        return now < min(self.expire_time, self.event.timestamp + retention)

    def start_attempt(self, now: datetime, lease: datetime) -> Self:
        previous_attempts = [
            attempt if attempt.outcome else attempt.apply_result(AttemptResult(AttemptOutcome.LOST), now)
            for attempt in self.attempts
        ]
        if len(previous_attempts) >= DELIVERY_RETRY_POLICY.max_attempts:
            return self.copy_with(attempts=previous_attempts, state=DeliveryState.FAILED)
        return self.copy_with(attempts=[*previous_attempts, Attempt(start_time=now)], due_time=lease)

    def finish_attempt(self, result: AttemptResult, now: datetime) -> Self:
        attempts = [*self.attempts[:-1], self.attempts[-1].apply_result(result, now)]
        if result.is_retryable and (
            retry_time := DELIVERY_RETRY_POLICY.get_retry_time(
                len(attempts), now, seed=self.id, not_before=result.retry_time
            )
        ):
            return self.copy_with(attempts=attempts, due_time=retry_time)
        return self.copy_with(attempts=attempts, state=_FINAL_STATES.get(result.outcome, DeliveryState.FAILED))
