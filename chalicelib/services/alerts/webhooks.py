"""Manages webhooks: URLs that are notified of every job's failures, recoveries and auto-pauses."""

from datetime import datetime
from typing import Annotated

from chalicelib.domain.alerts.deliveries import Webhook, WebhookSpec
from chalicelib.domain.common import ids
from chalicelib.domain.common.errors import ConflictError
from chalicelib.domain.common.json_documents import Document
from chalicelib.domain.security.credential_matching import restore_credentials
from chalicelib.domain.security.credentials import mask_text
from chalicelib.domain.security.redaction import MASK
from chalicelib.domain.security.signing import SigningKey
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.services.common.pagination import Page, PageQuery
from chalicelib.services.common.request_context import RequestContext, run_transaction
from chalicelib.services.common.resource_crud import ResourceCrud
from chalicelib.services.common.revisions import RevisionedView
from chalicelib.services.jobs.credentials import reject_masks
from chalicelib.services.jobs.signing import KeyRotationRequest, SigningKeyView
from chalicelib.store import keys

WEBHOOKS = ResourceCrud("webhook", keys.WEBHOOKS)

_MAX_WEBHOOK_COUNT = 20
"""Each webhook adds one delivery to the transaction that records an event."""


class WebhookView(RevisionedView, WebhookSpec):
    update_time: datetime

    @classmethod
    def from_webhook(cls, webhook: Webhook) -> WebhookView:
        url = mask_text(webhook.spec.url)
        return cls.from_model(webhook.spec, url=url, update_time=webhook.update_time, revision=webhook.revision)


class CreatedWebhookView(WebhookView):
    signing_key: str


def get_webhook(context: RequestContext, name: str) -> WebhookView:
    return WebhookView.from_webhook(WEBHOOKS.find(context, name))


def list_webhooks(context: RequestContext, query: PageQuery) -> Page[WebhookView]:
    return WEBHOOKS.find_page(context, query).render_items(WebhookView.from_webhook)


def create_webhook(context: RequestContext, body: WebhookSpec) -> CreatedWebhookView:
    context.require_admin()
    reject_masks(restore_credentials(body.to_document(), {})[1])
    if len(list(context.repository.query_collection(keys.WEBHOOKS))) >= _MAX_WEBHOOK_COUNT:
        raise ConflictError(f"There are {_MAX_WEBHOOK_COUNT} webhooks already, which is the limit; delete one first.")
    webhook = Webhook(
        id=ids.generate_id(), spec=body, signing_key=SigningKey.generate_key(), update_time=context.runtime.clock.now()
    )
    WEBHOOKS.create(context, webhook)
    return CreatedWebhookView.from_model(WebhookView.from_webhook(webhook), signing_key=webhook.signing_key.key)


def update_webhook(context: RequestContext, name: str, body: Annotated[Document, WebhookSpec]) -> WebhookView:
    return WebhookView.from_webhook(WEBHOOKS.update(context, name, body, WebhookView.from_webhook))


def rotate_webhook_key(context: RequestContext, name: str, body: KeyRotationRequest) -> SigningKeyView:
    def build_unit() -> tuple[UnitOfWork, Webhook]:
        old = WEBHOOKS.find_for_update(context, name)
        key = old.signing_key.rotate_key(context.runtime.clock.now(), body.keep_old_for)
        return WEBHOOKS.build_update(context, old, old.copy_with(signing_key=key), {"signingKey": MASK})

    return SigningKeyView.from_key(run_transaction(context.runtime, build_unit).signing_key)


def delete_webhook(context: RequestContext, name: str) -> None:
    run_transaction(
        context.runtime, lambda: (WEBHOOKS.build_deletion(context, WEBHOOKS.find_for_update(context, name)), None)
    )
