"""Launches and polls the tasks that have an environment, which run on Fargate."""

from contextlib import suppress
from typing import TYPE_CHECKING

from pydantic import ValidationError

from chalicelib.aws import clients
from chalicelib.aws.tasks import container_entrypoint, task_logs
from chalicelib.aws.tasks.ecs_cluster import EcsCluster, get_log_stream_name, get_task_container
from chalicelib.aws.tasks.presigned_transfer import PresignedUrls, TaskPayload
from chalicelib.aws.tasks.task_files import LaunchRecord, TaskFile, TaskFiles
from chalicelib.domain.data.task_specs import DataTaskResult
from chalicelib.domain.resources.environments import EnvironmentSpec
from chalicelib.ports.support.task_commands import DATA_TASK_MODULE, Program, build_program, truncate_log
from chalicelib.ports.tasks import LOG_HEAD_BYTES, ExitReason, Script, Task, TaskExit, TaskLaunchError

if TYPE_CHECKING:
    from mypy_boto3_ecs.type_defs import TaskTypeDef

_DESCRIBE_TIMEOUT = 300  # ECS documents that a new task may take this long to become visible.
_URL_EXPIRY_SECONDS = 12 * 3600  # The URLs expire earlier if the Lambda's credentials do.

_ENDED_STATUSES = "STOPPED", "DELETED"
_STOP_REASON = "Slotwise stopped it"
_TIMEOUT_REASON = "Slotwise stopped it at its timeout"


class FargateLauncher:
    def __init__(self, cluster: EcsCluster) -> None:
        self._cluster = cluster

    def get_family(self, environment: EnvironmentSpec) -> str:
        return str(self._cluster.build_task_definition(environment)["family"])

    def start_task(self, task: Task, files: TaskFiles, launch: LaunchRecord) -> str:
        assert task.environment
        definition = self._cluster.build_task_definition(task.environment)
        if isinstance(task.workload, Script):
            task_program = build_program(task.workload)
        else:
            payload = TaskPayload(spec=task.workload, renewal=_presign_url(files, files.build_key(TaskFile.URLS)))
            task_program = Program(
                ["python", "-m", DATA_TASK_MODULE, "linked"], "order.json", payload.model_dump_json()
            )
        files.put(TaskFile.VARIABLES, container_entrypoint.build_environment_file(task_program, task.variables))
        _write_presigned_urls(files, launch)
        arn = f"arn:{clients.get_s3().meta.partition}:s3:::{files.blobs.bucket}/{files.build_key(TaskFile.VARIABLES)}"
        try:
            return self._cluster.run_task(task.id, definition, arn)
        except TaskLaunchError:
            files.delete_files()
            raise

    def find_backend_id(self, files: TaskFiles, launch: LaunchRecord) -> str | None:
        return self._cluster.find_task_arn(files.id, launch.family or "")

    def poll_exit(self, files: TaskFiles, launch: LaunchRecord, arn: str) -> TaskExit | None:
        task = self._cluster.describe_task(arn)
        if task is None and launch.age_seconds > _DESCRIBE_TIMEOUT:
            # ECS discards a task an hour after it ends, but a data task's result file remains.
            if result := _read_result(files, launch):
                return TaskExit(ExitReason.EXITED, 0, report=result, time=files.get_write_time(TaskFile.RESULT))
            return TaskExit(ExitReason.LOST, detail="ECS no longer knows it")
        if task and task["lastStatus"] in _ENDED_STATUSES:
            # ECS sets `stoppedAt` only after deprovisioning, but a task that never ran may have no
            # `executionStoppedAt`.
            task_exit = self._classify_exit(task)._replace(time=task.get("executionStoppedAt") or task.get("stoppedAt"))
            return task_exit._replace(report=_read_result(files, launch))
        if task and task["desiredStatus"] == "RUNNING":
            if files.exists(TaskFile.STOP):  # The stop request may have arrived before the task was visible in ECS.
                self.stop_task(arn)
            elif launch.is_overdue:
                self._cluster.stop_task(arn, _TIMEOUT_REASON)
        _write_presigned_urls(files, launch)
        return None

    def stop_task(self, arn: str) -> None:
        self._cluster.stop_task(arn, _STOP_REASON)

    def read_log(self, files: TaskFiles, arn: str) -> bytes:
        # Read the status first, because a log tail that was read before the task ended is incomplete.
        task = self._cluster.describe_task(arn)
        if task and task["lastStatus"] not in _ENDED_STATUSES:
            return truncate_log(
                task_logs.read_head(self._cluster.log_group, get_log_stream_name(arn), LOG_HEAD_BYTES), has_ended=False
            )
        return truncate_log(
            task_logs.read_head_and_tail(self._cluster.log_group, get_log_stream_name(arn)), has_ended=True
        )

    def _classify_exit(self, task: TaskTypeDef) -> TaskExit:
        container = get_task_container(task)
        exit_code, stop_code = container.get("exitCode"), task.get("stopCode")
        detail = "; ".join(dict.fromkeys(filter(None, [task.get("stoppedReason"), container.get("reason")])))
        if task.get("stoppedReason") == _TIMEOUT_REASON:
            return TaskExit(ExitReason.TIMED_OUT)
        if "OutOfMemory" in detail:
            return TaskExit(
                ExitReason.OUT_OF_MEMORY, exit_code, f"It needed more than the environment's {task['memory']} MiB"
            )
        if stop_code == "TaskFailedToStart":
            return TaskExit(ExitReason.NEVER_STARTED, detail=detail)
        if stop_code != "EssentialContainerExited":
            return TaskExit(ExitReason.LOST, detail=detail)
        if exit_code is None:
            return TaskExit(ExitReason.LOST if "startedAt" in task else ExitReason.NEVER_STARTED, detail=detail)
        if exit_code == container_entrypoint.START_FAILURE_EXIT_CODE:
            log_head = task_logs.read_head(self._cluster.log_group, get_log_stream_name(task["taskArn"]), 1).decode()
            if log_head.startswith(container_entrypoint.START_FAILURE_PREFIX):
                return TaskExit(
                    ExitReason.NEVER_STARTED,
                    detail=log_head.removeprefix(container_entrypoint.START_FAILURE_PREFIX).partition("\n")[0],
                )
        return TaskExit(ExitReason.EXITED, exit_code, container.get("reason", ""))


def _write_presigned_urls(files: TaskFiles, launch: LaunchRecord) -> None:
    if launch.is_data_task:
        urls = PresignedUrls(
            renewal=_presign_url(files, files.build_key(TaskFile.URLS)),
            report=_presign_url(files, files.build_key(TaskFile.RESULT), writable=True),
            tables={
                key: _presign_url(files, key, writable=key in launch.writes) for key in (*launch.reads, *launch.writes)
            },
        )
        files.put(TaskFile.URLS, urls.model_dump_json().encode())


def _presign_url(files: TaskFiles, key: str, *, writable: bool = False) -> str:
    if writable:
        return files.blobs.presign_url("put_object", key, _URL_EXPIRY_SECONDS, IfNoneMatch="*")
    return files.blobs.presign_url("get_object", key, _URL_EXPIRY_SECONDS)


def _read_result(files: TaskFiles, launch: LaunchRecord) -> DataTaskResult | None:
    if not launch.is_data_task or (content := files.get(TaskFile.RESULT)) is None:
        return None
    with suppress(ValidationError):
        result = DataTaskResult.model_validate_json(content)
        if result.tables.keys() <= set(launch.writes):
            return result
    return DataTaskResult(
        failure="Its report cannot be read; build the environment's image from this version of Slotwise"
    )
