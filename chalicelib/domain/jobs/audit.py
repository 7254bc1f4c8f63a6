"""The items of the audit log."""

from datetime import datetime
from typing import Any, Literal

from chalicelib.domain.common import ids
from chalicelib.domain.common.json_documents import Document, diff_documents
from chalicelib.domain.common.model import Record
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.runs.reasons import Reason
from chalicelib.domain.security.users import Actor

AuditChange = Literal["set", "changed", "removed", "paused", "resumed", "switched-off"]


class AuditItem(Record):
    id: str
    time: datetime
    actor: Actor
    action: str
    job: str | None = None
    job_id: str | None = None
    revision: int | None = None
    subject: str | None = None
    """The id or name of the run, user, connection or other resource that the action applied to."""
    folder: str | None = None
    """The folder of a grant. Users with `MANAGE` on that folder may read this item."""
    change: AuditChange | None = None
    reason: Reason | None = None
    before: Document | None = None
    after: Document | None = None


def create_audit_item(
    actor: Actor,
    action: str,
    now: datetime,
    *,
    job: Job | None = None,
    before: Document | None = None,
    after: Document | None = None,
    **details: Any,
) -> AuditItem:
    """Return the audit item for `action`. The secrets in `before` and `after` must already be masked."""
    if job:
        details |= {"job": job.name, "job_id": job.id, "revision": job.revision}
    return AuditItem(
        id=ids.generate_timestamp_id(now), time=now, actor=actor, action=action, before=before, after=after, **details
    )


def create_edit_audit_item(
    actor: Actor, action: str, now: datetime, subject: str, old: Document, new: Document
) -> AuditItem:
    before, after = diff_documents(old, new)
    return create_audit_item(actor, action, now, subject=subject, before=before, after=after)
