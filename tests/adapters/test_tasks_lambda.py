import threading
from types import SimpleNamespace

import pytest

from chalicelib.aws.tasks.lambda_launcher import LAST_ACQUIRE_KEY, RESEND_INTERVAL, STALL_TIMEOUT
from chalicelib.aws.tasks.task_files import TaskFile
from chalicelib.domain.data.task_specs import DataTaskResult
from chalicelib.ports.tasks import ExitReason, TaskExit
from chalicelib.wiring import data_lambda
from tests.adapters.task_backends import backdate_launch, list_blob_keys
from tests.support.ecs_simulator import drain_sqs_queue
from tests.support.polling import wait_until

CONTEXT = SimpleNamespace(get_remaining_time_in_millis=lambda: 900_000)
MESSAGE = {"Records": [{"messageId": "m1", "body": '["t1"]'}]}


def invoke_lambda(event):
    return data_lambda.handle(event, CONTEXT, owns_process=False)


def patch_execute(monkeypatch, execute_task):
    monkeypatch.setattr(
        "chalicelib.wiring.data_task_runner.execute_data_task",
        lambda *_, **arguments: execute_task(SimpleNamespace(**arguments)),
    )


def test_duplicate_message_runs_nothing_and_lambda_never_accesses_table(backend, aws, data_task, monkeypatch):
    calls = []

    def execute_task(arguments):
        calls.append(invoke_lambda(MESSAGE))
        arguments.write_log("once")
        return DataTaskResult()

    patch_execute(monkeypatch, execute_task)
    backend.tasks.launch_task(data_task)
    assert drain_sqs_queue(backend.ecs.config.data_queue_url) == ['["t1"]']
    aws.drop_response("PUT /tasks/t1/taken")
    assert invoke_lambda(MESSAGE) == invoke_lambda(MESSAGE) == {"batchItemFailures": []}
    assert (backend.wait_for_exit("t1"), backend.tasks.read_log("t1")) == (
        TaskExit(ExitReason.EXITED, 0, report=DataTaskResult()),
        b"once\n",
    )
    backend.tasks.clean_up_task("t1")
    invoke_lambda(MESSAGE)
    assert (len(calls), list_blob_keys(backend)) == (1, [LAST_ACQUIRE_KEY, "tasks/t1/launch.json", "tasks/t1/taken"])
    assert {request.service for request in aws.requests} == {backend.blobs.bucket, "sqs"}


def test_timeout_starts_when_task_is_taken(backend, files, data_task):
    backend.tasks.launch_task(data_task)
    backdate_launch(files, data_task.timeout.total_seconds() + 1)
    assert (backend.tasks.poll_exit("t1"), backend.tasks.is_queued("t1")) == (None, True)
    backend.ecs.run_data_lambda()
    assert (backend.tasks.poll_exit("t1").end, backend.tasks.is_queued("t1")) == (ExitReason.EXITED, False)


def test_untaken_task_is_resent_once_per_interval(backend, files, data_task):
    backend.tasks.launch_task(data_task)
    assert drain_sqs_queue(backend.ecs.config.data_queue_url) == ['["t1"]']
    backend.tasks.poll_exit("t1")
    assert backend.ecs.run_data_lambda() == []
    backdate_launch(files, RESEND_INTERVAL + 1)
    assert [backend.tasks.poll_exit("t1") for _ in range(2)] == [None, None]
    assert len(backend.ecs.run_data_lambda()) == 1
    assert backend.tasks.poll_exit("t1").end is ExitReason.EXITED


def test_task_keeps_waiting_while_other_tasks_are_taken(backend, files, data_task, monkeypatch):
    patch_execute(monkeypatch, lambda _: DataTaskResult())
    backend.run_task(data_task._replace(id="t2"))
    backend.tasks.launch_task(data_task)
    backdate_launch(files, 10 * STALL_TIMEOUT)
    assert backend.tasks.poll_exit("t1") is None


@pytest.mark.parametrize(
    ("is_stopped", "exit_reason", "is_polled"),
    [(True, ExitReason.LOST, True), (True, ExitReason.LOST, False), (False, ExitReason.NEVER_STARTED, True)],
)
def test_task_stopped_or_stalled_in_queue_never_runs(backend, files, data_task, is_stopped, exit_reason, is_polled):
    backend.tasks.launch_task(data_task)
    assert backend.tasks.poll_exit("t1") is None
    backend.tasks.stop_task("t1") if is_stopped else backdate_launch(files, STALL_TIMEOUT + 1)
    if is_polled:
        assert backend.tasks.poll_exit("t1").end is exit_reason
    backend.ecs.run_data_lambda()
    assert (backend.tasks.poll_exit("t1").end, backend.get_message_ids()) == (exit_reason, ["t1"])
    assert not backend.blobs.exists("data/products/1.parquet")


