"""The progress of a multi-step attempt. No worker waits for a step, so these models hold the attempt's entire state."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Self

from pydantic import Field

from chalicelib.domain.common.model import Model
from chalicelib.domain.data.task_specs import RecipientResults
from chalicelib.domain.jobs.definition import Definition
from chalicelib.domain.runs.reasons import Reason
from chalicelib.domain.runs.states import RunState

_UNFINISHED_STATES = {RunState.FAILED, RunState.CANCELLED}


class DefinitionSnapshot(Model):
    """The definition with which an attempt started, so that an edit cannot change its steps while it runs."""

    definition: Definition
    member_ids: dict[str, str] = Field(default_factory=dict, alias="members")

    def drop_started_steps(self, step: int) -> Self:
        """Return the snapshot without a group's steps up to `step`.

        The largest group would not fit in one item with its runs.
        """
        if (group := self.definition.flow_group_target) is None:
            return self
        remaining_group = group.copy_with(
            steps=[[] if index <= step else cells for index, cells in enumerate(group.steps)]
        )
        names = {cell.job for cells in remaining_group.steps for cell in cells}
        member_ids = {name: job_id for name, job_id in self.member_ids.items() if name in names}
        return self.copy_with(definition=self.definition.replace_target(remaining_group), member_ids=member_ids)


class CellRun(Model):
    label: str
    """The job's name, or the kind of an inline target."""
    digest: str
    run_id: str
    state: RunState


class TaskRun(Model):
    id: str
    request_time: datetime = Field(alias="since")
    last_launch_time: datetime = Field(alias="tried")
    """When the task's launch was last requested."""
    handle: str | None = None
    launch_error: str | None = Field(default=None, alias="refusal")
    """Why the backend has not yet accepted the task."""
    datasource_names: dict[str, str] = Field(default_factory=dict, alias="publishes")
    """The name of the datasource to publish from each output, by blob key."""
    intermediate_keys: dict[str, str] = Field(default_factory=dict, alias="keeps")
    """The blob key of each table that later steps read, by table name."""
    mail_recipients: list[str] = Field(default_factory=list, alias="mails")
    secret_ids: list[str] = Field(default_factory=list)
    """The secrets that are masked in the task's log, even if the job is edited or deleted in the meantime."""
    credential_values: list[str] = Field(default_factory=list)
    """The job's own credentials at the launch, which an edit may replace before the log is masked."""


class StepProgress(Model):
    step: int = 0
    task: TaskRun | None = None
    cells: dict[int, list[CellRun]] = Field(default_factory=dict)
    """The cells of each started step, by step index."""
    intermediate_keys: dict[str, str] = Field(default_factory=dict, alias="kept")
    failure: Reason | None = None
    is_retryable: bool = Field(default=False, alias="retryable")
    succeeded_cells: dict[int, list[tuple[str, str]]] = Field(default_factory=dict, alias="earlier")
    """The digest and run id of each cell that succeeded in the previous attempt, for the steps that have not started.
    """
    resumable_cells: dict[int, list[tuple[str, str]]] | None = None
    """Like `succeeded_cells`, for the cells that run again.

    Each new run continues from the progress of the listed run.
    """
    unpublished_outputs: dict[str, str] | None = None
    """By datasource name, the key of each output that newer data kept from being published. Later steps read it."""
    notice: Reason | None = None
    """The reason that the run shows if it succeeds."""
    has_committed: bool | None = Field(default=None, alias="committed")
    """Whether a SQL script that failed, in this attempt or one of its cells, may have left changes in its database."""
    recipients: RecipientResults | None = None
    wait_start_time: datetime | None = None
    """When the attempt began its current wait for capacity. `responseTimeOut` is suspended during that wait."""
    wait_duration: timedelta | None = None
    """The total of the attempt's completed waits for capacity, by which its deadline is extended."""

    @property
    def is_initial(self) -> bool:
        return not (self.step or self.task or self.cells)

    @property
    def has_deferred_recipients(self) -> bool:
        """Whether a mail awaits a retry after a 4xx reply, which `maxAttempts` does not limit."""
        return bool(self.recipients and self.recipients.deferred)

    def advance_step(self, failure: Reason | None = None, *, is_retryable: bool = True) -> Self:
        advanced = self.copy_with(step=self.step + 1, task=None)
        return (
            advanced if self.failure or not failure else advanced.copy_with(failure=failure, is_retryable=is_retryable)
        )

    def reset_for_retry(self) -> StepProgress:
        succeeded = {
            step: [(cell.digest, cell.run_id) for cell in cells if cell.state is RunState.SUCCEEDED]
            for step, cells in self.cells.items()
        }
        unfinished = {
            step: unfinished_cells
            for step, cells in self.cells.items()
            if (unfinished_cells := [(cell.digest, cell.run_id) for cell in cells if cell.state in _UNFINISHED_STATES])
        }
        return StepProgress(
            succeeded_cells=self.succeeded_cells | succeeded,
            resumable_cells=(self.resumable_cells or {}) | unfinished or None,
            unpublished_outputs=self.unpublished_outputs,
            notice=self.notice,
            recipients=self.recipients,
        )

    def add_unpublished_outputs(self, outputs: Mapping[str, str] | None) -> Self:
        return self.copy_with(unpublished_outputs={**(self.unpublished_outputs or {}), **(outputs or {})} or None)
