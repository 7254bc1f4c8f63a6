import json
import shutil
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from chalicelib.aws.tasks.presigned_transfer import PresignedTransfer, TaskPayload
from chalicelib.aws.tasks.task_files import TaskFile
from chalicelib.domain.common.errors import ValidationError
from chalicelib.domain.data.task_specs import DataTaskResult
from chalicelib.domain.resources.environments import validate_task_size
from chalicelib.ports.blobs import BlobStoreUnavailableError
from chalicelib.ports.support.task_commands import Program
from chalicelib.ports.tasks import ExitReason, TaskExit, TaskLaunchError, TaskRunnerUnavailableError
from tests.adapters.task_backends import (
    ENVIRONMENT,
    SLEEP_SCRIPT,
    backdate_launch,
    build_flow_spec,
    build_task,
    list_blob_keys,
)
from tests.support.aws_mock import build_json_response
from tests.support.ecs_simulator import MISSING_IMAGE


def test_ecs_requests_have_only_environment_role_and_no_secret_or_code(backend, aws):
    role_arn = "arn:aws:iam::123456789012:role/reports"
    backend.run_task(
        build_task("echo private-code", environment=ENVIRONMENT.copy_with(role_arn=role_arn), PASSWORD="hunter2")
    )
    [definition], [run_request] = aws.list_requests("RegisterTaskDefinition"), aws.list_requests("RunTask")
    assert not [word for word in ("hunter2", "private-code") if word in json.dumps([definition, run_request])]
    assert (definition["taskRoleArn"], definition["family"].partition("-")[0]) == (role_arn, "slotwise")
    network = {"subnets": ["subnet-a", "subnet-b"], "securityGroups": ["sg-tasks"], "assignPublicIp": "ENABLED"}
    assert (run_request["startedBy"], run_request["networkConfiguration"]) == ("t1", {"awsvpcConfiguration": network})
    backend.tasks.clean_up_task("t1")
    assert list_blob_keys(backend) == ["tasks/t1/launch.json"]


def test_image_requires_only_sh(backend, tmp_path):
    (tmp_path / "sh").symlink_to(shutil.which("sh"))
    backend.ecs.image_path = str(tmp_path)
    assert backend.run_task(build_task("# padding\n" * 2000 + "echo $A", A="1")) == (
        TaskExit(ExitReason.EXITED, 0),
        "1\n",
    )


def test_definition_is_registered_once_per_distinct_environment(backend, aws):
    for index, environment in enumerate(
        [ENVIRONMENT, ENVIRONMENT.copy_with(name="twin"), ENVIRONMENT.copy_with(memory=1024)]
    ):
        backend.create_runner().launch_task(build_task("true", f"t{index}", environment=environment))
    assert [
        (definition["memory"], definition.get("taskRoleArn"))
        for definition in aws.list_requests("RegisterTaskDefinition")
    ] == [
        ("512", None),
        ("1024", None),
    ]


def test_forbidden_or_unsupported_task_is_rejected(backend, aws):
    for index, (work, environment, expected_error) in enumerate(
        [
            ("true", ENVIRONMENT.copy_with(role_arn="arn:aws:iam::123456789012:role/execution"), "is Slotwise's own"),
            ("true", ENVIRONMENT.copy_with(image=None), "has no image"),
            ("true", ENVIRONMENT.copy_with(memory=4096), "memory: 4096 does not go with a cpu of 256"),
            ("#" * 130_000, ENVIRONMENT, "move some of the code into the image"),
            ("true", None, "needs an environment"),
        ]
    ):
        with pytest.raises(TaskLaunchError, match=expected_error):
            backend.tasks.launch_task(build_task(work, f"t{index}", environment=environment))
    assert aws.list_requests("RunTask") == []


@pytest.mark.parametrize(
    ("cpu", "memory", "expected_error"),
    [(300, 512, "cpu: 300 .* one of 256, 512"), (256, 1536, "try 2048"), (8192, 17408, "try 20480")],
)
def test_unsupported_size_error_suggests_valid_size(cpu, memory, expected_error):
    with pytest.raises(ValidationError, match=expected_error):
        validate_task_size(cpu, memory)


def test_rejected_launch_leaves_no_secret(backend, aws):
    aws.reject_requests("RunTask", "AccessDeniedException")
    with pytest.raises(TaskLaunchError, match="AccessDeniedException"):
        backend.tasks.launch_task(build_task("true", PASSWORD="hunter2"))
    assert list_blob_keys(backend) == ["tasks/t1/launch.json"]


def test_launch_is_repeatable_after_capacity_or_throttling_error(backend, aws):
    aws.intercept_requests(
        "RunTask", lambda *_: build_json_response({"tasks": [], "failures": [{"reason": "Capacity is unavailable"}]})
    )
    aws.reject_requests("RunTask", "ThrottlingException", request_count=3)
    for expected_error in ("Capacity is unavailable", "Throttling"):
        with pytest.raises(TaskRunnerUnavailableError, match=expected_error):
            backend.tasks.launch_task(build_task("true"))
        assert backend.tasks.find_handle("t1") is None
    assert backend.run_task(build_task("true"))[0] == TaskExit(ExitReason.EXITED, 0)


