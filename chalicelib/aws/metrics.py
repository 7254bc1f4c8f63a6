"""Records metrics as log lines in CloudWatch's embedded metric format, which needs no request and no IAM permission."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import batched

from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.states import RunState
from chalicelib.ports.clock import Clock
from chalicelib.ports.metrics import log_ended_runs

_COUNTED_STATES = RunState.SUCCEEDED, RunState.FAILED, RunState.MISSED, RunState.SKIPPED
_UNITS = {"Lateness": "Milliseconds", "TickAge": "Seconds"}
_MAX_VALUE_COUNT = 100  # The format's limit for one metric in one line.


def _write_to_stdout(line: str) -> None:
    with suppress(OSError, ValueError):  # A closed pipe must not fail the start of a run.
        sys.stdout.write(line)  # A single write, so that lines from different threads cannot interleave.
        sys.stdout.flush()


class EmbeddedMetrics:
    """A metrics recorder that omits zero counts, because CloudWatch bills a metric for each hour in which it
    has data.
    """

    def __init__(self, stack: str, clock: Clock, write_line: Callable[[str], None] = _write_to_stdout) -> None:
        self._stack, self._clock, self._write_line = stack, clock, write_line

    def record_starts(self, lateness_seconds: Sequence[float]) -> None:
        for batch in batched(lateness_seconds, _MAX_VALUE_COUNT):
            self._emit_metrics({"Lateness": [round(seconds * 1000) for seconds in batch]})

    def record_ended_runs(self, runs: Sequence[Run]) -> None:
        log_ended_runs(runs)
        self._emit_metrics(Counter(run.state.title() for run in runs if run.state in _COUNTED_STATES))

    def record_delivery(self, *, delivered: bool) -> None:
        self._emit_metrics({} if delivered else {"FailedDeliveries": 1})

    def record_tick(self, age_seconds: float, backlog_count: int) -> None:
        self._emit_metrics({"TickAge": round(age_seconds, 1), **({"Backlog": backlog_count} if backlog_count else {})})

    def get_totals(self) -> None:
        """Return None, because CloudWatch stores the totals."""

    def _emit_metrics(self, values: Mapping[str, float | list[int]]) -> None:
        if values:
            metrics = [{"Name": name, "Unit": _UNITS.get(name, "Count")} for name in values]
            header = {
                "Timestamp": int(self._clock.now().timestamp() * 1000),
                "CloudWatchMetrics": [{"Namespace": "Slotwise", "Dimensions": [["Stack"]], "Metrics": metrics}],
            }
            self._write_line(json.dumps({"_aws": header, "Stack": self._stack, **values}, separators=(",", ":")) + "\n")
