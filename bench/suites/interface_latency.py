"""Measures the latency of every API route, CLI command and console page, on a small dataset and on the growth suite's
large datasets.
"""

import logging
import shutil
import statistics
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.harness.clock_offset import start_server_at
from bench.harness.datasets import DatasetSize, ensure_datasets
from bench.harness.server import BenchServer
from bench.report import BenchTarget, Measurements, Section
from bench.suites import scalability
from bench.suites.cli_commands import FAST_COMMANDS, iter_commands
from bench.suites.console_pages import PAGE_PATHS, open_console
from tests.api.route_samples import build_sample_requests, format_route
from tests.support.browser import CHROMIUM_PATH
from tests.support.harness import ApiTestClient, Harness, open_harness

log = logging.getLogger(__name__)

_SMALL_SIZE = DatasetSize(100, 1000)

_SEARCHES = [
    ("/jobs", {"q": "nowhere"}),
    ("/jobs", {"state": "PAUSED"}),
    ("/jobs", {"failing": "true"}),
    ("/jobs/job-0/runs", {}),
    ("/runs", {"state": "FAILED"}),
    ("/audit", {"actor": "editor-0"}),
    ("/users/editor-0/schedules", {}),
]
_LIST_PATHS = ["/jobs", "/runs", "/audit", "/folders"]

_REPEAT_COUNT = 5


def add_options(group) -> None:
    group.add_argument("--interfaces-small", action="store_true", help="leave out the large installations")


def run_suite(options: Namespace) -> Iterator[Section]:
    large_sizes = [] if options.interfaces_small else scalability.get_dataset_sizes(options)[1:]
    directories, route_times, command_times, page_times = ensure_datasets(_SMALL_SIZE, *large_sizes), {}, {}, {}
    with (
        TemporaryDirectory(prefix="slotwise-bench-") as empty_directory,
        open_harness("sqlite", Path(empty_directory)) as harness,
    ):
        _measure_routes(
            build_sample_requests(harness)
        )  # Warm up, so that lazy imports are not attributed to the first dataset.
    for size, seed_directory in directories.items():
        log.info("interfaces: %s", size)
        with TemporaryDirectory(prefix="slotwise-bench-") as directory:
            data_directory = shutil.copytree(seed_directory, Path(directory, "data"))
            with open_harness("sqlite", Path(directory)) as harness:
                samples = build_sample_requests(harness)
                route_times[str(size)] = _measure_routes(samples) | _measure_searches(harness)
                run_id = next(
                    sample.path_params["run_id"] for route, sample in samples.items() if route.path.endswith("/log")
                )
            # The route samples leave runs queued for fictitious URLs, so this `serve` must have no worker.
            with start_server_at(harness.clock.now(), data_directory, "--role", "api") as (server, _):
                page_times[str(size)] = _measure_pages(server, run_id) if CHROMIUM_PATH else {}
                command_times[str(size)] = _measure_commands(server, run_id)
    yield Section(
        "interfaces: API routes, ms",
        _sort_slowest_first(route_times),
        [],
        "The app in this process, without HTTP, on SQLite, with fakes for targets and mail. Reads are medians of "
        f"up to {_REPEAT_COUNT}, and writes are made once. "
        f"The caller is an administrator, but for the viewer of one folder.",
    )
    yield Section(
        "interfaces: commands, ms",
        _sort_slowest_first(command_times),
        [
            BenchTarget(f"`slotwise {command}` with {size}, ms", metrics[command], "under", 300)
            for size, metrics in command_times.items()
            for command in FAST_COMMANDS
        ],
        f"From the process's start to its end, against a real `serve`. "
        f"Medians of {_REPEAT_COUNT} where there is a target. "
        "`serve` is timed until it is ready.",
    )
    note = "From a change of address to the drawn screen, on a first visit." if CHROMIUM_PATH else "Install `chromium`."
    yield Section("interfaces: console screens, ms", _sort_slowest_first(page_times), [], note)


def _measure_routes(samples: dict) -> Measurements:
    return {
        format_route(route): _measure_median_ms(
            partial(_send_checked_request, sample.client, route.method, sample.path, sample.body),
            _REPEAT_COUNT if route.method == "GET" else 1,
        )
        for route, sample in sorted(samples.items(), key=lambda entry: entry[0].method != "GET")
    }


def _send_checked_request(client: ApiTestClient, method: str, path: str, body: object = None, **query: str) -> None:
    if (response := client.send_request(method, path, body, **query)).status >= 400:
        raise RuntimeError(f"{method} {path} answered {response.status}: {response.text}")


def _measure_searches(harness: Harness) -> Measurements:
    def measure_get(client: ApiTestClient, path: str, query: dict[str, str]) -> float:
        return _measure_median_ms(partial(_send_checked_request, client, "GET", path, **query), _REPEAT_COUNT)

    viewer = harness.create_user("viewer", ("VIEW", "Team 9/Reports/Daily/Exports/Region 9"))
    return {f"GET {path} as a viewer": measure_get(viewer, path, {}) for path in _LIST_PATHS} | {
        f"GET {path}{''.join(f'?{name}={value}' for name, value in query.items())}": measure_get(
            harness.admin, path, query
        )
        for path, query in _SEARCHES
    }


def _measure_commands(server: BenchServer, run_id: str) -> Measurements:
    return {
        line.partition(" > ")[0]: _measure_median_ms(run_line, _REPEAT_COUNT if line in FAST_COMMANDS else 1)
        for line, run_line in iter_commands(server, run_id)
    }


def _measure_pages(server: BenchServer, run_id: str) -> Measurements:
    code = server.call_api("POST", "/users/admin/sign-in-link", {})["code"]
    with open_console(f"{server.url}/#/sign-in/{code}") as show_page:
        return {
            page_path: _measure_median_ms(partial(show_page, page_path.format(run_id=run_id)), 1)
            for page_path in PAGE_PATHS
        }


def _measure_median_ms(action: Callable[[], object], max_repeats: int) -> float:
    """Return the median duration of up to `max_repeats` calls of `action`.

    Stop repeating after two seconds in total.
    """
    durations: list[float] = []
    while len(durations) < max_repeats and sum(durations) < 2:
        start_time = time.perf_counter()
        action()
        durations.append(time.perf_counter() - start_time)
    return 1000 * statistics.median(durations)


def _sort_slowest_first(columns: dict[str, Measurements]) -> dict[str, Measurements]:
    names = sorted(next(iter(columns.values())), key=lambda name: -max(metrics[name] for metrics in columns.values()))
    return {heading: {name: metrics[name] for name in names} for heading, metrics in columns.items()}