@pytest.mark.parametrize(
    ("operation", "code", "expected_error"),
    [
        ("RegisterTaskDefinition", "ClientException", "Too many concurrent attempts to create a new revision"),
        ("RunTask", "InvalidParameterException", "Error retrieving subnet information: Rate exceeded"),
        ("RunTask", "InvalidParameterException", "Error retrieving security group information: Request limit exceeded"),
    ],
)
def test_throttling_reported_as_client_error_is_retryable(backend, aws, operation, code, expected_error):
    aws.reject_requests(operation, code, message=expected_error)
    with pytest.raises(TaskRunnerUnavailableError, match=expected_error):
        backend.tasks.launch_task(build_task("true"))
    assert (backend.tasks.launch_task(build_task("true")), list(backend.ecs.tasks)) == ("t1", ["t1"])


def test_running_task_is_found_after_empty_page(backend, aws):
    aws.drop_response("RunTask")
    aws.reject_requests("RunTask", "ThrottlingException", request_count=2)
    with pytest.raises(TaskRunnerUnavailableError):
        backend.tasks.launch_task(build_task(SLEEP_SCRIPT))
    aws.intercept_requests("ListTasks", lambda *_: build_json_response({"taskArns": [], "nextToken": "more"}))
    assert backend.tasks.find_handle("t1") == "t1"


def test_guardduty_sidecar_exit_code_is_ignored(backend):
    backend.launch_task(build_task("exit 3"))
    backend.ecs.wait_for_containers()
    backend.ecs.tasks["t1"]["containers"].insert(0, {"name": "aws-guardduty-agent-nm40lC", "exitCode": 0})
    assert backend.wait_for_exit("t1") == TaskExit(ExitReason.EXITED, 3)


@pytest.mark.parametrize("recovery", ["find running", "find ended", "launch again", "launch an edited environment"])
def test_task_with_lost_launch_response_is_found_and_not_duplicated(backend, aws, tmp_path, recovery):
    single_task = build_task(f"echo ran >>{tmp_path}/runs; until [ -e {tmp_path}/go ]; do sleep 0.02; done")
    for _ in range(3):
        aws.drop_response("RunTask")
    with pytest.raises(TaskRunnerUnavailableError):
        backend.tasks.launch_task(single_task)
    if recovery == "find ended":
        (tmp_path / "go").touch()
        backend.ecs.wait_for_containers()
    relaunched_task = (
        single_task._replace(environment=ENVIRONMENT.copy_with(memory=1024)) if "edited" in recovery else single_task
    )
    assert (
        backend.tasks.find_handle("t1") if "find" in recovery else backend.tasks.launch_task(relaunched_task)
    ) == "t1"
    (tmp_path / "go").touch()
    assert (backend.wait_for_exit("t1"), (tmp_path / "runs").read_text()) == (TaskExit(ExitReason.EXITED, 0), "ran\n")


def test_launch_is_not_repeated_after_client_token_expires(backend, aws, files):
    aws.reject_requests("RunTask", "ThrottlingException", request_count=3)
    with pytest.raises(TaskRunnerUnavailableError):
        backend.tasks.launch_task(build_task("true"))
    backdate_launch(files, 3601)
    assert (backend.run_task(build_task("true"))[0].end, backend.ecs.tasks) == (ExitReason.LOST, {})


def test_task_not_yet_visible_in_ecs_is_awaited_and_stopped(backend):
    backend.ecs.hidden_task_ids.add("t1")
    handle = backend.launch_task(build_task(SLEEP_SCRIPT))
    backend.tasks.stop_task(handle)
    assert backend.tasks.poll_exit(handle) is None
    backend.ecs.hidden_task_ids.clear()
    assert backend.wait_for_exit(handle) == TaskExit(ExitReason.LOST, detail="Slotwise stopped it")


def test_task_unknown_to_ecs_is_lost_unless_report_exists(backend, files, data_task):
    backend.run_task(data_task._replace(environment=ENVIRONMENT))
    backend.ecs.hidden_task_ids.add("t1")
    backdate_launch(files, 7200)
    assert backend.tasks.poll_exit("t1").report.tables["data/products/1.parquet"].row_count == 2
    assert backend.tasks.poll_exit("t1").time == files.get_write_time(TaskFile.RESULT)
    files.put(TaskFile.RESULT, b'{"fromAnotherVersion": 1}')
    assert "build the environment's image" in backend.tasks.poll_exit("t1").report.failure
    backend.blobs.delete([files.build_key(TaskFile.RESULT)])
    assert backend.tasks.poll_exit("t1") == TaskExit(ExitReason.LOST, detail="ECS no longer knows it")


