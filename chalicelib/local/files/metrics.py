"""Stores metrics in one small file.

Each process counts in memory, and adds its counts to the file after a short delay.
"""

import atexit
import json
import math
import threading
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from chalicelib.domain.runs.run import Run
from chalicelib.ports.errors import UnavailableError
from chalicelib.ports.metrics import MetricTotals, log_ended_runs
from chalicelib.ports.support.atomic_writes import OWNER_ONLY_MODE, open_atomically
from chalicelib.ports.support.file_locks import hold_lock

_BUCKET_BOUNDS = 0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 5.0, 15.0, 60.0, 300.0, math.inf

_FLUSH_INTERVAL = 1
"""The seconds by which a scrape may lag behind another process, and the period of counts that a killed process loses.
"""


class FileMetrics:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._counts: Counter[str] = Counter()
        self._backlog_count: int | None = None
        self._timer: threading.Timer | None = None
        self._lock = threading.Lock()

    def record_starts(self, lateness_seconds: Sequence[float]) -> None:
        sorted_lateness = sorted(lateness_seconds)
        buckets = {f"lateness.{bound}": bisect_right(sorted_lateness, bound) for bound in _BUCKET_BOUNDS}
        self._add_counts(buckets | {"microseconds": round(sum(sorted_lateness) * 1e6)})

    def record_ended_runs(self, runs: Sequence[Run]) -> None:
        log_ended_runs(runs)
        self._add_counts(Counter(f"ended.{run.state}" for run in runs))

    def record_delivery(self, *, delivered: bool) -> None:
        self._add_counts({"deliveries.delivered" if delivered else "deliveries.failed": 1})

    def record_tick(self, age_seconds: float, backlog_count: int) -> None:
        self._add_counts({}, backlog_count)

    def get_totals(self) -> MetricTotals:
        try:
            stored_counts = self._merge_into_file()
        except OSError as error:
            raise UnavailableError(f"cannot use {self._path}: {error.strerror}") from error

        def select_counts(prefix: str) -> dict[str, int]:
            return {
                name.removeprefix(prefix): count for name, count in stored_counts.items() if name.startswith(prefix)
            }

        lateness = {bound: stored_counts[f"lateness.{bound}"] for bound in _BUCKET_BOUNDS}
        lateness_sum = stored_counts["microseconds"] / 1e6
        return MetricTotals(
            select_counts("ended."), select_counts("deliveries."), lateness, lateness_sum, stored_counts["backlog"]
        )

    def _add_counts(self, counts: Mapping[str, int], backlog_count: int | None = None) -> None:
        with self._lock:
            self._counts.update(counts)
            self._backlog_count = self._backlog_count if backlog_count is None else backlog_count
            if self._timer is None:
                self._timer = threading.Timer(_FLUSH_INTERVAL, self._flush_counts)
                self._timer.daemon = True
                self._timer.start()
                atexit.register(self._flush_counts)

    def _flush_counts(self) -> None:
        with self._lock:
            self._timer = None
            atexit.unregister(self._flush_counts)
        with suppress(OSError):  # The counts remain for the next flush, and a scrape reports the error.
            self._merge_into_file()

    def _merge_into_file(self) -> Counter[str]:
        with hold_lock(self._path.with_suffix(".lock")):
            with self._lock:
                counts, backlog_count = self._counts.copy(), self._backlog_count
            stored_counts = self._read_counts()
            merged_counts = stored_counts + counts
            merged_counts["backlog"] = stored_counts["backlog"] if backlog_count is None else backlog_count
            if merged_counts != stored_counts:
                with open_atomically(self._path, mode=OWNER_ONLY_MODE) as file:
                    file.write(json.dumps(merged_counts).encode())
            with self._lock:
                self._counts -= counts
                self._backlog_count = None if self._backlog_count == backlog_count else self._backlog_count
        return merged_counts

    def _read_counts(self) -> Counter[str]:
        """Return the stored counts.

        A file that a power failure corrupted restarts from zero, which Prometheus treats as a counter reset.
        """
        with suppress(FileNotFoundError, ValueError, TypeError, AttributeError):
            return Counter({name: int(count) for name, count in json.loads(self._path.read_bytes()).items()})
        return Counter()
