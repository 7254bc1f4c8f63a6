"""Lists and searches jobs. Filters read the search index; only the jobs on the page are read in full."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Annotated, Literal

from pydantic import Field

from chalicelib.domain.common.errors import NotFoundError
from chalicelib.domain.common.names import ROOT_FOLDER, Folder, Name, get_folder_ancestry, normalize_unicode
from chalicelib.domain.jobs.job import JobState
from chalicelib.domain.jobs.search_index import (
    JobSummary,
    build_author_term,
    build_folder_term,
    build_search_term,
    escape_search_text,
)
from chalicelib.domain.security.permissions import FOLDER_PERMISSION_ORDER, Permission
from chalicelib.domain.security.users import User
from chalicelib.domain.targets.kinds import JobKind
from chalicelib.ports.store import KeyRange, SearchFilter
from chalicelib.services.common.pagination import Page, PageQuery, find_page
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.jobs.lookup import find_job
from chalicelib.services.jobs.views import JobView, load_job_view, load_job_views
from chalicelib.store import index_partitions, keys

_MAX_SEARCH_TERM_COUNT = 30
"""The limit for each kind of search term.

Terms only reduce the number of summaries read, so any excess can be omitted.
"""

_MAX_ENUMERATED_JOB_COUNT = 300
"""The most jobs whose runs are listed job by job, which takes two queries per job."""

_MAX_FAILING_LOOKUP_COUNT = 1000
"""Up to this many failing jobs are read by id. If there are more, a scan of the search index finds them quickly."""


class JobQuery(PageQuery):
    q: str = Field(default="", max_length=256, description="Words that must each be in the name or description.")
    state: Literal["ENABLED", "PAUSED", "DONE"] | None = None
    kind: JobKind | None = None
    folder: Folder = Field(default="", description="This folder and all below it.")
    author: Name | None = None
    label: list[Annotated[str, Field(max_length=321)]] = Field(
        default=[], max_length=32, description="`key` or `key=value`; may be repeated."
    )
    failing: bool | None = None


def get_job(context: RequestContext, name: str) -> JobView:
    job = find_job(context, name)
    # The tick erases an expired definition only once an hour.
    is_expired = (
        job.is_deleted
        and context.runtime.clock.now() >= job.update_time + context.repository.get_installation().history_retention
    )
    if job.is_erased or is_expired:
        raise NotFoundError(f"The job {job.name!r} was deleted, and its definition has expired or was erased.")
    return load_job_view(context.runtime, job)


def search_jobs(context: RequestContext, query: JobQuery) -> Page[JobView]:
    words = normalize_unicode(query.q).casefold().split()

    def matches_query(summary: JobSummary) -> bool:
        text = summary.folded_text if words else ""
        return (
            all(word in text for word in words)
            and query.kind in {None, summary.kind}
            and query.author in {None, summary.author.name}
            and (query.state is None or summary.is_paused == (query.state == JobState.PAUSED))
            and all(_has_label(summary, label) for label in query.label)
            and (not query.folder or query.folder in get_folder_ancestry(summary.folder))
            and context.user.has_permission(Permission.VIEW, summary.folder)
        )

    def match_batch(summaries: Sequence[JobSummary]) -> list[bool]:
        matches = [summary for summary in summaries if matches_query(summary)]
        matching_ids = {
            summary.id for summary in _filter_by_state(context, query, _filter_by_health(context, query, matches))
        }
        return [summary.id in matching_ids for summary in summaries]

    return find_job_page(
        context,
        query,
        match_batch,
        _build_search_terms(query, words),
        _list_failing_summaries(context) if query.failing else None,
    )


def build_visibility_filter(user: User) -> SearchFilter:
    """Return a filter that matches the search text of every job that `user` may view, and of few other jobs."""
    folders = sorted({grant.resource_name for grant in user.grants if grant.permission in FOLDER_PERMISSION_ORDER})
    if user.has_permission(Permission.VIEW, ROOT_FOLDER) or len(folders) > _MAX_SEARCH_TERM_COUNT:
        return []
    return [[build_folder_term(folder) for folder in folders] or [build_folder_term("/")]]  # No folder has that path.


def list_viewable_job_ids(context: RequestContext) -> list[str] | None:
    """Return the ids of all jobs that the caller may view, including deleted jobs and possibly a few others.

    Return None if there are too many, or if the caller's grants give no folder filter.
    """
    if not (search_filter := build_visibility_filter(context.user)):
        return None
    key_range = KeyRange("", keys.MAX_KEY_SUFFIX, search_filter=search_filter)
    live_ids = (summary.id for _, summary in context.repository.query_merged(keys.JOB_SEARCH_INDEX, key_range))
    deleted_ids = (tombstone.id for _, tombstone in context.repository.query_merged(keys.JOB_TOMBSTONES, key_range))
    job_ids = list(islice(chain(live_ids, deleted_ids), _MAX_ENUMERATED_JOB_COUNT + 1))
    return list(dict.fromkeys(job_ids)) if len(job_ids) <= _MAX_ENUMERATED_JOB_COUNT else None


def query_job_summaries(
    context: RequestContext, key_range: KeyRange, search_terms: Sequence[str]
) -> Iterator[tuple[str, JobSummary]]:
    """Yield the summaries whose search text contains all `search_terms`.

    The caller may view most of them, but not necessarily all.
    """
    search_filter = [*build_visibility_filter(context.user), *([term] for term in search_terms)]
    return context.repository.query_merged(keys.JOB_SEARCH_INDEX, key_range._replace(search_filter=search_filter))


def find_job_page(
    context: RequestContext,
    query: PageQuery,
    match_batch: Callable[[Sequence[JobSummary]], Iterable[bool]],
    search_terms: Sequence[str] = (),
    candidates: Sequence[JobSummary] | None = None,
) -> Page[JobView]:
    def read_range(key_range: KeyRange) -> Iterable[tuple[str, JobSummary]]:
        if candidates is not None:
            summaries_by_key = {keys.build_name_sort_key(summary.name): summary for summary in candidates}
            return [
                (sort_key, summaries_by_key[sort_key])
                for sort_key in sorted(summaries_by_key)
                if sort_key >= key_range.low
            ]
        return query_job_summaries(context, key_range._replace(page_size=key_range.page_size // 4 + 4), search_terms)

    def build_views(summaries: list[JobSummary]) -> list[JobView]:
        jobs = context.repository.get_many(keys.build_job_key, (summary.id for summary in summaries)).values()
        return load_job_views(
            context.runtime, [job for job in jobs if context.user.has_permission(Permission.VIEW, job.folder)]
        )

    return find_page(context, query, read_range, match_batch).render_batch(build_views)


def _build_search_terms(query: JobQuery, words: Sequence[str]) -> list[str]:
    attributes = {
        "kind": query.kind,
        "paused": query.state and query.state == JobState.PAUSED,
        "finite": query.state == JobState.DONE or None,
    }
    return [
        *map(escape_search_text, words[:_MAX_SEARCH_TERM_COUNT]),
        *(build_search_term("label", label) for label in query.label[:_MAX_SEARCH_TERM_COUNT]),
        *(build_search_term(name, value) for name, value in attributes.items() if value is not None),
        *([build_author_term(query.author)] if query.author else []),
        *([build_folder_term(query.folder)] if query.folder else []),
    ]


def _list_failing_summaries(context: RequestContext) -> list[JobSummary] | None:
    entries = list(islice(context.repository.query_index([index_partitions.FAILING]), _MAX_FAILING_LOOKUP_COUNT + 1))
    if len(entries) > _MAX_FAILING_LOOKUP_COUNT:
        return None
    jobs = context.repository.get_many(keys.build_job_key, (keys.parse_job_id(entry.key) for entry in entries))
    return [JobSummary.from_job(job) for job in jobs.values() if not job.is_deleted]


def _has_label(summary: JobSummary, label: str) -> bool:
    return label in summary.labels or any(label == f"{key}={value}" for key, value in summary.labels.items())


def _filter_by_health(context: RequestContext, query: JobQuery, summaries: list[JobSummary]) -> list[JobSummary]:
    if query.failing is None:
        return summaries
    health_records = context.repository.get_many(keys.build_health_key, (summary.id for summary in summaries))
    return [
        summary
        for summary in summaries
        if query.failing == (summary.id in health_records and health_records[summary.id].is_failing)
    ]


def _filter_by_state(context: RequestContext, query: JobQuery, summaries: list[JobSummary]) -> list[JobSummary]:
    if query.state in {None, JobState.PAUSED}:
        return summaries
    now, installation = context.runtime.clock.now(), context.repository.get_installation()
    cursors = context.repository.get_many(
        keys.build_cursor_key, (summary.id for summary in summaries if summary.is_finite)
    )
    exhausted_jobs = context.repository.get_many(
        keys.build_job_key, (job_id for job_id, cursor in cursors.items() if cursor.next_slot is None)
    )
    done_ids = {
        job.id for job in exhausted_jobs.values() if job.get_state(cursors[job.id], installation, now) is JobState.DONE
    }
    return [summary for summary in summaries if (summary.id in done_ids) == (query.state == JobState.DONE)]
