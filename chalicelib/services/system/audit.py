"""Reads and exports the audit log."""

import heapq
import json
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from operator import itemgetter
from typing import Literal, NamedTuple

from pydantic import Field
from pydantic_core import to_json

from chalicelib.domain.common import ids
from chalicelib.domain.common.json_documents import Document
from chalicelib.domain.common.model import Model
from chalicelib.domain.common.names import Name
from chalicelib.domain.common.number_literals import dump_json, restore_literals
from chalicelib.domain.common.time_types import MAX_TIMESTAMP, MIN_TIMESTAMP, Instant
from chalicelib.domain.common.validation import get_field_names
from chalicelib.domain.data.csv_export import format_csv
from chalicelib.domain.jobs.audit import AuditChange, AuditItem
from chalicelib.domain.runs.reasons import Reason
from chalicelib.domain.runs.run import Run
from chalicelib.domain.security.credentials import mask_credentials
from chalicelib.domain.security.permissions import Permission
from chalicelib.domain.security.run_visibility import get_visible_reason
from chalicelib.domain.security.users import User
from chalicelib.engine.execution.output_redaction import OutputMasks
from chalicelib.ports.store import KeyRange
from chalicelib.services.common.pagination import MAX_PAGE_SIZE, Page, PageQuery, PageSize, PageToken, find_page
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.jobs.lookup import filter_viewable_job_ids, find_job
from chalicelib.store import history_queries, keys

_MAX_EXPORT_BYTES = 5_500_000
"""The limit on an export after it is escaped for a Lambda response, which holds 6 MB."""

_EXPORT_TIMEOUT = timedelta(seconds=15)
"""API Gateway ends a request after 29 s."""


class _AuditFilter(Model):
    job: Name | None = Field(default=None, description="A name or id. Its finished runs are listed too.")
    actor: Name | None = None
    action: str | None = Field(default=None, max_length=64)
    from_: Instant = Field(default=MIN_TIMESTAMP, alias="from")
    to: Instant = MAX_TIMESTAMP


class AuditQuery(_AuditFilter, PageQuery):
    pass


class AuditExportQuery(_AuditFilter):
    format: Literal["jsonl", "csv"] = "jsonl"
    page_size: PageSize | None = Field(default=None, description="Leave it out for as much as one reply holds.")
    page_token: PageToken = ""


class AuditView(Model):
    id: str
    time: datetime
    actor: str
    action: str
    job: str | None
    job_id: str | None
    revision: int | None
    subject: str | None
    change: AuditChange | None
    reason: Reason | None
    before: Document | None
    after: Document | None

    @classmethod
    def from_item(cls, item: AuditItem) -> AuditView:
        """Return the view of `item`.

        Mask its values again, because it may have been stored under a narrower rule for credentials.
        """
        before, after = (values and mask_credentials(values) for values in (item.before, item.after))
        return cls.from_model(item, actor=item.actor.name, before=before, after=after)


class TextDownload(NamedTuple):
    content_type: str
    text: str
    next_page_token: str | None


def list_audit_items(context: RequestContext, query: AuditQuery) -> Page[AuditView]:
    repository, caller = context.repository, context.user
    job = find_job(context, query.job) if query.job else None
    job_id, masks = job.id if job else None, OutputMasks(repository, is_admin=caller.is_admin)

    def read_range(key_range: KeyRange) -> Iterator[tuple[str, AuditItem | None]]:
        if job_id is None:
            substrings = _build_search_substrings(query)
            return (
                history_queries.search_audit_items(repository, key_range, substrings)
                if substrings
                else history_queries.query_audit_items(repository, key_range)
            )
        now, retention = context.runtime.clock.now(), repository.get_installation().history_retention
        runs = repository.query_merged([keys.get_run_collection(job_id)], key_range)
        finished_items = (
            (sort_key, _build_run_finished_item(masks.mask_run_reason(job, run), caller))
            for sort_key, run in runs
            if run.end_time and run.is_in_history(now, retention)
        )
        return heapq.merge(
            repository.query_merged([keys.get_audit_collection(job_id)], key_range),
            finished_items,
            key=itemgetter(0),
            reverse=True,
        )

    def matches_query(item: AuditItem) -> bool:
        is_match = query.actor in {None, item.actor.name} and query.action in {None, item.action}
        return is_match and query.from_ <= item.time <= query.to

    def match_batch(items: Sequence[AuditItem | None]) -> list[bool]:
        matches = [item if item and matches_query(item) else None for item in items]
        viewable_job_ids = filter_viewable_job_ids(context, {item.job_id for item in matches if item and item.job_id})
        return [
            item is not None and (item.job_id in viewable_job_ids if item.job_id else _can_view_item(caller, item))
            for item in matches
        ]

    key_range = KeyRange(
        ids.format_timestamp(query.from_), ids.format_timestamp(query.to) + keys.MAX_KEY_SUFFIX, descending=True
    )
    page = find_page(context, query, read_range, match_batch, key_range)
    return page.render_batch(lambda items: [AuditView.from_item(item) for item in items if item])


