"""Tests of script start-up and of the handling of background processes, on both backends."""

import os
import pwd
import signal
import stat
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from chalicelib.ports.tasks import ExitReason, Script, TaskExit, TaskLaunchError
from tests.adapters.task_backends import build_import_spec, build_task, open_aws_backend, open_local_backend
from tests.support.polling import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="background processes are found through /proc")
local_only = pytest.mark.parametrize("backend", ["local"], indirect=True)

SUCCESS = TaskExit(ExitReason.EXITED, 0)


@pytest.fixture(params=["local", "aws"])
def backend(request, tmp_path):
    is_local = request.param == "local"
    with (
        open_local_backend(tmp_path)
        if is_local
        else open_aws_backend(request.getfixturevalue("aws"), tmp_path) as task_backend
    ):
        yield task_backend


@pytest.fixture
def group_writable_umask():
    previous = os.umask(0o002)
    yield
    os.umask(previous)


def patch_account(monkeypatch, home_directory, shell="/bin/bash"):
    account = pwd.struct_passwd(("scratch", "x", os.geteuid(), os.getegid(), "", str(home_directory), shell))
    monkeypatch.setattr(pwd, "getpwuid", lambda _: account)


@pytest.mark.parametrize(
    ("language", "code", "exit_code", "expected_log"),
    [
        ("shell", "#!/bin/bash\nif [[ 1 == 1 ]]; then echo backed-up; fi", 0, "backed-up\n"),
        ("shell", "#!/bin/sh -e\nfalse\necho went-on", 1, ""),
        ("shell", "\n#! /usr/bin/env bash -e -o pipefail\nfalse | true\necho went-on", 1, ""),
        ("shell", "#!/usr/bin/env -S GREETING='a  b' sh\necho \"$GREETING\"", 0, "a  b\n"),
        ("shell", "\ufeff#!/bin/bash -e\r\ncd /\r\n[[ $PWD == / ]]\r\necho done\r\n", 0, "done\n"),
        ("python", "#!/usr/bin/env -S python3 -O\r\nprint(__debug__)", 0, "False\n"),
        ("r", "#!/bin/sed 1d\ncat(1)\n", 0, "cat(1)\n"),
    ],
)
def test_shebang_selects_interpreter_and_arguments(backend, language, code, exit_code, expected_log):
    assert backend.run_task(build_task(Script(language, code))) == (
        TaskExit(ExitReason.EXITED, exit_code),
        expected_log,
    )


def test_missing_shebang_interpreter_fails_to_start(backend):
    result, _ = backend.run_task(build_task("#!/no/such/shell\necho ran"))
    assert (result.end, "'/no/such/shell'" in result.detail) == (ExitReason.NEVER_STARTED, True)


def test_shell_code_runs_when_path_lacks_sh(backend):
    assert backend.run_task(build_task("echo $PATH", PATH="/opt/tools")) == (SUCCESS, "/opt/tools\n")


def test_login_variables_describe_the_account(backend):
    account = pwd.getpwuid(os.geteuid())
    result, log = backend.run_task(build_task('set -u; echo $LOGNAME $USER; "$SHELL" -c "echo usable"'))
    assert (result, log) == (SUCCESS, f"{account.pw_name} {account.pw_name}\nusable\n")


def test_script_can_handle_sigint(backend):
    code = "import signal; print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)"
    assert backend.run_task(build_task(Script("python", code))) == (SUCCESS, "True\n")


@local_only
@pytest.mark.parametrize(("login_shell", "expected"), [("/bin/zsh", "/bin/zsh"), ("/usr/sbin/nologin", "/bin/sh")])
def test_shell_variable_is_the_login_shell_unless_disabled(backend, monkeypatch, tmp_path, login_shell, expected):
    patch_account(monkeypatch, tmp_path, login_shell)
    assert backend.run_task(build_task("echo $SHELL")) == (SUCCESS, f"{expected}\n")


@local_only
@pytest.mark.usefixtures("group_writable_umask")
def test_script_inherits_umask_while_task_files_stay_private(backend, tmp_path):
    backend.run_task(build_task(f"touch {tmp_path}/created"))
    backend.run_task(build_task(build_import_spec(tmp_path), "t2"))
    assert stat.S_IMODE((tmp_path / "created").stat().st_mode) == 0o664
    task_files = [path for path in (backend.data / "tasks").rglob("*") if path.is_file()]
    assert {stat.S_IMODE(path.stat().st_mode) for path in task_files} == {0o600}


@local_only
def test_environment_with_image_and_no_os_user_fails_to_start(backend):
    with pytest.raises(TaskLaunchError, match=r"image: 'scripts:1' cannot be used on one machine.*osUser"):
        backend.tasks.launch_task(build_task("true"))


@local_only
def test_files_in_account_home_outlive_the_task(backend, monkeypatch, tmp_path):
    patch_account(monkeypatch, tmp_path)
    backend.run_task(build_task(Script("shell", "echo a >~/absolute; echo b >relative", use_account_home=True)))
    backend.tasks.clean_up_task("t1")
    assert [(tmp_path / name).read_text() for name in ("absolute", "relative")] == ["a\n", "b\n"]


@local_only
def test_missing_account_home_starts_in_root_directory(backend, monkeypatch, tmp_path):
    patch_account(monkeypatch, tmp_path / "missing")
    _, log = backend.run_task(build_task(Script("shell", "pwd; echo $HOME", use_account_home=True)))
    assert log.split() == ["/", str(tmp_path / "missing")]


def test_log_names_terminated_background_processes(backend):
    result, log = backend.run_task(build_task("printf partial; sleep 31337 & exit 3"))
    first_line, notice = log.splitlines()
    assert (result, first_line) == (TaskExit(ExitReason.EXITED, 3), "partial")
    assert "terminated its background processes: sleep. " in notice
    assert "31337" not in notice


def test_wait_for_background_keeps_task_running_until_work_finishes(backend, tmp_path):
    os.mkfifo(fifo_path := tmp_path / "gate")
    background_code = (
        f"while kill -0 $$; do sleep 0.02; done; touch {tmp_path}/orphaned; read _ <{fifo_path}; touch {tmp_path}/done"
    )
    handle = backend.launch_task(
        build_task(Script("shell", f"({background_code}) >/dev/null 2>&1 & exit 3", wait_for_background=True))
    )
    wait_until((tmp_path / "orphaned").exists)
    assert backend.tasks.poll_exit(handle) is None
    fifo_path.write_text("\n")
    assert (backend.wait_for_exit(handle), backend.tasks.read_log(handle)) == (TaskExit(ExitReason.EXITED, 3), b"")
    assert (tmp_path / "done").exists()


def test_timeout_applies_to_background_processes(backend):
    script = Script("shell", "sleep 30 &", wait_for_background=True)
    assert backend.run_task(build_task(script, timeout=1.5))[0] == TaskExit(ExitReason.TIMED_OUT)


@local_only
def test_wait_for_background_leaves_daemon_running(backend):
    result, log = backend.run_task(
        build_task(Script("shell", "setsid sleep 30 >/dev/null 2>&1 & echo $!", wait_for_background=True))
    )
    try:
        backend.tasks.clean_up_task("t1")
        assert (result, Path(f"/proc/{int(log)}/stat").read_text().split()[2] != "Z") == (SUCCESS, True)
    finally:
        with suppress(ProcessLookupError):
            os.kill(int(log), signal.SIGKILL)
