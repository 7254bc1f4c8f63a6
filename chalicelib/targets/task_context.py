"""The input and output types of the functions that build the steps of a multi-step attempt."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from chalicelib.domain.data.task_specs import DataTaskSpec
from chalicelib.domain.jobs.job import Job
from chalicelib.domain.jobs.placeholders import PlaceholderValues
from chalicelib.domain.resources.connections import ConnectionKind
from chalicelib.domain.resources.resource_set import ResourceSet
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.runs.run import Run
from chalicelib.domain.targets.group import Cell
from chalicelib.ports.tasks import Script
from chalicelib.targets.call_context import ResolvedConnection


class TaskSetupError(Exception):
    def __init__(self, code: ReasonCode, message: str) -> None:
        self.reason = code.create_reason(message)


@dataclass(frozen=True)
class TaskContext:
    run: Run
    job: Job
    task_id: str
    resources: ResourceSet
    resolve_connection: Callable[[str], ResolvedConnection | None]
    placeholder_values: PlaceholderValues
    intermediate_keys: Mapping[str, str]
    """The blob key of each table that earlier steps produced, by table name."""
    mail_connection: str | None
    mail_from: str | None
    resolve_addresses: Callable[[Collection[str]], Mapping[str, str]]
    """Maps each address to its current recipient address, and omits those of deactivated and deleted users."""

    def get_connection(self, name: str, kind: ConnectionKind) -> ResolvedConnection:
        resolved = self.resolve_connection(name)
        if resolved is None or resolved.connection.spec.kind != kind:
            raise TaskSetupError(ReasonCode.CONNECTION_UNUSABLE, f"The {kind} connection {name!r} no longer exists.")
        return resolved

    def get_table_key(self, name: str) -> str:
        """Return the blob key of the current version of the datasource `name`. Later refreshes do not modify that blob.

        If an earlier step produced the datasource but did not publish it, return the key of that output.
        """
        if self.run.progress and (key := (self.run.progress.unpublished_outputs or {}).get(name)):
            return key
        datasource = self.resources.datasources.get(name)
        if datasource is None or datasource.current is None:
            raise TaskSetupError(
                ReasonCode.NO_DATA, f"The datasource {name!r} has no data yet; run the job that publishes it."
            )
        return datasource.current.key

    def build_output_key(self, index: int = 0) -> str:
        return f"data/{self.task_id}-{index}.parquet"


class TaskSpec(NamedTuple):
    """The specification of one task."""

    engine: str
    """The name of an environment, or `worker`."""
    workload: Script | DataTaskSpec
    variables: Mapping[str, str] = {}
    published_names: Mapping[str, str] = {}
    """The name of the datasource to publish each output as, by blob key."""
    intermediate_keys: Mapping[str, str] = {}
    """The blob key of each table that later steps read, by table name."""


Step = list[Cell] | Callable[[TaskContext], TaskSpec]
