"""Measures the delay between consecutive steps of a group on an idle `serve`."""

import logging
import statistics
import time
from argparse import Namespace
from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise
from typing import Any

from bench.harness.server import BenchServer, start_server
from bench.options import parse_count
from bench.report import BenchTarget, Section

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 300
_PRINT_TIME_CELL = {"scriptTarget": {"environment": "local", "command": ["date", "+%s.%N"]}}


def add_options(group) -> None:
    group.add_argument(
        "--group-steps", type=parse_count, default=30, metavar="N", help="2 to 50 (default: %(default)s)"
    )


def run_suite(options: Namespace) -> Iterator[Section]:
    step_count = max(options.group_steps, 2)
    log.info("group-steps: %d steps of one script each", step_count)
    with start_server() as server:
        server.call_api(
            "POST", "/jobs", {"name": "group", "flowGroupTarget": {"steps": [[_PRINT_TIME_CELL]] * step_count}}
        )
        group = _run_group(server)
        cells = [server.call_api("GET", f"/runs/{cell['runId']}") for [cell] in group["steps"]]
    recorded_gaps = [
        _parse_timestamp(after["startTime"]) - _parse_timestamp(before["endTime"]) for before, after in pairwise(cells)
    ]
    printed_gaps = [
        after - before for before, after in pairwise(float(cell["attempts"][0]["output"]) for cell in cells)
    ]
    yield Section(
        f"group-steps: {step_count} steps of one script each",
        {
            "cell's end to next cell's start": _summarize_gaps(recorded_gaps),
            "script to script": _summarize_gaps(printed_gaps),
        },
        [BenchTarget("slowest start of a next step, ms", _summarize_gaps(recorded_gaps)["max ms"], "at most", 100)],
        "The first is from the runs' records. The second is from the clock that each script prints, so it also holds "
        "noticing that a process has ended, and starting the next.",
    )


def _run_group(server: BenchServer) -> Any:
    run, deadline = server.call_api("POST", "/jobs/group/run", {}), time.monotonic() + _TIMEOUT_SECONDS
    while not run["endTime"] and time.monotonic() < deadline:
        time.sleep(1)
        run = server.call_api("GET", f"/runs/{run['id']}")
    if run["state"] != "SUCCEEDED":
        raise RuntimeError(f"the group is {run['state']}: {run['reason']}")
    return run


def _parse_timestamp(instant: str) -> float:
    return datetime.fromisoformat(instant).timestamp()


def _summarize_gaps(gap_seconds: list[float]) -> dict[str, float]:
    return {"median ms": statistics.median(gap_seconds) * 1000, "max ms": max(gap_seconds) * 1000}
