"""Datasources, their versions, and the records of files that are scheduled for deletion."""

from datetime import datetime, timedelta
from typing import Self

from pydantic import Field

from chalicelib.domain.common.model import Model, Record
from chalicelib.domain.data.task_specs import TableMetadata

REPLACED_VERSION_RETENTION = timedelta(hours=1)
"""How long a replaced version is retained, so that flows and downloads that are reading it can finish."""


class DatasourceVersion(Model):
    key: str
    table: TableMetadata
    run_id: str
    read_time: datetime
    """When the work that produced this version started, which indicates the age of the data."""
    publish_time: datetime
    scheduled_time: datetime | None = None
    """The slot of the data. It is None in versions of format 1; `get_version_slot` derives it for those."""

    @property
    def csv_key(self) -> str:
        return self.key.removesuffix(".parquet") + ".csv"


class Datasource(Record):
    """A published table. Its name is reserved when its job is saved, so the record exists before it has data."""

    id: str
    name: str
    folder: str
    job_id: str | None = None
    """The publishing job, or None once no job publishes the datasource. The data remains until a user deletes it."""
    claim_revision: int = 0
    """The revision at which `job_id` reserved the name."""
    current: DatasourceVersion | None = None

    def assign_publisher(self, job_id: str, revision: int) -> Self:
        return self.copy_with(job_id=job_id, claim_revision=revision)

    def can_publish_from(self, job_id: str, revision: int) -> bool:
        """Return True if a run of `job_id` at `revision` may publish to this datasource.

        A run from before `claim_revision` targeted another datasource of this name, possibly in a more restricted
        folder.
        """
        return self.job_id == job_id and revision >= self.claim_revision


class CleanupRecord(Record):
    """Schedules files for deletion. It is written before the files are, so that a crash cannot orphan them."""

    id: str
    due_time: datetime = Field(alias="due")
    blob_keys: list[str] = Field(default_factory=list, alias="blobs")
    task_id: str | None = None
    run_id: str | None = None
    """No file is deleted while this run is open."""
