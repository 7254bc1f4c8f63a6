"""Lock, permit and waiter records. Each refers to a run and is free once that run has ended, so none can leak."""

from datetime import datetime

from pydantic import Field

from chalicelib.domain.common.model import Record


class Lock(Record):
    """The lock of a job with `onlyOneInstance`."""

    job_id: str
    run_ids: list[str] = Field(default_factory=list)
    """The lock's holders. There are several only if they were running when `onlyOneInstance` was enabled."""
    queued_run_id: str | None = Field(default=None, alias="queued")
    """The run of the single slot that is queued for the lock."""


class ConnectionPermit(Record):
    """A permit of a connection that has a limit, held for one attempt, or of a task pool, held for one step."""

    connection_id: str
    """The connection's id, or the `TaskPool`."""
    number: int
    run_id: str = ""
    attempt: int = 0
    step: int | None = None


class Waiter(Record):
    """A run to notify when a job's lock or a permit is released.

    The record is an optimization: the tick resends the run too.
    """

    scope: str
    run_id: str
    wait_start_time: datetime = Field(alias="since")
    expire_time: datetime
