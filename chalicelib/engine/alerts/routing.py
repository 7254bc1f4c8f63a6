"""Selects the recipients of an event. The deliveries are written in the transaction that caused the event."""

from datetime import datetime
from functools import cached_property
from itertools import batched

from chalicelib.access.mail_recipients import resolve_recipients
from chalicelib.domain.alerts.deliveries import Delivery, Event, Webhook, create_delivery_id
from chalicelib.domain.alerts.health import EventType, JobHealth
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.resources.settings import InstallationSettings
from chalicelib.domain.runs.reasons import Reason, ReasonCode
from chalicelib.domain.runs.run import CLAIM_LOOKAHEAD, Run
from chalicelib.domain.security.redaction import TRUNCATION_MARKER
from chalicelib.domain.security.users import Administrators, User
from chalicelib.engine.execution.placeholder_values import get_job_health
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.ports.queue import QueueMessage
from chalicelib.store import keys
from chalicelib.store.repository import Repository

_MAX_RECIPIENT_COUNT = 50
"""The SES limit on the recipients of one mail."""

_MAX_ALERTED_ADDRESS_COUNT = 30
"""Together with a job's 20 current addresses, this keeps a recovery mail within `_MAX_RECIPIENT_COUNT`."""


def has_mail_sender(runtime: Runtime, installation: InstallationSettings) -> bool:
    return bool(installation.settings.mail_connection or runtime.mail_sender)


def list_alert_addresses(job: Job, author: User | None, *, has_default_sender: bool) -> list[str]:
    alert = job.definition.alert
    if alert.emails is not None:
        return alert.emails
    is_reachable = author and author.profile.active and (has_default_sender or alert.connection)
    return [author.profile.email] if is_reachable and author and author.profile.email else []


def list_administrator_addresses(repository: Repository) -> list[str]:
    administrators = repository.get(keys.ADMINISTRATORS) or Administrators()
    return sorted(
        {
            user.profile.email
            for user in repository.get_many(keys.build_user_key, administrators.ids).values()
            if user.profile.email
        }
    )


def is_auto_paused(job: Job) -> bool:
    return job.pause is not None and job.pause.is_automatic


def build_delivery_messages(deliveries: list[Delivery], now: datetime) -> list[QueueMessage]:
    """Return messages for the `deliveries` that are due within `CLAIM_LOOKAHEAD`. The tick sends the others later."""
    return [
        QueueMessage(delivery.id, delivery.due_time)
        for delivery in deliveries
        if delivery.due_time - now <= CLAIM_LOOKAHEAD
    ]


def build_delivery_unit(deliveries: list[Delivery]) -> UnitOfWork:
    return UnitOfWork(messages=[QueueMessage(delivery.id, delivery.due_time) for delivery in deliveries]).save(
        *deliveries
    )


def _record_recipients(health: JobHealth, event: Event, mails: list[Delivery]) -> JobHealth:
    """Return `health` with the recipients who must be notified of a recovery, after `mails` have reported `event`."""
    if event.type is EventType.RECOVERED:
        return health.copy_with(alerted_addresses=[], has_alerted_administrators=False)
    addresses = [
        *health.alerted_addresses,
        *(address for mail in mails if not mail.is_admin_only for address in mail.to),
    ]
    return health.copy_with(
        alerted_addresses=list(dict.fromkeys(addresses))[-_MAX_ALERTED_ADDRESS_COUNT:],
        has_alerted_administrators=health.has_alerted_administrators or any(mail.is_admin_only for mail in mails),
    )