def test_exit_time_prefers_execution_stopped_at_over_stopped_at(backend):
    backend.run_task(build_task("true", environment=ENVIRONMENT.copy_with(image=MISSING_IMAGE)))
    for field, time in ("stoppedAt", 1030), ("executionStoppedAt", 1000):
        backend.ecs.tasks["t1"][field] = time
        assert backend.tasks.poll_exit("t1").time.timestamp() == time


def test_ecs_stop_reasons_map_to_exit_reasons(backend):
    task_exit, log = backend.run_task(build_task("true", environment=ENVIRONMENT.copy_with(image=MISSING_IMAGE)))
    assert (task_exit.end, task_exit.detail.partition(":")[0], log) == (
        ExitReason.NEVER_STARTED,
        "CannotPullContainerError",
        "",
    )
    backend.launch_task(build_task(SLEEP_SCRIPT, "t2"))
    kill_reason = "OutOfMemoryError: Container killed due to memory usage"
    backend.ecs.kill_task("t2", stop_code="EssentialContainerExited", container_reason=kill_reason)
    assert backend.wait_for_exit("t2") == TaskExit(
        ExitReason.OUT_OF_MEMORY, 137, "It needed more than the environment's 512 MiB"
    )
    backend.launch_task(build_task(SLEEP_SCRIPT, "t3"))
    backend.ecs.kill_task("t3", stop_code="TerminationNotice", reason="The host is retired")
    assert backend.wait_for_exit("t3") == TaskExit(ExitReason.LOST, detail="The host is retired")


def test_container_that_cannot_write_code_file_fails_to_start(backend, monkeypatch):
    monkeypatch.setattr(
        "chalicelib.aws.tasks.fargate.build_program", lambda _: Program(["sh"], "no-folder/main.sh", "true")
    )
    task_exit, _ = backend.run_task(build_task("true"))
    assert (task_exit.end, task_exit.detail.rpartition("/")[2]) == (
        ExitReason.NEVER_STARTED,
        "main.sh cannot be written",
    )


def test_unreadable_log_is_not_reported_as_empty(backend, aws):
    aws.reject_requests("GetLogEvents", "AccessDeniedException")
    handle = backend.launch_task(build_task("true"))
    with pytest.raises(TaskRunnerUnavailableError, match="AccessDenied"):
        backend.tasks.read_log(handle)


@pytest.fixture
def transfer(backend, files, monkeypatch):
    """The data task's side of the presigned URL transfer, while the task's container only sleeps."""
    monkeypatch.setattr("chalicelib.aws.tasks.container_entrypoint.COMMAND", [SLEEP_SCRIPT])
    monkeypatch.setattr("chalicelib.aws.tasks.presigned_transfer._RETRY_DELAYS", ())
    monkeypatch.setattr(PresignedTransfer, "_renew_periodically", lambda _: None)
    backend.blobs.put("data/in", b"rows")
    backend.launch_task(build_task(build_flow_spec("data/in")))
    return PresignedTransfer(
        TaskPayload(spec=build_flow_spec("data/in"), renewal=json.loads(files.get(TaskFile.URLS))["renewal"])
    )


def test_presigned_urls_cover_only_task_files_and_allow_one_write(backend, files, transfer, tmp_path):
    assert set(backend.ecs.presigned_urls.values()) == {
        ("get_object", "data/in"),
        ("get_object", "tasks/t1/links.json"),
        ("put_object", "data/jam/1.parquet"),
        ("put_object", "tasks/t1/report.json"),
    }
    for content in (b"first", b"second"):
        (tmp_path / "out").write_bytes(content)
        transfer.put_file("data/jam/1.parquet", tmp_path / "out")
    with pytest.raises(HTTPError, match="403"):
        urlopen(Request(json.loads(files.get(TaskFile.URLS))["tables"]["data/jam/1.parquet"], b"third", method="PUT"))
    assert backend.blobs.get("data/jam/1.parquet") == b"first"


def test_presigned_urls_are_renewed_before_credentials_expire(backend, transfer, tmp_path):
    for _ in range(3):
        expiring_urls = list(backend.ecs.presigned_urls)
        backend.tasks.poll_exit("t1")
        assert transfer.fetch_file("data/in", tmp_path / "in").read_bytes() == b"rows"
        for url in expiring_urls:
            del backend.ecs.presigned_urls[url]
    backend.ecs.presigned_urls.clear()
    with pytest.raises(BlobStoreUnavailableError, match="kept failing: HTTP Error 403"):
        transfer.write_result(DataTaskResult())


def test_output_over_five_gigabytes_is_rejected(transfer, tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(5_000_000_001)
    with pytest.raises(BlobStoreUnavailableError, match="5,000,000,001 bytes, and an environment can store at most"):
        transfer.put_file("data/jam/1.parquet", tmp_path / "sparse")
