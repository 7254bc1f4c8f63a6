"""Backfills, which run past slots in chronological order with limited concurrency."""

from datetime import UTC, datetime
from enum import StrEnum

from pydantic import Field

from chalicelib.domain.common.model import Record
from chalicelib.domain.runs.reasons import Reason
from chalicelib.domain.runs.states import RunState
from chalicelib.domain.security.users import Actor

BACKFILL_ID_PREFIX = "backfill-"
"""Distinguishes a backfill's id from a run's id in the queue."""


class BackfillState(StrEnum):
    RUNNING = "RUNNING"
    DONE = "DONE"
    CANCELLED = "CANCELLED"


class Backfill(Record):
    id: str
    job_id: str
    job_revision: int
    approved_revisions: dict[str, int] | None = Field(default=None, alias="approved")
    run_as: Actor
    slots: list[int]
    """The slots to run, in seconds since the epoch."""
    concurrency: int
    state: BackfillState = BackfillState.RUNNING
    reason: Reason | None = None
    """Why the backfill is stopping before its last slot."""
    started_count: int = Field(default=0, alias="begun")
    open_run_ids: list[str] = Field(default_factory=list, alias="open")
    ended: dict[RunState, int] = Field(default_factory=dict)
    create_time: datetime
    next_check_time: datetime | None = Field(default=None, alias="wake")
    expire_time: datetime | None = None

    @property
    def slot_times(self) -> list[datetime]:
        return [datetime.fromtimestamp(slot, UTC) for slot in self.slots]
