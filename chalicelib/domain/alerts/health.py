"""Tracks whether a job is failing, and whether an alert has been sent for it."""

from datetime import datetime
from enum import StrEnum
from typing import Self

from pydantic import Field

from chalicelib.domain.common.model import Record
from chalicelib.domain.jobs.definition import Alert
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.states import RunState


class EventType(StrEnum):
    FAILED = "job.failed"
    MISSED = "job.missed"
    LATE = "job.late"
    RECOVERED = "job.recovered"
    SWITCHED_OFF = "job.switched-off"
    TEST = "test"
    DIGEST = "digest"


class JobHealth(Record):
    """A job's failure and alert state.

    It is written only when it changes, so repeated successes or failures cost no write.
    """

    job_id: str
    failure_count: int = Field(default=0, alias="failures")
    """The number of consecutive scheduled runs that failed or were missed, counted until the alert is sent."""
    alert_sent: bool = Field(default=False, alias="told")
    alerted_addresses: list[str] = Field(default_factory=list)
    """The job's own recipients of the alerts since the last recovery. The next recovery is mailed to them too."""
    has_alerted_administrators: bool = False
    """The administrators were mailed since the last recovery, so the next recovery is mailed to them too."""
    webhook_delivery_ids: dict[str, str] = Field(default_factory=dict)
    """The id of the job's latest delivery to each webhook, by the webhook's name."""
    last_success_time: datetime | None = Field(default=None, alias="lastSuccess")
    """The slot of the latest success. It is maintained only for jobs that receive `lastSuccess`."""

    @property
    def is_failing(self) -> bool:
        return self.failure_count > 0

    def is_changed_by(self, run: Run) -> bool:
        if run.is_inline or run.development:
            return False
        if run.state is RunState.SUCCEEDED:
            return self.is_failing or bool(run.tracks_last_success)
        return run.is_scheduled and run.state in {RunState.FAILED, RunState.MISSED} and not self.alert_sent

    def record_run(self, run: Run, alert: Alert) -> tuple[Self, EventType | None]:
        if run.state is RunState.SUCCEEDED:
            success_time = (
                max(filter(None, [self.last_success_time, run.scheduled_time]))
                if run.is_watermark
                else self.last_success_time
            )
            return self.copy_with(
                failure_count=0, alert_sent=False, last_success_time=success_time
            ), EventType.RECOVERED if self.alert_sent else None
        failure_count = self.failure_count + (run.missed.count if run.missed else 1)
        if failure_count < alert.after_failures:
            return self.copy_with(failure_count=failure_count), None
        return self.copy_with(
            failure_count=failure_count, alert_sent=True
        ), EventType.MISSED if run.missed else EventType.FAILED


class DeadlineCheck(Record):
    """The next slot by which a job with `alert.lateAfter` must have succeeded."""

    job_id: str
    slot: datetime | None = None
    due_time: datetime | None = Field(default=None, alias="due")
