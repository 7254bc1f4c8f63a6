"""The port for recording engine metrics."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from chalicelib.domain.runs.run import Run

log = logging.getLogger(__name__)


class MetricTotals(NamedTuple):
    """Metrics aggregated over all processes of the installation since its first start."""

    ended_run_counts: Mapping[str, int]
    """The number of ended runs in each state."""
    delivery_counts: Mapping[str, int]
    """The number of ended deliveries, under the keys `delivered` and `failed`."""
    lateness_buckets: Mapping[float, int]
    """A cumulative histogram: the number of starts for each upper bound of lateness in seconds, up to infinity."""
    lateness_sum: float
    backlog_count: int


class MetricsRecorder(Protocol):
    """Records committed writes only. Implementations are thread-safe, never raise and never block on the network."""

    def record_starts(self, lateness_seconds: Sequence[float]) -> None:
        """Record the delay from the due time of each first attempt to its launch."""

    def record_ended_runs(self, runs: Sequence[Run]) -> None: ...

    def record_delivery(self, *, delivered: bool) -> None: ...

    def record_tick(self, age_seconds: float, backlog_count: int) -> None:
        """Record the time since the previous heartbeat, and the number of overdue runs that this tick found."""

    def get_totals(self) -> MetricTotals | None:
        """Return the aggregated metrics, or None if an external service stores them."""


def log_ended_runs(runs: Sequence[Run]) -> None:
    """Emit one log record that is formatted as one line for each run. A record for each run would slow a burst."""
    line_fields = [
        {"job": run.job_id, "run": run.id, "state": run.state, **({"reason": run.reason.code} if run.reason else {})}
        for run in runs
    ]
    log.info("Run ended", extra={"each": line_fields})
