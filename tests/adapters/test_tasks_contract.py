import hashlib
import json
import random

import pytest

from chalicelib.ports.support.task_commands import LOG_TRUNCATION_NOTICE
from chalicelib.ports.tasks import LOG_HEAD_BYTES, LOG_TAIL_BYTES, ExitReason, Script, TaskExit, TaskLaunchError
from tests.adapters.task_backends import (
    ENDLESS_QUERY,
    ENVIRONMENT,
    SLEEP_SCRIPT,
    build_flow_spec,
    build_import_spec,
    build_task,
    open_aws_backend,
    open_local_backend,
)
from tests.support.polling import wait_until

EDGE_CASE_TEXT = " a'b\"c\\n\\c\\0 $(exit 1) `exit 1` %s é😀\r\n\x01\t# =\u00a0\n\n"

on_script_backends = pytest.mark.parametrize("backend", ["local", "aws"], indirect=True)
on_data_backends = pytest.mark.parametrize(
    ("backend", "engine"),
    [("local", None), ("aws", None), ("aws", ENVIRONMENT)],
    ids=["local", "lambda", "fargate"],
    indirect=["backend"],
)


@pytest.fixture
def backend(request, tmp_path):
    is_local = request.param == "local"
    with (
        open_local_backend(tmp_path)
        if is_local
        else open_aws_backend(request.getfixturevalue("aws"), tmp_path) as task_backend
    ):
        yield task_backend


@on_script_backends
def test_script_produces_exit_code_log_and_queue_message(backend):
    assert backend.run_task(build_task("echo out; echo err >&2; exit 3", "x" * 80)) == (
        TaskExit(ExitReason.EXITED, 3),
        "out\nerr\n",
    )
    assert wait_until(backend.get_message_ids) == ["x" * 80]


@on_script_backends
def test_script_receives_exact_arguments_and_only_expected_variables(backend):
    code = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"
    task_variables = {"SECRET": EDGE_CASE_TEXT, "EMPTY": "", "SLOTWISE_START": "mine", "LONG": EDGE_CASE_TEXT * 500}
    _, log = backend.run_task(build_task(Script(command=["python3", "-c", code, EDGE_CASE_TEXT, ""]), **task_variables))
    arguments, variables = json.loads(log)
    assert arguments == [EDGE_CASE_TEXT, ""]
    assert {name: variables.pop(name) for name in task_variables} == task_variables
    expected_names = {"PATH", "HOME", "TMPDIR", "LANG", "PYTHONUNBUFFERED", "LOGNAME", "USER", "SHELL"}
    assert variables.keys() - {"PWD", "SHLVL", "_"} == expected_names


@on_script_backends
def test_code_of_100_kilobytes_is_transferred_intact(backend):
    rng = random.Random(1)
    code = "import hashlib; print(hashlib.sha256(open(__file__, 'rb').read()).hexdigest())\n"
    while len(code.encode()) < 102_400:
        code += "# " + "".join(rng.choices("'\"\\$`% \té😀c0abcdefghijk", k=rng.randrange(60))) + "\n"
    _, log = backend.run_task(build_task(Script("python", code)))
    assert log.strip() == hashlib.sha256(code.encode()).hexdigest()


@on_script_backends
def test_missing_program_is_distinguished_from_exit_code_127(backend):
    task_exit, _ = backend.run_task(build_task(Script(command=["no-such-program"])))
    assert (task_exit.end, task_exit.code) == (ExitReason.NEVER_STARTED, None)
    assert "'no-such-program'" in task_exit.detail
    assert backend.run_task(build_task("exit 127", "t2"))[0] == TaskExit(ExitReason.EXITED, 127)


@on_script_backends
def test_r_code_runs_with_rscript(backend, tmp_path):
    assert "'Rscript'" in backend.run_task(build_task(Script("r", "cat(1)"), PATH=str(tmp_path)))[0].detail
    (tmp_path / "Rscript").write_text('#!/bin/sh\nread code <"$1"; echo "${1##*/} $code"')
    (tmp_path / "Rscript").chmod(0o755)
    assert backend.run_task(build_task(Script("r", "cat(1)"), "t2", PATH=str(tmp_path)))[1] == "main.R cat(1)\n"