def test_running_lambda_publishes_log_and_handles_stop(backend, data_task, monkeypatch):
    patch_execute(
        monkeypatch,
        lambda arguments: (
            arguments.write_log("working"),
            arguments.stop.wait(30),
            arguments.write_log("stopping"),
            DataTaskResult(),
        )[3],
    )
    handle = backend.launch_task(data_task)
    backend.wait_for_log(handle, "working")
    assert backend.tasks.poll_exit(handle) is None
    backend.tasks.stop_task(handle)
    assert (backend.wait_for_exit(handle).end, backend.tasks.read_log(handle)) == (
        ExitReason.LOST,
        b"working\nstopping\n",
    )


def test_task_stops_before_lambda_timeout(backend, data_task, monkeypatch):
    patch_execute(monkeypatch, lambda arguments: arguments.stop.wait(30) and DataTaskResult())
    backend.tasks.launch_task(data_task)
    backend.ecs.run_data_lambda(remaining_seconds=30.3)
    assert "use an environment" in backend.tasks.poll_exit("t1").detail


def test_exit_detected_by_polling_has_time_of_last_heartbeat(backend, files, data_task):
    backend.tasks.launch_task(data_task)
    files.put(TaskFile.OWNER, b"1000 a-lambda")
    files.put(TaskFile.HEARTBEAT, b"1003")
    assert [backend.tasks.poll_exit("t1").time.timestamp() for _ in range(2)] == [1003, 1003]


def test_exit_record_omits_time(files):
    files.record_exit(TaskExit(ExitReason.EXITED, 1, "It crashed"))
    assert files.get(TaskFile.EXIT) == b'["exited",1,"It crashed",null]'


def test_poll_before_first_heartbeat_reads_taken_file_once(backend, aws, files, data_task):
    backend.tasks.launch_task(data_task)
    files.put(TaskFile.OWNER, f"{files.read_launch().time} a-lambda".encode())
    assert backend.tasks.poll_exit("t1") is None
    assert len(aws.list_requests("GET /tasks/t1/taken")) == 1


def test_lambda_without_heartbeat_is_permanently_lost(backend, files, data_task):
    backend.tasks.launch_task(data_task)
    files.put(TaskFile.OWNER, f"{files.read_launch().time} a-lambda".encode())
    assert backend.tasks.poll_exit("t1") is None
    files.put(TaskFile.HEARTBEAT, str(files.read_launch().time - 121).encode())
    assert backend.tasks.poll_exit("t1").end is ExitReason.LOST
    files.record_exit(TaskExit(ExitReason.EXITED, 0, report=DataTaskResult()))
    assert backend.tasks.poll_exit("t1").end is ExitReason.LOST


@pytest.mark.parametrize(
    ("error", "exit_reason"), [(MemoryError(), ExitReason.OUT_OF_MEMORY), (KeyError("hunter2"), ExitReason.EXITED)]
)
def test_crashed_data_task_ends_immediately(backend, data_task, monkeypatch, error, exit_reason):
    def execute_task(_):
        raise error

    patch_execute(monkeypatch, execute_task)
    task_exit, log = backend.run_task(data_task)
    assert (task_exit.end, task_exit.report, "hunter2" in task_exit.detail + log) == (exit_reason, None, False)
    assert set(wait_until(backend.get_message_ids)) == {"t1"}


def test_files_and_threads_do_not_outlive_lambda_invocation(backend, files, data_task, monkeypatch, tmp_path):
    (tmp_path / "tmp/slotwise-order-died").mkdir(parents=True)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    monkeypatch.setattr(data_lambda, "configure_json_logging", lambda: None)
    exit_codes, released = [], threading.Event()
    monkeypatch.setattr("os._exit", exit_codes.append)

    def execute_task(arguments):
        threading.Thread(target=released.wait, daemon=True).start()
        files.put(TaskFile.STOP)
        return arguments.stop.wait(30) and DataTaskResult()

    patch_execute(monkeypatch, execute_task)
    backend.tasks.launch_task(data_task)
    backend.ecs.run_data_lambda(owns_process=True)
    released.set()
    assert (exit_codes, list((tmp_path / "tmp").iterdir()), backend.get_message_ids()) == ([1], [], ["t1", "t1"])


def test_malformed_message_is_returned_to_queue(backend):
    records = [{"messageId": "m1", "body": "hello"}, {"messageId": "m2", "body": '["../data"]'}]
    failures = invoke_lambda({"Records": records})["batchItemFailures"]
    assert failures == [{"itemIdentifier": "m1"}, {"itemIdentifier": "m2"}]
