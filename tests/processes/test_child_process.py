"""Tests that `serve` without a role handles API requests itself and runs jobs in a child process."""

import signal
import socket
from contextlib import suppress
from http.client import HTTPConnection

import psutil

from tests.cli.processes import start_server_process
from tests.support.polling import wait_until
from tests.support.server_processes import TIMEOUT_SECONDS, has_exited, wait_for_ended_runs


def get_orchestrator(server):
    [orchestrator] = psutil.Process(server.process.pid).children()
    return orchestrator


def test_api_responds_while_orchestrator_is_stopped_and_killed_orchestrator_restarts(servers, receiver):
    [server] = servers.start("all")
    orchestrator = get_orchestrator(server)
    server.admin.create_job(httpTarget={"url": receiver.url})
    orchestrator.send_signal(signal.SIGSTOP)
    assert server.admin.get("/jobs/job")["state"] == "ENABLED"

    orchestrator.kill()
    server.admin.post("/jobs/job/run")
    assert [run["state"] for run in wait_for_ended_runs(server.admin, 1)] == ["SUCCEEDED"]

    replacement = get_orchestrator(server)
    server.process.terminate()
    assert server.process.wait(TIMEOUT_SECONDS) == 0
    assert has_exited(replacement)


def test_orchestrator_of_a_killed_server_finishes_its_call_and_exits(servers, receiver):
    server, api = servers.start("all", "api")
    orchestrator = get_orchestrator(server)
    api.admin.create_job(httpTarget={"url": receiver.url})
    receiver.responses_enabled.clear()
    server.admin.post("/jobs/job/run")
    assert receiver.call_received.wait(TIMEOUT_SECONDS)

    server.process.kill()
    server.process.wait()
    receiver.responses_enabled.set()

    wait_until(lambda: has_exited(orchestrator))
    assert [run["state"] for run in api.admin.list_all("/runs")] == ["SUCCEEDED"]


def test_health_responds_only_after_cli_token_is_written(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def read_token_after_health():
        connection = HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)
        with suppress(ConnectionRefusedError):
            connection.request("GET", "/v1/health")
            return connection.getresponse().status, (tmp_path / "data" / "cli-token").read_text()[:3]

    with start_server_process(tmp_path, "--data", "data", "--port", str(port)):
        assert wait_until(read_token_after_health) == (200, "sw_")
