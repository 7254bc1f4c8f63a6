"""Applies each recipient's mail quota, and moves the alerts that exceed it into a digest.

A digest is a `Delivery` of its own. An alert that it covers stays `PENDING` and copies the digest's state, so the
pending index recovers from a crash at any step.
"""

from datetime import datetime, timedelta
from functools import partial

from chalicelib.domain.alerts.deliveries import Delivery, Event, create_delivery_id
from chalicelib.domain.alerts.digests import DigestEntry, MailQuota, build_quota_id
from chalicelib.domain.alerts.health import EventType
from chalicelib.engine.alerts.routing import build_delivery_messages, build_delivery_unit
from chalicelib.engine.conflict_retries import CONFLICT, Conflict, retry_on_conflict
from chalicelib.engine.runtime import Runtime
from chalicelib.engine.unit_of_work import UnitOfWork, commit_units
from chalicelib.ports.clock import Clock
from chalicelib.ports.store import StoreUnavailableError, WriteOutcome
from chalicelib.store import keys
from chalicelib.store.record_mapping import build_put, copy_written_version
from chalicelib.store.repository import Repository

_MAX_QUOTA_ATTEMPTS = 12
"""A quota is written at most `MAX_MAILS_PER_WINDOW` + 1 times before a digest is open, and then only read."""

_STATE_POLL_DELAY = timedelta(seconds=15)
"""The delay from the due time of a digest's attempt until its alerts read its state."""

_DIGEST_RETRY_PERIOD = timedelta(days=2)
"""Added to a digest's retention, so that its alerts can read its final state even if `historyDays` is 1."""


def apply_mail_quotas(runtime: Runtime, delivery: Delivery) -> Delivery | None:
    """Return `delivery` reduced to the addresses within their quota, or None if nothing is to be sent now.

    Each other address gets a delivery with `digest_id` set.
    """
    digests = {address: digest for address in delivery.to if (digest := _assign_digest(runtime, delivery, address))}
    if not digests:
        return delivery
    now = runtime.clock.now()
    parts = (
        [delivery.copy_with(to=admitted_addresses)]
        if (admitted_addresses := [address for address in delivery.to if address not in digests])
        else []
    )
    parts += [copy_digest_state(delivery, digest, now).copy_with(to=[address]) for address, digest in digests.items()]
    first_part, *other_parts = parts
    other_parts = [part.copy_with(id=create_delivery_id(now), version=None) for part in other_parts]
    unit = UnitOfWork(
        [put := build_put(first_part)],
        build_delivery_messages([part for part in [first_part, *other_parts] if part.digest_id], now),
    )
    is_committed = commit_units(runtime, [unit.save(*other_parts)]) == [WriteOutcome.COMMITTED]
    return copy_written_version(first_part, put) if is_committed and admitted_addresses else None


def copy_digest_state(delivery: Delivery, digest: Delivery | None, now: datetime) -> Delivery:
    """Return `delivery` with the progress of `digest`, or reset for a new attempt if `digest` has expired."""
    if digest is None:
        return delivery.copy_with(digest_id=None, attempts=[], due_time=now)
    progress = {name: getattr(digest, name) for name in ("to", "reached", "withheld", "attempts", "state")}
    return delivery.copy_with(**progress, digest_id=digest.id, due_time=max(digest.due_time, now) + _STATE_POLL_DELAY)


def _assign_digest(runtime: Runtime, delivery: Delivery, address: str) -> Delivery | None:
    """Return the digest that now holds `delivery` for `address`, or None if the quota admits an individual mail."""
    quota_id = build_quota_id(delivery.connection, address)
    digest = retry_on_conflict(
        partial(_try_assign_digest, runtime, delivery, address, quota_id), max_attempts=_MAX_QUOTA_ATTEMPTS
    )
    if digest is CONFLICT:
        raise StoreUnavailableError(f"the mail quota {quota_id} was not updated in {_MAX_QUOTA_ATTEMPTS} attempts")
    return digest


def _try_assign_digest(runtime: Runtime, delivery: Delivery, address: str, quota_id: str) -> Delivery | Conflict | None:
    now, repository = runtime.clock.now(), runtime.repository
    quota = repository.get(keys.build_mail_quota_key(quota_id)) or MailQuota(id=quota_id)
    if delivery.id in quota.send_times:
        return None
    # An open digest takes precedence over the quota, so that a recovery does not overtake its failure.
    if digest := _find_open_digest(runtime.repository, quota.digest_id):
        return digest if _add_entry(runtime.repository, digest, delivery) else CONFLICT
    if updated_quota := quota.admit_mail(delivery.id, now):
        return None if repository.write([[build_put(updated_quota)]]) == [WriteOutcome.COMMITTED] else CONFLICT
    digest = _build_digest(
        runtime.repository, runtime.clock, delivery.connection, address, quota.get_next_digest_time(now)
    )
    commit_units(runtime, [build_delivery_unit([digest]).save(quota.assign_digest(digest))])
    return CONFLICT  # The next attempt adds `delivery` to the open digest, whichever process created it.


def _find_open_digest(repository: Repository, digest_id: str | None) -> Delivery | None:
    digest = repository.get(keys.build_delivery_key(digest_id)) if digest_id else None
    return digest if digest and not digest.attempts else None


def _add_entry(repository: Repository, digest: Delivery, delivery: Delivery) -> bool:
    """Return True if `digest` is certain to include `delivery`.

    The sender reads the entries after it has stored its attempt, so it sees an entry that was written while there was
    none. A condition on the digest would give the same guarantee, but concurrent DynamoDB transactions would conflict.
    """
    entry = DigestEntry.from_event(delivery.event, delivery_id=delivery.id, digest=digest)
    is_stored = repository.write([[build_put(entry)]]) == [WriteOutcome.COMMITTED] or repository.get(
        keys.get_digest_collection(digest.id).build_key(delivery.id)
    )
    return bool(is_stored and _find_open_digest(repository, digest.id))


def _build_digest(
    repository: Repository, clock: Clock, connection: str | None, address: str, due_time: datetime
) -> Delivery:
    installation, now = repository.get_installation(), clock.now()
    return Delivery(
        id=create_delivery_id(now),
        event=Event(
            type=EventType.DIGEST, timestamp=due_time, link=installation.url and f"{installation.url}/#/alerts"
        ),
        to=[address],
        connection=connection,
        is_admin_only=True,
        due_time=due_time,
        expire_time=due_time + installation.history_retention + _DIGEST_RETRY_PERIOD,
    )