def _build_search_substrings(query: AuditQuery) -> list[str]:
    """Return the substrings that the JSON of every item matching `query` contains.

    Other items may contain them too, in `before` or `after`.
    """
    fields = {"name": query.actor, "action": query.action}
    return [to_json({name: value}).decode()[1:-1] for name, value in fields.items() if value is not None]


def export_audit(context: RequestContext, query: AuditExportQuery) -> TextDownload:
    """Export the audit log as JSON lines or CSV.

    A client that sets no `pageSize` may never read the `Next-Page-Token` header, so a truncated export ends with a
    warning.
    """
    deadline = context.runtime.clock.now() + _EXPORT_TIMEOUT
    content_type, text, token = _export_page(context, query)
    if query.page_size:
        return TextDownload(content_type, text, token)
    remaining_bytes = _MAX_EXPORT_BYTES - len(json.dumps(text))
    while token and context.runtime.clock.now() < deadline:
        page = _export_page(context, query.copy_with(page_token=token))
        if (remaining_bytes := remaining_bytes - len(json.dumps(page.text))) < 0:
            break
        text, token = text + page.text, page.next_page_token
    if token:
        warning = f"INCOMPLETE: older items follow. Add pageToken={token} for them, or use `slotwise audit --export`."
        text += format_csv([[warning]]) if query.format == "csv" else json.dumps({"incomplete": warning}) + "\n"
    return TextDownload(content_type, text, token)


def _export_page(context: RequestContext, query: AuditExportQuery) -> TextDownload:
    page = list_audit_items(context, AuditQuery.from_model(query, page_size=query.page_size or MAX_PAGE_SIZE))
    if query.format == "jsonl":
        lines = "".join(restore_literals(item.model_dump_json()) + "\n" for item in page.items)
        return TextDownload("application/jsonl", lines, page.next_page_token)
    rows = [[_format_csv_value(value) for value in item.to_document().values()] for item in page.items]
    # The byte order mark is how Excel knows that the file is UTF-8.
    header = "" if query.page_token else "\ufeff" + format_csv([get_field_names(AuditView)])
    return TextDownload("text/csv; charset=utf-8", header + format_csv(rows), page.next_page_token)


def _can_view_item(user: User, item: AuditItem) -> bool:
    """Return True if the current permissions of `user` allow viewing `item`.

    Having been its actor is not sufficient.
    """
    is_own_token = item.action.startswith("token.") and item.actor.id == user.id and item.subject == user.name
    return (
        user.is_admin
        or is_own_token
        or (item.folder is not None and user.has_permission(Permission.MANAGE, item.folder))
    )


def _format_csv_value(value: object) -> object:
    return dump_json(value, ensure_ascii=False) if isinstance(value, dict) else value


def _build_run_finished_item(run: Run, reader: User) -> AuditItem:
    """Return a `run.finished` item that sorts where `run` does in the history: at its slot, or at the time of its
    request.
    """
    return AuditItem(
        id=run.id,
        time=ids.parse_timestamp(run.history_sort_key),
        actor=run.run_as,
        action="run.finished",
        job=run.job,
        job_id=run.job_id,
        revision=run.job_revision,
        subject=run.id,
        reason=get_visible_reason(reader, run, run.reason),
        after=run.model_dump(mode="json", include={"state", "trigger", "scheduled_time", "end_time"}),
    )
