import os
import pwd
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from chalicelib.local.tasks.lock_files import TaskLockFiles
from chalicelib.ports.tasks import ExitReason, TaskExit, TaskLaunchError
from tests.adapters.task_backends import ENVIRONMENT, build_flow_spec, build_import_spec, build_task, open_local_backend
from tests.support.polling import wait_until

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands orphans to the supervisor")
root_only = pytest.mark.skipif(os.geteuid() != 0, reason="only root can switch user")


@pytest.fixture
def backend(tmp_path):
    with open_local_backend(tmp_path) as task_backend:
        yield task_backend


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except FileNotFoundError, ProcessLookupError:
        return False


@linux_only
def test_background_processes_and_daemons_end_with_main_process(backend):
    task_exit, log = backend.run_task(
        build_task("sleep 30 & echo $!; setsid sleep 30 >/dev/null 2>&1 & echo $!; sleep 0.05")
    )
    assert task_exit == TaskExit(ExitReason.EXITED, 0)
    assert [is_alive(pid) for pid in log.splitlines()[:2]] == [False, False]


@linux_only
def test_processes_ignoring_sigterm_are_killed(backend, monkeypatch):
    monkeypatch.setattr("chalicelib.local.tasks.runner.STOP_TIMEOUT", 0.3)
    handle = backend.launch_task(build_task("trap '' TERM; setsid sleep 30 & echo $$ $! started; sleep 30"))
    pids = backend.wait_for_log(handle, "started").split()[:2]
    backend.tasks.stop_task(handle)
    assert backend.wait_for_exit(handle).end is ExitReason.LOST
    assert [is_alive(pid) for pid in pids] == [False, False]


@linux_only
def test_killing_supervisor_kills_task_processes(backend):
    handle = backend.launch_task(build_task("trap '' TERM; sleep 30 & echo $PPID $$ $! started; wait"))
    supervisor_pid, *child_pids, _ = backend.wait_for_log(handle, "started").split()
    os.kill(int(supervisor_pid), signal.SIGKILL)
    assert wait_until(backend.get_message_ids) == ["t1"]
    assert backend.tasks.poll_exit(handle) == TaskExit(
        ExitReason.LOST, detail="Its supervisor was killed, or the machine restarted"
    )
    wait_until(lambda: not any(map(is_alive, child_pids)))


def test_timeout_applies_after_launcher_is_killed(backend):
    launcher_code = f"""
import os
from datetime import timedelta
from pathlib import Path
from chalicelib.local.tasks.runner import FileBlobStore, LocalTaskRunner, Script, Task
data = Path({str(backend.data)!r})
work = Task("t1", None, Script("shell", "sleep 30"), {{}}, timedelta(seconds=0.3))
LocalTaskRunner(data / "tasks", FileBlobStore(data / "blobs"), print, data).launch_task(work)
os.killpg(0, 9)
"""
    assert subprocess.run([sys.executable, "-c", launcher_code], start_new_session=True).returncode == -9
    backend.handles.append(backend.tasks.find_handle("t1"))
    assert backend.wait_for_exit("t1") == TaskExit(ExitReason.TIMED_OUT)


def test_concurrent_launches_start_task_once_and_never_report_it_lost(backend, tmp_path):
    single_task = build_task(f"echo ran >>{tmp_path}/runs")
    with ThreadPoolExecutor(8) as pool:
        task_exits = list(pool.map(lambda _: backend.run_task(single_task)[0], range(8)))
    assert task_exits == [TaskExit(ExitReason.EXITED, 0)] * 8
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_script_signalling_own_process_group_exits_with_signal(backend):
    task_exit, _ = backend.run_task(build_task("kill 0; sleep 30"))
    assert (task_exit.end, task_exit.code) == (ExitReason.EXITED, 143)
    assert "signal 15" in task_exit.detail


