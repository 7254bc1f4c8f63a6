"""Runs real `slotwise serve` processes on one data directory, and a loopback HTTP server as their target."""

import json
import os
import re
import select
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

import psutil

from tests.support.harness import ApiResponse, ApiTestClient
from tests.support.polling import wait_until

EXECUTABLE_PATH = Path(sys.executable).with_name("slotwise")
TIMEOUT_SECONDS = 60
IS_SOAK_RUN = bool(os.environ.get("SOAK"))
"""True under `make soak`, which selects the long variants of tests."""


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def kill_process_tree(process):
    """SIGKILL `process` and its descendants, as a crash of the machine would, and wait for `process`."""
    with suppress(psutil.NoSuchProcess):
        descendants = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
        process.kill()
        for descendant in descendants:
            with suppress(psutil.NoSuchProcess):
                descendant.kill()
    process.wait()


def get_future_time(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).replace(microsecond=0)


def wait_for_ended_runs(admin, run_count):
    def get_runs_if_ended():
        unfinished = admin.get("/runs", state=["QUEUED", "RUNNING", "RETRYING"], pageSize=1)["items"]
        runs = [] if unfinished else admin.list_all("/runs")
        return len(runs) >= run_count and all(run["endTime"] for run in runs) and runs

    return wait_until(get_runs_if_ended)


class ReceivedCall(NamedTuple):
    run_id: str
    attempt: int
    slot: datetime
    arrival_time: datetime
    client_port: int


class RecordingHttpServer(ThreadingHTTPServer):
    """Records calls and responds 200. Responses are blocked while `responses_enabled` is clear."""

    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RecordingHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/hook"
        self.calls = []
        self.delay_seconds = 0
        self.call_received, self.responses_enabled = threading.Event(), threading.Event()
        self.responses_enabled.set()


class _RecordingHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        slot = datetime.fromisoformat(self.headers["Slotwise-Scheduled-Time"])
        attempt, responses_enabled = (
            (self.headers["Slotwise-Run-Id"], int(self.headers["Slotwise-Attempt"])),
            self.server.responses_enabled,
        )
        self.server.calls.append(ReceivedCall(*attempt, slot, datetime.now(UTC), self.client_address[1]))
        self.server.call_received.set()
        responses_enabled.wait(TIMEOUT_SECONDS)
        time.sleep(self.server.delay_seconds)
        with suppress(ConnectionError):  # The client process may have been killed.
            self.send_response(200)
            self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def run_recording_server():
    with RecordingHttpServer() as receiver:
        threading.Thread(target=receiver.serve_forever, args=[0.05]).start()
        try:
            yield receiver
        finally:
            receiver.responses_enabled.set()
            receiver.shutdown()


class RemoteApiClient(ApiTestClient):
    def __init__(self, address, token):
        super().__init__(token)
        self.address = address

    def send_request(self, method, path, body=None, **query):
        connection = HTTPConnection(self.address, timeout=TIMEOUT_SECONDS)
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        try:
            connection.request(method, f"/v1{path}?{urlencode(query, doseq=True)}", body and json.dumps(body), headers)
            response = connection.getresponse()
            return ApiResponse(response.status, dict(response.headers), response.read().decode())
        finally:
            connection.close()


class ServerProcess(NamedTuple):
    process: subprocess.Popen
    admin: RemoteApiClient | None


class ServerProcessGroup(ExitStack):
    """A context manager that starts `serve` processes and kills any that still run on exit."""

    def __init__(self, home_directory, **variables):
        super().__init__()
        inherited_variables = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
        self._options = {
            "env": inherited_variables | {"HOME": str(home_directory)} | variables,
            "cwd": home_directory,
            "text": True,
        }
        self.data_directory = home_directory / "data"
        self._token = None

    def start(self, *roles):
        """Start one server for each of `roles` concurrently, and return the servers when all are ready."""
        processes = [self._spawn_process(["serve", "--port", "0", "--role", role]) for role in roles]
        token = self._token = self._token or _read_first_line(self._spawn_process(["admin-token"])).strip()
        addresses = [re.search(r"http://(\S+)", _read_first_line(process)) for process in processes]
        return [
            ServerProcess(process, address and RemoteApiClient(address[1], token))
            for process, address in zip(processes, addresses, strict=True)
        ]

    def _spawn_process(self, arguments):
        command = [EXECUTABLE_PATH, *arguments, "--data", self.data_directory]
        process = self.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, **self._options))
        self.callback(kill_process_tree, process)
        return process


def _read_first_line(process):
    assert select.select([process.stdout], [], [], TIMEOUT_SECONDS)[0], f"{process.args} printed no output"
    line = process.stdout.readline()
    assert line, f"{process.args} ended with {process.wait()}"
    return line
