import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import threading
from contextlib import closing, contextmanager, suppress

import psutil
import pytest

from tests.support.polling import wait_until
from tests.support.server_processes import TIMEOUT_SECONDS, wait_for_ended_runs


@contextmanager
def hold_write_lock(servers):
    with closing(
        sqlite3.connect(servers.data_directory / "slotwise.db", timeout=TIMEOUT_SECONDS, isolation_level=None)
    ) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def start_blocked_call(admin, receiver, **fields):
    admin.create_job(httpTarget={"url": receiver.url}, **fields)
    receiver.responses_enabled.clear()
    run = admin.post("/jobs/job/run")
    assert receiver.call_received.wait(TIMEOUT_SECONDS)
    return run


def get_attempt_outcomes(admin, run):
    return [attempt["outcome"] for attempt in admin.get(f"/runs/{run['id']}")["attempts"]]


def test_worker_resumed_after_lease_expiry_does_not_modify_retry(servers, receiver):
    api, suspended_server = servers.start("api", "orchestrator")
    run = start_blocked_call(api.admin, receiver, retryPolicy={"maxAttempts": 3, "startRetryDuration": 1})
    with hold_write_lock(servers):  # A process that is suspended while holding the write lock would block all others.
        suspended_server.process.send_signal(signal.SIGSTOP)
        os.waitpid(suspended_server.process.pid, os.WUNTRACED)
    first_response_event, receiver.responses_enabled = receiver.responses_enabled, threading.Event()
    first_response_event.set()

    [successor] = servers.start("all")
    wait_until(lambda: len(receiver.calls) == 2)
    suspended_server.process.send_signal(signal.SIGCONT)
    suspended_server.process.terminate()
    assert suspended_server.process.wait(TIMEOUT_SECONDS) == 0
    assert get_attempt_outcomes(successor.admin, run) == ["lost", None]

    receiver.responses_enabled.set()
    wait_for_ended_runs(successor.admin, 1)
    assert get_attempt_outcomes(successor.admin, run) == ["lost", "succeeded"]
    assert [call.attempt for call in receiver.calls] == [1, 2]


def test_locked_database_rejects_writes_serves_reads_and_buffers_result(long_lease_servers, receiver):
    [(_, admin)] = long_lease_servers.start("all")
    run = start_blocked_call(admin, receiver)
    with hold_write_lock(long_lease_servers):
        receiver.responses_enabled.set()
        assert admin.send_request("POST", "/jobs/job/run").status == 503
        assert get_attempt_outcomes(admin, run) == [None]

    assert [(ended_run["id"], ended_run["state"]) for ended_run in wait_for_ended_runs(admin, 1)] == [
        (run["id"], "SUCCEEDED")
    ]
    assert len(receiver.calls) == 1


@pytest.fixture
def full_disk(tmp_path):
    """A context manager that fills the disk: a small tmpfs if this user may mount one, otherwise a file size limit on
    the server.
    """
    (data_directory := tmp_path / "data").mkdir(mode=0o700)
    mount_command = ["mount", "-t", "tmpfs", "-o", "size=16m,mode=700", "tmpfs", data_directory]
    is_mounted = shutil.which("mount") and subprocess.run(mount_command, capture_output=True).returncode == 0

    @contextmanager
    def fill_disk(_):
        with suppress(OSError):
            (data_directory / "filler").write_bytes(bytes(16 << 20))
        yield
        (data_directory / "filler").unlink()

    @contextmanager
    def limit_file_size(pid):
        _, hard_limit = original_limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        pids = [pid, *(child.pid for child in psutil.Process(pid).children())]
        for process_id in pids:
            resource.prlimit(
                process_id, resource.RLIMIT_FSIZE, ((data_directory / "slotwise.db-wal").stat().st_size, hard_limit)
            )
        yield
        for process_id in pids:
            resource.prlimit(process_id, resource.RLIMIT_FSIZE, original_limits)

    yield fill_disk if is_mounted else limit_file_size
    if is_mounted:
        subprocess.run(["umount", "--lazy", data_directory], check=True)


def test_full_disk_rejects_writes_and_loses_no_acknowledged_run(full_disk, long_lease_servers, receiver):
    [(process, admin)] = long_lease_servers.start("all")
    accepted_ids = [start_blocked_call(admin, receiver)["id"]]
    with full_disk(process.pid):
        responses = [admin.send_request("POST", "/jobs/job/run") for _ in range(20)]
        receiver.responses_enabled.set()
        responses += [admin.send_request("POST", "/jobs/job/run") for _ in range(20)]
        assert {response.status for response in responses} - {202} == {503}
        assert admin.get("/jobs/job")["state"] == "ENABLED"
    accepted_ids += [response.json["id"] for response in responses if response.status == 202]
    accepted_ids.append(admin.post("/jobs/job/run")["id"])

    runs = wait_for_ended_runs(admin, len(accepted_ids))
    assert {run["id"]: run["state"] for run in runs} == dict.fromkeys(accepted_ids, "SUCCEEDED")
    assert sorted(call.run_id for call in receiver.calls) == sorted(accepted_ids)
    with closing(sqlite3.connect(long_lease_servers.data_directory / "slotwise.db")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