class AlertRouter:
    """Builds the alert deliveries of one batch, reading the webhooks and administrators at most once."""

    def __init__(self, runtime: Runtime, installation: InstallationSettings, now: datetime) -> None:
        self._runtime = runtime
        self._installation = installation
        self._now = now

    def announce_event(
        self, event_type: EventType, job: Job, cause: Run | Reason | None, health: JobHealth | None = None
    ) -> UnitOfWork:
        """Return the deliveries of the event, and the write of `health`, which defaults to the stored record."""
        return self._route_event(
            self._build_event(event_type, job, cause), job, health or get_job_health(self._runtime, job)
        )

    def announce_resolution(self, previous_job: Job, job: Job) -> UnitOfWork:
        """Return the recovery alert that is due if the edit from `previous_job` to `job` deletes it or ends its
        auto-pause.
        """
        has_auto_pause_ended = is_auto_paused(previous_job) and not is_auto_paused(job)
        if not (has_auto_pause_ended or job.is_deleted):
            return UnitOfWork()
        # The health is written in every case, so that a run that ends concurrently conflicts and sees the new job.
        health = get_job_health(self._runtime, job)
        health = health.copy_with(has_alerted_administrators=health.has_alerted_administrators or has_auto_pause_ended)
        is_resolved = (health.alert_sent or has_auto_pause_ended) if job.is_deleted else not health.alert_sent
        if job.is_deleted:
            health = health.copy_with(failure_count=0, alert_sent=False)
        if not is_resolved:
            return UnitOfWork().save(health)
        reason = ReasonCode.DELETED.create_reason(f"{job.updated_by.name} deleted it.") if job.is_deleted else None
        # The alert went to the recipients of `previous_job`, so they get the recovery even if the author changes.
        return self._route_event(self._build_event(EventType.RECOVERED, job, reason), previous_job, health)

    def escalate_withheld_mail(self, delivery: Delivery) -> UnitOfWork:
        """Return a copy of `delivery` for the administrators, if none of its job's recipients can be mailed."""
        event = delivery.event
        if delivery.is_admin_only or not event.job_id or event.type in {EventType.TEST, EventType.SWITCHED_OFF}:
            return UnitOfWork()
        job = self._runtime.repository.get(keys.build_job_key(event.job_id))
        if job is None or job.definition.alert.emails == []:
            return UnitOfWork()
        job_addresses = self._get_job_addresses(job)
        # A mail quota splits an alert by address, and a recovery may also go to the job's former recipients.
        has_other_mails = set(delivery.to) < set(job_addresses) or event.type is EventType.RECOVERED
        if has_other_mails and resolve_recipients(self._runtime.repository, job_addresses):
            return UnitOfWork()
        return build_delivery_unit(self._build_administrator_mails(event, job))

    def build_test_mails(self, job: Job) -> list[Delivery]:
        return self._build_job_mails(self._build_event(EventType.TEST, job, None), job, self._get_job_addresses(job))

    def build_webhook_delivery(self, event: Event, name: str) -> Delivery:
        return self._build_delivery(event).copy_with(webhook=name, is_admin_only=True)

    def _route_event(self, event: Event, job: Job, health: JobHealth) -> UnitOfWork:
        latest_ids = {
            webhook.spec.name: health.webhook_delivery_ids.get(webhook.spec.name) for webhook in self._webhooks
        }
        webhook_deliveries = {
            webhook.spec.name: self.build_webhook_delivery(event, webhook.spec.name).copy_with(
                predecessor_id=latest_ids[webhook.spec.name]
            )
            for webhook in self._webhooks
            if webhook.spec.is_subscribed_to(event.type)
        }
        latest_ids |= {name: delivery.id for name, delivery in webhook_deliveries.items()}
        mails = self._build_mails(event, job, health)
        health = _record_recipients(health, event, mails)
        health = health.copy_with(
            webhook_delivery_ids={name: delivery_id for name, delivery_id in latest_ids.items() if delivery_id}
        )
        return build_delivery_unit([*webhook_deliveries.values(), *mails]).save(health)

    def _build_delivery(self, event: Event) -> Delivery:
        expire_time = self._now + self._installation.history_retention
        return Delivery(id=create_delivery_id(self._now), event=event, due_time=self._now, expire_time=expire_time)

    def _build_mails(self, event: Event, job: Job, health: JobHealth) -> list[Delivery]:
        alert, job_addresses = job.definition.alert, self._get_job_addresses(job)
        includes_administrators = event.type is EventType.SWITCHED_OFF or (alert.emails is None and not job_addresses)
        if event.type is EventType.RECOVERED:
            if not alert.on_recovery:
                return []
            job_addresses = [*job_addresses, *health.alerted_addresses] if alert.emails != [] else []
            includes_administrators |= health.has_alerted_administrators
        if not includes_administrators:
            return self._build_job_mails(event, job, job_addresses)
        mails = self._build_administrator_mails(event, job)
        job_addresses = [address for address in job_addresses if not any(address in mail.to for mail in mails)]
        # The job may just have been moved to a folder that the author cannot view.
        return mails + self._build_job_mails(event.copy_with(folder=None), job, job_addresses)

    def _get_job_addresses(self, job: Job) -> list[str]:
        author = self._runtime.repository.get(keys.build_user_key(job.author.id))
        return list_alert_addresses(job, author, has_default_sender=has_mail_sender(self._runtime, self._installation))

    def _build_job_mails(self, event: Event, job: Job, addresses: list[str]) -> list[Delivery]:
        to = list(dict.fromkeys(addresses))
        return [self._build_delivery(event).copy_with(to=to, connection=job.definition.alert.connection)] if to else []

    def _build_administrator_mails(self, event: Event, job: Job) -> list[Delivery]:
        """Return the mails that report `event` to the administrators.

        The installation's sender is preferred, because editors choose the job's connection and could make it fail.
        """
        is_sender_set = has_mail_sender(self._runtime, self._installation)
        connection = None if is_sender_set else job.definition.alert.connection
        address_batches = (
            batched(self._administrator_addresses, _MAX_RECIPIENT_COUNT) if is_sender_set or connection else ()
        )
        return [
            self._build_delivery(event).copy_with(to=list(to), connection=connection, is_admin_only=True)
            for to in address_batches
        ]

    def _build_event(self, event_type: EventType, job: Job, cause: Run | Reason | None) -> Event:
        url = self._installation.url
        event = Event(
            type=event_type,
            timestamp=self._now,
            job=job.name,
            job_id=job.id,
            folder=job.folder,
            author=job.author.name,
            link=url and f"{url}/#/jobs/{job.id}",
        )
        if not isinstance(cause, Run):
            return event.copy_with(reason=cause)
        run = cause
        output = run.attempts[-1].output if run.attempts and run.reason else None
        return event.copy_with(
            run_id=run.id,
            scheduled_time=run.scheduled_time,
            attempts=len(run.attempts),
            reason=run.reason,
            output=output and output.rpartition(TRUNCATION_MARKER)[2],
            link=url and f"{url}/#/runs/{run.id}",
        )

    @cached_property
    def _webhooks(self) -> list[Webhook]:
        return list(self._runtime.repository.query_collection(keys.WEBHOOKS))

    @cached_property
    def _administrator_addresses(self) -> list[str]:
        return list_administrator_addresses(self._runtime.repository)
