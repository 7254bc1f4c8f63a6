"""Divides a worker's limit on concurrent calls between destinations, so that a slow destination cannot exhaust it."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache

from chalicelib.domain.common.names import get_origin_url
from chalicelib.domain.jobs.job import Job
from chalicelib.engine.concurrency.connection_permits import get_connection_name
from chalicelib.engine.execution.prefetch import PreparedRun

_MAX_CALLS_PER_FREE_CALL = 3
"""A destination may have this many calls in progress for each call that is still free. One slow destination therefore
stops at 3/4 of the limit, two at 6/7 and ten at 30/31. One free call is enough for any other destination."""

_get_origin = lru_cache(maxsize=4096)(get_origin_url)


def _get_destination(job: Job) -> str:
    """Return the origin of an HTTP job, or the connection name of an AWS job."""
    target = job.definition.http_target
    return _get_origin(target.url) if target else get_connection_name(job)


class _CallUsage:
    def __init__(self, limit: int, active_jobs: Collection[Job]) -> None:
        self._free_count = limit - len(active_jobs)
        self._call_counts = Counter(map(_get_destination, active_jobs))

    def try_reserve(self, destination: str) -> bool:
        if self._call_counts[destination] >= self._free_count * _MAX_CALLS_PER_FREE_CALL:
            return False
        self._call_counts[destination] += 1
        self._free_count -= 1
        return True


class CallCapacity:
    """Admits calls, and keeps the ids of the runs that it defers in arrival order for each destination.

    `active_jobs` is a live view with the job of each call in progress. A deferred run stays `QUEUED` in the store, so
    the tick sends it again if this worker dies.
    """

    def __init__(self, limit: int, active_jobs: Collection[Job]) -> None:
        self._limit = limit
        self._active_jobs = active_jobs
        self._deferred: defaultdict[str, OrderedDict[str, None]] = defaultdict(OrderedDict)

    @property
    def has_deferred_runs(self) -> bool:
        return bool(self._deferred)

    def admit_runs(self, prepared_runs: Sequence[PreparedRun]) -> Sequence[PreparedRun]:
        """Return the `prepared_runs` that may start now, and defer the others. Tasks and groups make no call."""
        call_count = len(self._active_jobs) + len(prepared_runs)
        if call_count <= (self._limit - call_count) * _MAX_CALLS_PER_FREE_CALL:
            return prepared_runs
        usage, admitted_runs = _CallUsage(self._limit, self._active_jobs), []
        for prepared_run in prepared_runs:
            if prepared_run.call is None or usage.try_reserve(
                destination := _get_destination(prepared_run.candidate.job)
            ):
                admitted_runs.append(prepared_run)
            else:
                self._deferred[destination][prepared_run.id] = None
        return admitted_runs

    def pop_startable_runs(self) -> list[str]:
        """Remove and return the oldest deferred run ids that fit the capacity which is now free."""
        usage, startable_ids = _CallUsage(self._limit, self._active_jobs), []
        for destination, run_ids in list(self._deferred.items()):
            while run_ids and usage.try_reserve(destination):
                startable_ids.append(run_ids.popitem(last=False)[0])
            if not run_ids:
                del self._deferred[destination]
        return startable_ids

    def pop_deferred_runs(self) -> list[str]:
        run_ids = [*run_ids for run_ids in self._deferred.values()]
        self._deferred.clear()
        return run_ids
