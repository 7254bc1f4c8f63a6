"""The steps of one delivery attempt. An alert is marked as sent only afterwards, so it arrives at least once."""

from datetime import datetime, timedelta

from chalicelib.domain.alerts.deliveries import Delivery, DeliveryState, Webhook
from chalicelib.domain.alerts.health import EventType
from chalicelib.domain.jobs.audit import create_audit_item
from chalicelib.domain.runs.attempts import AttemptResult
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.security.credentials import find_credentials, get_secret_values
from chalicelib.domain.security.network_policy import NetworkPolicy
from chalicelib.domain.security.users import SYSTEM_ACTOR
from chalicelib.engine.alerts.digests import apply_mail_quotas, copy_digest_state
from chalicelib.engine.alerts.routing import AlertRouter, build_delivery_messages
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.unit_of_work import UnitOfWork, commit_units
from chalicelib.ports.clock import Clock
from chalicelib.ports.http import HttpClient, HttpRequest
from chalicelib.ports.store import WriteOutcome
from chalicelib.store import keys
from chalicelib.store.record_mapping import build_put, copy_written_version
from chalicelib.store.repository import Repository
from chalicelib.targets import http_requests

_WEBHOOK_TIMEOUT_SECONDS = 15
_LEASE_DURATION = timedelta(minutes=2)

_PREDECESSOR_POLL_DELAY = timedelta(seconds=5)
_MAX_PREDECESSOR_WAIT = timedelta(days=1)
"""A delivery's retries last about this long. Without a limit, a flapping job would queue events without bound."""

_AUDIT_ACTIONS = {DeliveryState.DELIVERED: "alert.sent", DeliveryState.FAILED: "alert.failed"}


def prepare_delivery(runtime: Runtime, delivery_id: str) -> Delivery | None:
    """Return the delivery if it is to be sent now. Reschedule it if it waits for a digest or a predecessor."""
    delivery, now = runtime.repository.get(keys.build_delivery_key(delivery_id)), runtime.clock.now()
    if delivery is None or delivery.state is not DeliveryState.PENDING or delivery.due_time > now:
        return None
    if delivery.digest_id:
        _save_state(
            runtime,
            copy_digest_state(delivery, runtime.repository.get(keys.build_delivery_key(delivery.digest_id)), now),
        )
        return None
    if due_time := _get_time_after_predecessor(runtime.repository, delivery, now):
        _save_state(runtime, delivery.copy_with(due_time=due_time))
        return None
    is_exempt = delivery.webhook or delivery.attempts or delivery.event.type in {EventType.TEST, EventType.DIGEST}
    return delivery if is_exempt else apply_mail_quotas(runtime, delivery)


def start_attempt(runtime: Runtime, delivery: Delivery) -> Delivery | None:
    """Return the leased delivery, or None if another worker changed it or it has no attempts left."""
    now = runtime.clock.now()
    leased_delivery = delivery.start_attempt(now, now + _LEASE_DURATION)
    if leased_delivery.state is not DeliveryState.PENDING:
        _save_state(runtime, leased_delivery)
        return None
    put = build_put(leased_delivery)
    return (
        copy_written_version(leased_delivery, put)
        if runtime.repository.write([[put]]) == [WriteOutcome.COMMITTED]
        else None
    )


async def call_webhook(
    clock: Clock, http_client: HttpClient, delivery: Delivery, webhook: Webhook | None
) -> AttemptResult:
    if webhook is None:
        return AttemptResult.from_failure(ReasonCode.DELETED, f"The webhook {delivery.webhook!r} was deleted.")
    body = delivery.event.model_dump_json().encode()
    headers = {"Content-Type": "application/json"} | webhook.signing_key.build_headers(delivery.id, body, clock.now())
    # Only administrators configure webhooks, so private addresses are allowed.
    request = HttpRequest(
        "POST", webhook.spec.url, headers, body, _WEBHOOK_TIMEOUT_SECONDS, NetworkPolicy(allows_private=True)
    )
    secrets = get_secret_values(find_credentials(webhook.spec.to_document()))
    result = await http_requests.prepare_request(http_client, clock, request, secrets).execute()
    return result._replace(output=result.output and result.output[:300])


def record_attempt(runtime: Runtime, delivery: Delivery, result: AttemptResult) -> None:
    _save_state(runtime, delivery.finish_attempt(result, runtime.clock.now()))


def _get_time_after_predecessor(repository: Repository, delivery: Delivery, now: datetime) -> datetime | None:
    """Return when to check again if the webhook's previous event of the same job is still pending, else None."""
    if not delivery.predecessor_id or now - delivery.event.timestamp > _MAX_PREDECESSOR_WAIT:
        return None
    predecessor = repository.get(keys.build_delivery_key(delivery.predecessor_id))
    if predecessor is None or predecessor.state is not DeliveryState.PENDING:
        return None
    # During an attempt the due time is the end of the lease, which is long after the attempt usually ends.
    is_leased = predecessor.attempts and predecessor.attempts[-1].outcome is None
    return (now if is_leased else max(predecessor.due_time, now)) + _PREDECESSOR_POLL_DELAY


def _save_state(runtime: Runtime, delivery: Delivery) -> None:
    now, unit = runtime.clock.now(), UnitOfWork().save(delivery)
    if delivery.state is DeliveryState.PENDING:
        unit.messages += build_delivery_messages([delivery], now)
    elif delivery.state is DeliveryState.WITHHELD:
        unit.merge(AlertRouter(runtime, runtime.repository.get_installation(), now).escalate_withheld_mail(delivery))
    elif delivery.to:
        mail_details = {
            "event": delivery.event.type,
            "to": [address for address in delivery.to if address not in delivery.withheld],
        }
        reason = delivery.attempts[-1].reason
        item = create_audit_item(
            SYSTEM_ACTOR, _AUDIT_ACTIONS[delivery.state], now, subject=delivery.id, reason=reason, after=mail_details
        )
        # An item with a job's id is shown to everyone who may view the job.
        job_id = None if delivery.is_admin_only else delivery.event.job_id
        unit.save(item.copy_with(job=delivery.event.job, job_id=job_id))
    if commit_units(runtime, [unit]) == [WriteOutcome.COMMITTED] and delivery.state in _AUDIT_ACTIONS:
        runtime.metrics.record_delivery(delivered=delivery.state is DeliveryState.DELIVERED)
