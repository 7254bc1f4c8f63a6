"""Exports the resources that a user may view as a manifest."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pydantic import Field

from chalicelib.access import dependency_graph
from chalicelib.domain.common.errors import NotFoundError
from chalicelib.domain.common.json_documents import Document
from chalicelib.domain.common.model import Model
from chalicelib.domain.common.names import Folder, get_folder_ancestry
from chalicelib.domain.jobs.definition import Definition
from chalicelib.domain.jobs.job import Job, JobState
from chalicelib.domain.jobs.search_index import JobSummary
from chalicelib.domain.manifests.serialization import dump_yaml
from chalicelib.domain.security.permissions import Permission
from chalicelib.domain.security.redaction import MASK
from chalicelib.ports.store import KeyRange
from chalicelib.services.common.pagination import Page, PageQuery, find_page
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.identity.grants import GrantQuery, list_grants
from chalicelib.services.identity.users import get_user
from chalicelib.services.resources.connections import list_connections
from chalicelib.services.resources.environments import EnvironmentView, list_environments
from chalicelib.services.schedules.calendars import list_calendars
from chalicelib.services.system.settings import get_settings
from chalicelib.store import keys

_COMPUTED_DEFAULT_FIELDS = ("run_missed_job", "only_one_instance", "response_time_out")
_READ_ONLY_FIELDS = {"id", "revision", "create_time", "update_time", "has_secret", "secret_names"}
_JOB_SETTINGS = {"time_zone", "mail_connection", "allowed_networks", "allowed_mail_domains"}
"""The settings that decide when jobs run and whom they can reach. The others belong to one installation."""


class ManifestExportQuery(PageQuery):
    folder: Folder = Field(default="", description="Only the jobs in this folder and below it, and nothing else.")


class ManifestExport(Model):
    text: str = Field(description="YAML. The pages' texts, joined, are the file.")
    content: Document = Field(description="The same as JSON. Each later page adds to `jobs`.")
    next_page_token: str | None


def export_manifest(context: RequestContext, query: ManifestExportQuery) -> ManifestExport:
    def read_range(key_range: KeyRange) -> Iterator[tuple[str, JobSummary]]:
        return context.repository.query_merged(
            keys.JOB_SEARCH_INDEX, key_range._replace(page_size=key_range.page_size // 4 + 4)
        )

    def match_batch(summaries: Sequence[JobSummary]) -> list[bool]:
        return [
            query.folder in get_folder_ancestry(summary.folder)
            and context.user.has_permission(Permission.VIEW, summary.folder)
            for summary in summaries
        ]

    page = find_page(context, query, read_range, match_batch).render_batch(
        lambda summaries: _export_jobs(context, summaries)
    )
    sections = {} if query.page_token or query.folder else _export_resources(context)
    text = (dump_yaml(sections) if sections else "") + ("" if query.page_token else "jobs:\n")
    return ManifestExport(
        text=text + (dump_yaml(page.items) if page.items else ""),
        content=sections | {"jobs": page.items},
        next_page_token=page.next_page_token,
    )


def _export_jobs(context: RequestContext, summaries: list[JobSummary]) -> list[Document]:
    jobs = context.repository.get_many(keys.build_job_key, (summary.id for summary in summaries))
    cursors = context.repository.get_many(keys.build_cursor_key, jobs)
    installation, now = context.repository.get_installation(), context.runtime.clock.now()
    # A `DONE` job is exported as paused too, or another installation would run it again.
    return [
        _export_job(context, job) | ({} if state is JobState.ENABLED else {"paused": True})
        for job in jobs.values()
        if (state := job.get_state(cursors[job.id], installation, now)) is not JobState.DELETED
        and context.user.has_permission(Permission.VIEW, job.folder)
    ]


def _export_job(context: RequestContext, job: Job) -> Document:
    definition: Definition = job.definition.mask_credentials()
    defaults = definition.copy_with(**dict.fromkeys(_COMPUTED_DEFAULT_FIELDS)).validate_and_fill_defaults(
        context.runtime.limits.max_attempt_duration
    )
    omitted_fields = {name for name in _COMPUTED_DEFAULT_FIELDS if getattr(defaults, name) == getattr(definition, name)}
    if external_id := definition.external_id:
        # An `externalId` is unique only for its creator, and whoever applies the file creates every job in it.
        idempotency_record = context.repository.get(keys.build_idempotency_key(context.user.id, external_id))
        omitted_fields |= set() if idempotency_record and idempotency_record.result == job.id else {"external_id"}
    body = definition.model_dump(mode="json", exclude_defaults=True, exclude=omitted_fields)
    target = body.pop(definition.target_field)
    return body | {definition.target_field: target}


def _export_resources(context: RequestContext) -> Document:
    query = PageQuery(page_size=1000)
    # The list is ordered by random ids, and two installations with the same grants should export the same text.
    grants = sorted(
        _iterate_all_pages(list_grants, context, GrantQuery(page_size=1000)),
        key=lambda grant: (grant.user, grant.to_permission()),
    )
    sections = {
        "connections": [
            _export_view(connection) | ({"secret": MASK} if connection.has_secret else {})
            for connection in _iterate_all_pages(list_connections, context, query)
        ],
        "environments": [
            _export_environment(context, environment)
            for environment in _iterate_all_pages(list_environments, context, query)
        ],
        "calendars": [_export_view(calendar) for calendar in _iterate_all_pages(list_calendars, context, query)],
        "settings": _export_settings(context),
        "users": [_export_user(context, name) for name in dict.fromkeys(grant.user for grant in grants)],
        "grants": [_export_view(grant) for grant in grants],
        "datasources": _export_unpublished_datasources(context),
    }
    return {name: entries for name, entries in sections.items() if entries}


def _export_environment(context: RequestContext, environment: EnvironmentView) -> Document:
    if context.runtime.capabilities.runs_local_tasks and environment.os_user:
        # An environment that was restored from a stack keeps these fields, which one machine ignores and refuses.
        environment = environment.copy_with(image=None, role_arn=None)
    secrets = dict.fromkeys(environment.secret_names, MASK)
    return _export_view(environment) | ({"secrets": secrets} if secrets else {})


def _export_settings(context: RequestContext) -> Document:
    settings = get_settings(context).model_dump(mode="json", exclude_defaults=True, include=_JOB_SETTINGS)
    return {name: value for name, value in settings.items() if value != MASK}


def _export_user(context: RequestContext, name: str) -> Document:
    """Return the user's profile if the caller may view it, and otherwise only `name`."""
    try:
        return _export_view(get_user(context, name))
    except NotFoundError:
        return {"name": name}


def _export_unpublished_datasources(context: RequestContext) -> list[Document]:
    """Return the datasources that no job publishes but some job may still read."""
    return [
        {"name": datasource.name} | ({"folder": datasource.folder} if datasource.folder else {})
        for datasource in context.repository.query_collection(keys.DATASOURCES)
        if datasource.job_id is None
        and context.user.has_permission(Permission.VIEW, datasource.folder)
        and any(dependency_graph.find_possible_dependents(context.repository, datasource.id))
    ]


def _export_view(view: Model) -> Document:
    return view.model_dump(mode="json", exclude_defaults=True, exclude=_READ_ONLY_FIELDS)


def _iterate_all_pages(
    list_page: Callable[[RequestContext, Any], Page[Any]], context: RequestContext, query: PageQuery
) -> Iterator[Any]:
    page = list_page(context, query)
    yield from page.items
    if page.next_page_token:
        yield from _iterate_all_pages(list_page, context, query.copy_with(page_token=page.next_page_token))
