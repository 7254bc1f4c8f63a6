"""Orders the late runs of one job, so that they do not all start simultaneously."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import islice

from chalicelib.domain.common import ids
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.start_rules import can_delay_next_slot, is_backlog_predecessor
from chalicelib.domain.runs.states import RunState
from chalicelib.ports.queue import QueueMessage
from chalicelib.ports.store import KeyRange
from chalicelib.store import keys
from chalicelib.store.repository import Repository

_NEIGHBOUR_COUNT = 5
"""Each run waits only for its nearest predecessors, which is sufficient to order a backlog of any length."""


def find_blocked_run_ids(repository: Repository, runs: Iterable[Run]) -> set[str]:
    """Return the ids of the `runs` that must wait for an earlier run of the same job."""
    neighbours_by_run = _query_neighbours(repository, runs, lambda stamp: KeyRange("", stamp, descending=True))
    return {
        run.id
        for run, earlier_runs in neighbours_by_run
        if any(is_backlog_predecessor(neighbour, run) for neighbour in earlier_runs)
    }


def build_successor_messages(
    repository: Repository, ended_runs: Iterable[Run], now: datetime
) -> dict[str, list[QueueMessage]]:
    """Return, by the id of each ended run that may have blocked a successor, a message that wakes that successor.

    Without the message the successor would wait for the next tick.
    """
    neighbours_by_run = _query_neighbours(
        repository, filter(can_delay_next_slot, ended_runs), lambda stamp: KeyRange(stamp, ids.format_timestamp(now))
    )
    return {
        run.id: [
            QueueMessage(neighbour.id, now)
            for neighbour in later_runs
            if neighbour.is_scheduled and neighbour.state is RunState.QUEUED
        ][:1]
        for run, later_runs in neighbours_by_run
    }


def _query_neighbours(
    repository: Repository, runs: Iterable[Run], build_range: Callable[[str], KeyRange]
) -> Iterator[tuple[Run, list[Run]]]:
    """Yield each of `runs` with its adjacent runs in the job's history.

    Thousands of late runs share only a few slots, so the queries are batched by slot.
    """
    runs_by_stamp = defaultdict(list)
    for run in runs:
        runs_by_stamp[run.history_sort_key].append(run)
    for stamp, slot_runs in runs_by_stamp.items():
        collections = [keys.get_run_collection(run.job_id) for run in slot_runs]
        histories = repository.query_collections(collections, build_range(stamp)._replace(page_size=_NEIGHBOUR_COUNT))
        for run, history in zip(slot_runs, histories, strict=True):
            yield run, [neighbour for neighbour in islice(history, _NEIGHBOUR_COUNT) if neighbour.id != run.id]
