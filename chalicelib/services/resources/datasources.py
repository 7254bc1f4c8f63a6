"""Reads datasources, and deletes those that no job publishes."""

from datetime import datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import Field

from chalicelib.access import dependency_graph
from chalicelib.domain.common import ids
from chalicelib.domain.common.errors import ConflictError, NotFoundError
from chalicelib.domain.common.model import Model
from chalicelib.domain.common.names import Folder, get_folder_ancestry, normalize_unicode
from chalicelib.domain.data.datasources import REPLACED_VERSION_RETENTION, CleanupRecord, Datasource, DatasourceVersion
from chalicelib.domain.data.task_specs import Column
from chalicelib.domain.jobs.audit import create_audit_item
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.security.permissions import Permission
from chalicelib.domain.targets.fields import get_read_permissions
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.ports.table_reader import TableTooLargeError
from chalicelib.services.common.pagination import (
    Page,
    PageQuery,
    build_page_token,
    find_collection_page,
    parse_page_cursor,
)
from chalicelib.services.common.request_context import RequestContext, run_transaction
from chalicelib.store import keys


class DatasourceQuery(PageQuery):
    folder: Folder = Field(default="", description="This folder and all below it.")


class DatasourceDownloadQuery(Model):
    format: Literal["parquet", "csv"] = "parquet"


class DatasourceView(Model):
    name: str
    folder: str
    job: str | None = Field(description="The job that publishes it, if there is one that you may view.")
    columns: list[Column]
    rows: int | None = Field(description="Null until it is first published.")
    size: int | None
    refresh_time: datetime | None
    scheduled_time: datetime | None = Field(description="The slot of the data, if it was recorded.")
    run_id: str | None


class FileDownload(NamedTuple):
    """A service result that is sent as the content of the file, or as a redirect to it."""

    name: str
    content_type: str
    location: str | Path


def get_datasource(context: RequestContext, name: str) -> DatasourceView:
    return _build_views(context, [_find_datasource(context, name)])[0]


def list_datasources(context: RequestContext, query: DatasourceQuery) -> Page[DatasourceView]:
    def matches_query(datasource: Datasource) -> bool:
        return query.folder in get_folder_ancestry(datasource.folder) and context.user.has_permission(
            Permission.VIEW, datasource.folder
        )

    return find_collection_page(context, query, keys.DATASOURCES, matches_query).render_batch(
        lambda datasources: _build_views(context, datasources)
    )


def list_rows(context: RequestContext, name: str, query: PageQuery) -> Page[dict[str, Any]]:
    """Return a page of a datasource's rows.

    Later pages read the same version as the first, so a refresh between pages neither repeats nor skips a row.
    """
    version = _get_current_version(_find_datasource(context, name))
    blob_key, offset, row_count = version.key, 0, version.table.row_count
    if page_cursor := parse_page_cursor(context, query):
        blob_key, *numbers = page_cursor.split()
        offset, row_count = map(int, numbers)
        if blob_key != version.key and not context.runtime.blobs.exists(blob_key):
            raise ConflictError(
                "The datasource was refreshed, and the version of the earlier pages is gone; start again."
            )
    try:
        rows = context.runtime.table_reader.read_rows(blob_key, offset, query.page_size) if row_count else []
    except TableTooLargeError as error:
        raise ConflictError(str(error)) from None
    offset += len(rows)
    token = build_page_token(context, f"{blob_key} {offset} {row_count}") if offset < row_count else None
    return Page.model_construct(items=rows, next_page_token=token)


def download_datasource(context: RequestContext, name: str, query: DatasourceDownloadQuery) -> FileDownload:
    runtime, datasource = context.runtime, _find_datasource(context, name)
    version, filename = _get_current_version(datasource), f"{datasource.name}.{query.format}"
    if query.format == "parquet":
        return FileDownload(
            filename, "application/vnd.apache.parquet", runtime.blobs.get_download_location(version.key, filename)
        )
    try:
        if not runtime.blobs.exists(version.csv_key):
            runtime.table_reader.write_csv(version.key, version.csv_key)
    except TableTooLargeError as error:
        raise ConflictError(str(error)) from None
    return FileDownload(
        filename, "text/csv; charset=utf-8", runtime.blobs.get_download_location(version.csv_key, filename)
    )


def delete_datasource(context: RequestContext, name: str) -> None:
    def build_unit() -> tuple[UnitOfWork, None]:
        datasource, now = _find_datasource(context, name), context.runtime.clock.now()
        context.require_permission(Permission.EDIT, datasource.folder)
        if datasource.job_id:
            raise ConflictError("A job still publishes this datasource; delete that job, or its output, first.")
        check_no_readers(context, datasource)
        audit_item = create_audit_item(
            context.user.actor, "datasource.delete", now, subject=datasource.name, folder=datasource.folder
        )
        unit = UnitOfWork().delete(datasource).save(audit_item)
        if version := datasource.current:
            unit.save(
                CleanupRecord(
                    id=ids.generate_id(),
                    due_time=now + REPLACED_VERSION_RETENTION,
                    blob_keys=[version.key, version.csv_key],
                )
            )
        return unit, None

    run_transaction(context.runtime, build_unit)


def check_no_readers(context: RequestContext, datasource: Datasource, *, edited_job: Job | None = None) -> None:
    """Raise a conflict if a job reads `datasource`.

    `edited_job` is about to be saved, and is checked instead of its stored version.
    """
    jobs = {job.id: job for job in dependency_graph.find_possible_dependents(context.repository, datasource.id)}
    for job in (jobs | ({edited_job.id: edited_job} if edited_job else {})).values():
        if not job.is_deleted and get_read_permissions([datasource.name]) <= job.definition.get_required_permissions():
            reader = (
                f"The job {job.name!r}" if context.user.has_permission(Permission.VIEW, job.folder) else "Another job"
            )
            raise ConflictError(f"{reader} reads the datasource {datasource.name!r}; take it out of that job first.")


def _find_datasource(context: RequestContext, name: str) -> Datasource:
    datasource = context.repository.get(keys.DATASOURCES.build_name_key(normalize_unicode(name)))
    if datasource is None or not context.user.has_permission(Permission.VIEW, datasource.folder):
        raise NotFoundError(
            f"There is no datasource {name[:128]!r}; GET /v1/datasources lists those that you may view."
        )
    return datasource


def _get_current_version(datasource: Datasource) -> DatasourceVersion:
    if datasource.current is None:
        raise ConflictError(f"The datasource {datasource.name!r} has no data yet; run the job that publishes it.")
    return datasource.current


def _build_views(context: RequestContext, datasources: list[Datasource]) -> list[DatasourceView]:
    jobs = context.repository.get_many(
        keys.build_job_key, (datasource.job_id for datasource in datasources if datasource.job_id)
    ).values()
    job_names: dict[str | None, str] = {
        job.id: job.name for job in jobs if context.user.has_permission(Permission.VIEW, job.folder)
    }
    return [
        DatasourceView(
            name=datasource.name,
            folder=datasource.folder,
            job=job_names.get(datasource.job_id),
            columns=version.table.columns if version else [],
            rows=version.table.row_count if version else None,
            size=version.table.size_bytes if version else None,
            refresh_time=version.publish_time if version else None,
            scheduled_time=version.scheduled_time if version else None,
            run_id=version.run_id if version and datasource.job_id in job_names else None,
        )
        for datasource in datasources
        for version in [datasource.current]
    ]