@on_script_backends
def test_task_starts_once_even_after_cleanup(backend, tmp_path):
    single_task = build_task(f"echo ran >>{tmp_path}/runs; echo said")
    assert backend.tasks.find_handle("t1") is None
    handle = backend.launch_task(single_task)
    assert backend.create_runner().launch_task(single_task) == backend.create_runner().find_handle("t1") == handle
    backend.wait_for_exit(handle)
    backend.tasks.clean_up_task("t1")
    backend.tasks.clean_up_task("t1")
    backend.tasks.stop_task(handle)
    assert (backend.run_task(single_task)[0].end, backend.tasks.read_log(handle)) == (ExitReason.LOST, b"")
    assert (tmp_path / "runs").read_text() == "ran\n"


@on_script_backends
def test_stopped_script_can_handle_sigterm(backend):
    handle = backend.launch_task(build_task("trap 'echo cleaned; exit 0' TERM; echo started; sleep 30 & wait"))
    backend.wait_for_log(handle, "started")
    assert backend.tasks.poll_exit(handle) is None
    backend.create_runner().stop_task(handle)
    backend.create_runner().stop_task(handle)
    assert (backend.wait_for_exit(handle).end, backend.tasks.read_log(handle)) == (
        ExitReason.LOST,
        b"started\ncleaned\n",
    )


@on_script_backends
def test_script_exceeding_timeout_is_timed_out(backend):
    assert backend.run_task(build_task(SLEEP_SCRIPT, timeout=0.1))[0] == TaskExit(ExitReason.TIMED_OUT)


@on_script_backends
def test_long_log_is_append_only_and_keeps_head_and_tail(backend, tmp_path):
    full_log = "".join(f"{index:099}\n" for index in range(20_000)).encode()
    (tmp_path / "whole").write_bytes(full_log)
    handle = backend.launch_task(build_task(f"cat {tmp_path}/whole; until [ -e {tmp_path}/go ]; do sleep 0.02; done"))
    assert (
        wait_until(lambda: len(log := backend.tasks.read_log(handle)) >= LOG_HEAD_BYTES and log)
        == full_log[:LOG_HEAD_BYTES]
    )
    (tmp_path / "go").touch()
    backend.wait_for_exit(handle)
    assert (
        backend.tasks.read_log(handle) == full_log[:LOG_HEAD_BYTES] + LOG_TRUNCATION_NOTICE + full_log[-LOG_TAIL_BYTES:]
    )


@on_script_backends
def test_invalid_task_is_rejected(backend):
    for invalid_task, expected_error in [
        (build_task("true", **{"A B": "1"}), "'A B' cannot name a variable"),
        (build_task("true", "t2", SECRET="a\0b"), "The variable SECRET holds a NUL"),
        (build_task("\ud800", "t3"), "The code holds"),
        (build_task(Script(), "t4"), "nothing to run"),
    ]:
        with pytest.raises(TaskLaunchError, match=expected_error):
            backend.launch_task(invalid_task)
        assert backend.tasks.find_handle(invalid_task.id) is None
    with pytest.raises(ValueError, match="not a task's id"):
        backend.tasks.clean_up_task("../blobs")


@on_data_backends
def test_flow_reads_import_output(backend, engine, tmp_path):
    import_exit, _ = backend.run_task(build_task(build_import_spec(tmp_path), environment=engine))
    assert (import_exit.end, import_exit.code, import_exit.report.failure) == (ExitReason.EXITED, 0, None)
    assert set(wait_until(backend.get_message_ids)) == {"t1"}
    flow_exit, _ = backend.run_task(build_task(build_flow_spec("data/products/1.parquet"), "t2", environment=engine))
    tables = import_exit.report.tables | flow_exit.report.tables
    assert {key: table.row_count for key, table in tables.items()} == {
        "data/products/1.parquet": 2,
        "data/jam/1.parquet": 1,
    }
    assert all(len(backend.blobs.get(key)) == table.size_bytes for key, table in tables.items())


@on_data_backends
def test_flow_reports_missing_source(backend, engine):
    task_exit, _ = backend.run_task(build_task(build_flow_spec("data/gone.parquet"), environment=engine))
    assert "replaced or deleted" in task_exit.report.failure


@on_data_backends
def test_timed_out_data_task_stores_nothing(backend, engine, tmp_path):
    task_exit, _ = backend.run_task(
        build_task(build_import_spec(tmp_path, ENDLESS_QUERY), environment=engine, timeout=1)
    )
    assert task_exit._replace(report=None) == TaskExit(ExitReason.TIMED_OUT)
    assert not backend.blobs.exists("data/products/1.parquet")
