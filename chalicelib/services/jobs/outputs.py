"""Reserves the names of the datasources that a job publishes, in the transaction that saves the job."""

from collections.abc import Iterable

from chalicelib.domain.common import ids
from chalicelib.domain.common.errors import ConflictError, FieldViolation, ValidationError
from chalicelib.domain.common.names import get_folder_ancestry
from chalicelib.domain.data.datasources import Datasource
from chalicelib.domain.jobs.job import Job, KnownFolder
from chalicelib.domain.security.permissions import Permission
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.resources.datasources import check_no_readers
from chalicelib.store import keys

_MAX_NEW_FOLDER_COUNT = 25
"""New folders share a transaction with the job, its own folders, and up to 20 outputs that replace 20 others."""


def reserve_outputs(context: RequestContext, previous_job: Job | None, job: Job) -> UnitOfWork:
    old_outputs = previous_job.definition.get_requirements().output_folders if previous_job else {}
    new_outputs = {} if job.is_deleted else job.definition.get_requirements().output_folders
    if old_outputs == new_outputs:
        return UnitOfWork()
    stored = context.repository.get_many(keys.DATASOURCES.build_name_key, [*old_outputs, *new_outputs])
    removed = [stored[name] for name in old_outputs if name not in new_outputs and name in stored]
    for datasource in removed:
        check_no_readers(context, datasource, edited_job=job)

    changed_outputs = {name: folder for name, folder in new_outputs.items() if old_outputs.get(name) != folder}
    unit = UnitOfWork()
    for name, folder in changed_outputs.items():
        context.require_permission(Permission.EDIT, folder)
        if existing := stored.get(name):
            if existing.job_id not in {None, job.id} or not context.user.has_permission(
                Permission.EDIT, existing.folder
            ):
                raise ConflictError(f"The name {name!r} is taken by another datasource; choose a different one.")
            unit.save(
                (existing if existing.job_id else existing.assign_publisher(job.id, job.revision)).copy_with(
                    folder=folder
                )
            )
        elif job.definition.target.publishes_under_job_name and removed:
            # The job was renamed, so its datasource is renamed too.
            renamed = removed.pop()
            unit.delete(renamed).save(renamed.copy_with(name=name, folder=folder, version=None))
        else:
            unit.save(Datasource(id=ids.generate_id(), name=name, folder=folder).assign_publisher(job.id, job.revision))
    for datasource in removed:
        unit = unit.save(datasource.copy_with(job_id=None)) if datasource.current else unit.delete(datasource)
    return unit.save(*_build_new_folders(context, job, changed_outputs.values()))


def _build_new_folders(context: RequestContext, job: Job, folders: Iterable[str]) -> list[KnownFolder]:
    """Return a record for each of `folders` and their ancestors that does not exist.

    The folder of `job` and its ancestors are created with the job.
    """
    paths = {*get_folder_ancestry(folder) for folder in folders} - set(get_folder_ancestry(job.folder))
    paths -= context.repository.get_many(keys.FOLDERS.build_name_key, paths).keys()
    if len(paths) > _MAX_NEW_FOLDER_COUNT:
        message = f"would create more than {_MAX_NEW_FOLDER_COUNT} folders at once; add its outputs over several edits"
        raise ValidationError(FieldViolation(job.definition.target_field, message))
    return [KnownFolder(path=path) for path in sorted(paths)]
