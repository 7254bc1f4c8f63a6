"""Reads alert deliveries and sends test alerts."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime

from pydantic import Field

from chalicelib.domain.alerts.deliveries import DELIVERY_ID_PREFIX, Delivery, DeliveryState, Event
from chalicelib.domain.alerts.health import EventType
from chalicelib.domain.common.errors import ConflictError, NotFoundError
from chalicelib.domain.common.model import Model
from chalicelib.domain.common.names import Name
from chalicelib.domain.jobs.audit import create_audit_item
from chalicelib.domain.runs.attempts import Attempt
from chalicelib.domain.security.permissions import Permission
from chalicelib.engine.alerts.routing import AlertRouter, build_delivery_unit
from chalicelib.engine.execution.output_redaction import OutputMasks
from chalicelib.ports.store import KeyRange
from chalicelib.services.alerts.webhooks import WEBHOOKS
from chalicelib.services.common.pagination import Page, PageQuery, find_page
from chalicelib.services.common.request_context import RequestContext, run_transaction
from chalicelib.services.jobs.lookup import filter_viewable_job_ids, find_job, find_readable_jobs
from chalicelib.store import history_queries, keys


class DeliveryQuery(PageQuery):
    job: Name | None = None
    webhook: Name | None = None
    state: DeliveryState | None = None


class DeliveryView(Model):
    id: str = Field(description="The same on every try: a webhook's `webhook-id`, and part of a mail's `Message-ID`.")
    event: Event
    webhook: str | None
    to: list[str]
    reached: list[str] = Field(description="The recipients that the mail server has accepted.")
    withheld: list[str] = Field(description="Not mailed, since their users are deactivated or deleted.")
    digest_id: str | None = Field(description="The digest that reports this alert in place of a mail of its own.")
    state: DeliveryState
    attempts: list[Attempt]
    next_attempt_time: datetime | None

    @classmethod
    def from_delivery(cls, delivery: Delivery) -> DeliveryView:
        shared_fields = {name: value for name, value in delivery if name in cls.model_fields}
        return cls(
            **shared_fields, next_attempt_time=delivery.due_time if delivery.state is DeliveryState.PENDING else None
        )


def get_delivery(context: RequestContext, delivery_id: str) -> DeliveryView:
    is_well_formed = re.fullmatch(rf"{DELIVERY_ID_PREFIX}[\w-]{{1,64}}", delivery_id)
    delivery = context.repository.get(keys.build_delivery_key(delivery_id)) if is_well_formed else None
    if delivery is None or not all(_get_visibility_flags(context, [delivery])):
        raise NotFoundError("There is no such delivery; GET /v1/deliveries lists those that you may view.")
    return _build_views(context, [delivery])[0]


def list_deliveries(context: RequestContext, query: DeliveryQuery) -> Page[DeliveryView]:
    job_id = find_job(context, query.job).id if query.job else None

    def match_batch(batch: Sequence[Delivery]) -> Iterator[bool]:
        for delivery, is_visible in zip(batch, _get_visibility_flags(context, batch), strict=True):
            is_match = job_id in {None, delivery.event.job_id} and query.webhook in {None, delivery.webhook}
            yield is_visible and is_match and query.state in {None, delivery.state}

    newest_first = KeyRange("", keys.MAX_KEY_SUFFIX, descending=True)
    page = find_page(
        context,
        query,
        lambda key_range: history_queries.query_deliveries(context.repository, key_range),
        match_batch,
        newest_first,
    )
    return page.render_batch(lambda deliveries: _build_views(context, deliveries))


def send_test_alert(context: RequestContext, name: str) -> DeliveryView:
    job, now = find_job(context, name, Permission.RUN), context.runtime.clock.now()
    mails = (
        []
        if job.is_deleted
        else AlertRouter(context.runtime, context.repository.get_installation(), now).build_test_mails(job)
    )
    if not mails:
        raise ConflictError(
            "The job alerts nobody; set `alert.emails`, or give its author an address and Slotwise a sender."
        )
    unit = build_delivery_unit(mails).save(
        create_audit_item(context.user.actor, "alert.test", now, job=job, subject=mails[0].id)
    )
    return run_transaction(context.runtime, lambda: (unit, DeliveryView.from_delivery(mails[0])))


def send_test_event(context: RequestContext, name: str) -> DeliveryView:
    name, now = WEBHOOKS.find_for_update(context, name).spec.name, context.runtime.clock.now()
    alerts = AlertRouter(context.runtime, context.repository.get_installation(), now)
    delivery = alerts.build_webhook_delivery(Event(type=EventType.TEST, timestamp=now), name)
    unit = build_delivery_unit([delivery]).save(
        create_audit_item(context.user.actor, "webhook.test", now, subject=name)
    )
    return run_transaction(context.runtime, lambda: (unit, DeliveryView.from_delivery(delivery)))


def _build_views(context: RequestContext, deliveries: Sequence[Delivery]) -> list[DeliveryView]:
    """Return the views of `deliveries`, with the output and the reason that each quotes from a run masked."""
    job_ids = {delivery.event.job_id for delivery in deliveries if delivery.event.job_id and delivery.event.run_id}
    viewable_job_ids = find_readable_jobs(context.repository, job_ids)
    masks, views = OutputMasks(context.repository, is_admin=context.user.is_admin), []
    for delivery in deliveries:
        event = delivery.event
        # An event has no start time. No run starts before its scheduled time, so that bound is safe.
        mask = masks.build_mask(
            viewable_job_ids.get(event.job_id or ""), event.scheduled_time if event.run_id else None
        )
        event = event.copy_with(output=mask.mask_output(event.output), reason=mask.mask_reason(event.reason))
        # A webhook's reply may repeat the event.
        attempts = [delivery.copy_with(output=mask.mask_output(delivery.output)) for delivery in delivery.attempts]
        views.append(DeliveryView.from_delivery(delivery.copy_with(event=event, attempts=attempts)))
    return views


def _get_visibility_flags(context: RequestContext, batch: Sequence[Delivery]) -> list[bool]:
    viewable_job_ids = filter_viewable_job_ids(
        context, {delivery.event.job_id for delivery in batch if delivery.event.job_id}
    )
    now, retention = context.runtime.clock.now(), context.repository.get_installation().history_retention
    return [
        delivery.is_in_history(now, retention)
        and (context.user.is_admin or (not delivery.is_admin_only and delivery.event.job_id in viewable_job_ids))
        for delivery in batch
    ]
