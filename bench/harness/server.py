"""Runs a real `slotwise serve` in a temporary directory, and accesses it only through its CLI and API."""

import asyncio
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from http import HTTPStatus
from http.client import HTTPConnection
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import aiohttp
import psutil
import uvloop

from bench.harness.http_sink import BODY

SLOTWISE_EXECUTABLE = Path(sys.executable).with_name("slotwise")
_AUTHOR_COUNT = 10
_CLIENT_COUNT = 16
_TIMEOUT_SECONDS = 60


class BenchRequest(NamedTuple):
    token: str
    method: str
    path: str
    body: object = None


class BenchServer:
    """A running server with ten authors who are not administrators.

    Each author may edit one top-level folder, and creates jobs five folders deep.
    """

    def __init__(self, url: str, token: str, pid: int, data_directory: Path) -> None:
        self.url, self._token, self._pid, self.data_directory = url, token, pid, data_directory
        self.call_api("PATCH", "/settings", {"allowedNetworks": ["127.0.0.0/8"]})
        self._author_tokens = [self._create_author(f"author-{team}", f"Team {team}") for team in range(_AUTHOR_COUNT)]

    def call_api(self, method: str, path: str, body: object = None) -> Any:
        """Send one request as the administrator, on a new connection.

        `HTTPConnection` uses little of the CPU time that is being measured.
        """
        content = None if body is None else json.dumps(body)
        with closing(HTTPConnection(self.url.removeprefix("http://"), timeout=_TIMEOUT_SECONDS)) as connection:
            connection.request(method, f"/v1{path}", content, {"Authorization": f"Bearer {self._token}"})
            response = connection.getresponse()
            return _parse_response(method, path, response.status, response.read())

    def send_requests(self, requests: Iterable[BenchRequest]) -> list[Any]:
        """Send `requests` concurrently, and return the response bodies in order of arrival."""
        remaining_requests, responses = iter(requests), []

        async def run_client(session: aiohttp.ClientSession) -> None:
            for token, method, path, body in remaining_requests:
                headers = {"Authorization": f"Bearer {token}"}
                async with session.request(method, f"{self.url}/v1{path}", json=body, headers=headers) as response:
                    responses.append(_parse_response(method, path, response.status, await response.read()))

        async def run_clients() -> None:
            async with aiohttp.ClientSession() as session:
                await asyncio.gather(*(run_client(session) for _ in range(_CLIENT_COUNT)))

        uvloop.run(run_clients())
        return responses

    def create_jobs(self, urls: Sequence[str], schedules: Sequence[dict[str, str]]) -> None:
        requests = []
        for number, (url, schedule) in enumerate(zip(urls, schedules, strict=True)):
            team = number % _AUTHOR_COUNT
            job = {
                "name": f"job-{number}",
                "folder": f"Team {team}/Reports/Daily/Exports/Region {number // _AUTHOR_COUNT % 10}",
                "httpTarget": {"url": url, "body": BODY},
            }
            requests.append(BenchRequest(self._author_tokens[team], "POST", "/jobs", job | schedule))
        self.send_requests(requests)

    def wait_for_results(self) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while self.call_api("GET", "/runs?state=QUEUED&state=RUNNING")["items"] and time.monotonic() < deadline:
            time.sleep(0.5)

    def count_succeeded_jobs(self, start_time: str = "") -> int:
        """Wait for unfinished runs, then count the jobs that have exactly one run since `start_time`, in state
        SUCCEEDED.
        """
        self.wait_for_results()
        states_by_job: dict[str, list[str]] = {}
        for run in takewhile(lambda run: run["scheduledTime"] >= start_time, self._iter_items("/runs")):
            states_by_job.setdefault(run["job"], []).append(run["state"])
        return sum(states == ["SUCCEEDED"] for states in states_by_job.values())

    def run_command(self, *arguments: str) -> str:
        environment = os.environ | {"SLOTWISE_URL": self.url, "SLOTWISE_TOKEN": self._token}
        result = subprocess.run([SLOTWISE_EXECUTABLE, *arguments], env=environment, text=True, capture_output=True)
        if result.returncode:
            raise RuntimeError(f"`slotwise {shlex.join(arguments)}` failed: {result.stderr}")
        return result.stdout

    def list_processes(self) -> list[psutil.Process]:
        server_process = psutil.Process(self._pid)
        return [server_process, *server_process.children(recursive=True)]

    def get_cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self.list_processes())

    def get_peak_megabytes(self) -> float | None:
        """Return the sum of the peak RSS of `serve` and its children, or None on systems other than Linux, which do not
        record it.
        """
        if not psutil.LINUX:
            return None
        statuses = [Path(f"/proc/{process.pid}/status").read_text() for process in self.list_processes()]
        return sum(map(int, re.findall(r"VmHWM:\s*(\d+) kB", "".join(statuses)))) * 1024 / 1e6

    def _create_author(self, name: str, folder: str) -> str:
        self.call_api("POST", "/users", {"name": name})
        self.call_api("POST", "/grants", {"user": name, "right": "EDIT", "folder": folder})
        return self.call_api("POST", f"/users/{name}/tokens", {})["token"]

    def _iter_items(self, path: str) -> Iterator[Any]:
        page_token = ""
        while page_token is not None:
            page = self.call_api("GET", f"{path}?pageSize=1000&pageToken={page_token}")
            yield from page["items"]
            page_token = page["nextPageToken"]


def _parse_response(method: str, path: str, status: int, content: bytes) -> Any:
    if status >= HTTPStatus.BAD_REQUEST:
        raise RuntimeError(f"{method} {path} answered {status}: {content.decode()}")
    return json.loads(content) if content else None


@contextmanager
def start_server(
    *arguments: str,
    seed_directory: Path | None = None,
    build_environment: Callable[[], dict[str, str]] = dict,
    open_file_limit: int | None = None,
) -> Iterator[BenchServer]:
    """Start `serve` on a copy of `seed_directory`, with the variables that `build_environment` returns just before the
    start.
    """
    with TemporaryDirectory(prefix="slotwise-bench-") as home_directory:
        data_directory, output_file = Path(home_directory, "data"), Path(home_directory, "output")
        if seed_directory:
            shutil.copytree(seed_directory, data_directory)
            os.sync()  # Otherwise the first commit would wait until the whole copy is flushed to disk.
        environment = os.environ | {"HOME": home_directory, "PYTHONUNBUFFERED": "1"} | build_environment()
        with output_file.open("w") as file:
            command = [SLOTWISE_EXECUTABLE, "serve", "--data", data_directory, "--port", "0", *arguments]
            if open_file_limit:
                command = ["sh", "-c", f'ulimit -n {open_file_limit} && exec "$@"', "sh", *command]
            process = subprocess.Popen(command, env=environment, stdout=file, stderr=file)
        try:
            url = _wait_for_url(process, output_file)
            token = subprocess.check_output(
                [SLOTWISE_EXECUTABLE, "admin-token", "--data", data_directory], env=environment, text=True
            )
            yield BenchServer(url, token.strip(), process.pid, data_directory)
        finally:
            process.terminate()
            try:
                process.wait(_TIMEOUT_SECONDS)
            finally:
                process.kill()


def _wait_for_url(process: subprocess.Popen[bytes], output_file: Path) -> str:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        if url := re.search(r"http://127\.0\.0\.1:\d+(?=\D)", output_file.read_text()):
            return url[0]
        time.sleep(0.05)
    raise RuntimeError(f"`slotwise serve` gave no URL; its output ends: {output_file.read_text()[-2000:]}")