def test_task_home_is_outside_data_directory_and_is_removed(backend, monkeypatch):
    backend.data.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(backend.data))
    _, log = backend.run_task(
        build_task('mkdir -p a/b && chmod 0 a; echo "$HOME"; pwd -P; echo "$TMPDIR"', SECRET="hunter2")
    )
    home_directory, working_directory, temporary_directory = map(Path, log.split())
    assert (working_directory, temporary_directory.parent, home_directory.is_relative_to(backend.data)) == (
        home_directory.resolve(),
        home_directory,
        False,
    )
    assert not [file for file in backend.data.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()]
    backend.tasks.clean_up_task("t1")
    assert not home_directory.exists()
    assert [file.name for file in (backend.data / "tasks").rglob("*")] == [".claims", "t1"]


def test_task_cleaned_up_before_seeing_stop_request_still_stops(backend):
    handle = backend.launch_task(build_task("echo started; sleep 100"))
    backend.wait_for_log(handle, "started")
    backend.tasks.stop_task(handle)
    backend.tasks.clean_up_task("t1")
    assert backend.wait_for_exit(handle).end is ExitReason.LOST


def test_old_lock_files_are_removed(backend):
    backend.run_task(build_task("true"))
    backend.run_task(build_task("true", "t2"))
    os.utime(backend.data / "tasks/.claims/t1", (0, 0))
    backend.tasks.clean_up_task("t2")
    assert [file.name for file in (backend.data / "tasks").rglob("*")] == [".claims", "t2"]


@root_only
def test_other_os_user_has_own_home_and_cannot_read_data_directory(backend):
    code = f"id -u; id -G; touch mine $TMPDIR/mine && echo wrote; ls {backend.data}/tasks 2>/dev/null || echo denied"
    _, log = backend.run_task(build_task(code, environment=ENVIRONMENT.copy_with(os_user="nobody")))
    account = pwd.getpwnam("nobody")
    assert log.split() == [str(account.pw_uid), str(account.pw_gid), "wrote", "denied"]


@pytest.mark.parametrize(
    ("user", "expected_error"),
    [
        ("root", "could read Slotwise's data"),
        (pwd.getpwuid(os.getuid()).pw_name, "could read Slotwise's data"),
        ("no-such-account", "is not an account"),
        ("daemon", "only root can switch"),
    ],
)
def test_unusable_or_privileged_os_user_is_rejected(backend, monkeypatch, user, expected_error):
    monkeypatch.setattr(os, "geteuid", lambda: 12345)
    with pytest.raises(TaskLaunchError, match=expected_error):
        backend.tasks.launch_task(build_task("true", environment=ENVIRONMENT.copy_with(os_user=user)))


def test_deleting_source_blob_does_not_affect_launched_flow(backend, tmp_path):
    backend.run_task(build_task(build_import_spec(tmp_path), environment=None))
    handle = backend.launch_task(build_task(build_flow_spec("data/products/1.parquet"), "t2", environment=None))
    backend.blobs.delete(["data/products/1.parquet"])
    assert backend.wait_for_exit(handle).report.tables["data/jam/1.parquet"].row_count == 1


def test_data_task_cannot_open_data_directory(backend):
    backend.data.mkdir()
    task_exit, _ = backend.run_task(build_task(build_import_spec(backend.data), environment=None))
    assert "data directory" in task_exit.report.failure


def test_task_entry_point_imports_no_heavy_libraries():
    code = (
        "import sys, chalicelib.wiring.task, chalicelib.local.tasks.file_transfer, "
        "chalicelib.aws.tasks.presigned_transfer; print(*sys.modules)"
    )
    loaded_modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"boto3", "botocore", "aiohttp", "duckdb", "sqlalchemy", "pydantic_settings"}.intersection(
        loaded_modules
    )


def test_lock_file_stat_error_is_not_reported_as_unlaunched_task(tmp_path):
    (tmp_path / "claims").symlink_to(tmp_path / "claims")
    with pytest.raises(OSError, match="symbolic links"):
        TaskLockFiles(tmp_path / "claims").exists("task")
