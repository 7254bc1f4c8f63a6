"""The unit of work: one transaction, and the messages to send after it commits."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from chalicelib.domain.common.model import Record
from chalicelib.domain.runs.run import Run
from chalicelib.engine.concurrency.wait_queue import wake_waiters
from chalicelib.engine.runtime import Runtime
from chalicelib.ports.clock import Clock
from chalicelib.ports.errors import UnavailableError
from chalicelib.ports.queue import Queue, QueueMessage, QueueUnavailableError
from chalicelib.ports.store import Write, WriteOutcome
from chalicelib.store.record_mapping import build_delete, build_put

log = logging.getLogger(__name__)


@dataclass(slots=True)
class UnitOfWork:
    writes: list[Write] = field(default_factory=list)
    messages: list[QueueMessage] = field(default_factory=list)
    released_scopes: list[str] = field(default_factory=list)
    """The ids of the jobs, connections and task pools whose waiters are woken after the commit."""
    ended_runs: list[Run] = field(default_factory=list)

    def save(self, *records: Record) -> Self:
        self.writes += map(build_put, records)
        return self

    def delete(self, *records: Record) -> Self:
        self.writes += map(build_delete, records)
        return self

    def merge(self, unit: UnitOfWork) -> Self:
        self.writes += unit.writes
        self.messages += unit.messages
        self.released_scopes += unit.released_scopes
        self.ended_runs += unit.ended_runs
        return self


def commit_units(runtime: Runtime, units: Sequence[UnitOfWork]) -> list[WriteOutcome]:
    outcomes = runtime.repository.write([unit.writes for unit in units])
    committed_units = [unit for unit, outcome in zip(units, outcomes, strict=True) if outcome is WriteOutcome.COMMITTED]
    if ended_runs := [*unit.ended_runs for unit in committed_units]:
        runtime.metrics.record_ended_runs(ended_runs)
    messages = [*unit.messages for unit in committed_units]
    # Waiters are read after the write. A waiter checks again after it is enqueued, so one side always sees the other.
    if release_counts := Counter(*unit.released_scopes for unit in committed_units):
        with suppress(UnavailableError):
            messages += wake_waiters(runtime, release_counts)
    send_messages(runtime.queue, runtime.clock, messages)
    return outcomes


def send_messages(queue: Queue, clock: Clock, messages: Sequence[QueueMessage]) -> bool:
    """Send `messages`, and return whether all were sent.

    The records that they refer to are stored and indexed, so a failure only delays them until a tick.
    """
    try:
        if messages:
            queue.send(messages, clock.now())
    except QueueUnavailableError as error:
        log.warning("Cannot send %d queue messages; the tick will resend them: %s", len(messages), error)
        return False
    return True


def run_with_bisection[T, U](operation: Callable[[list[T]], list[U]], batch: list[T]) -> list[U]:
    """Apply the idempotent `operation` to `batch`, bisecting on errors so that only the failing items are skipped."""
    try:
        return operation(batch)
    except UnavailableError:
        raise
    except Exception:
        if len(batch) == 1:
            log.exception("Skipped the batch item %.100r, whose operation failed", batch[0])
            return []
    midpoint = len(batch) // 2
    return (
        run_with_bisection(operation, batch[:midpoint]) + run_with_bisection(operation, batch[midpoint:])
        if midpoint
        else []
    )
