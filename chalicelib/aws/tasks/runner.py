"""Runs a task on Fargate if it has an environment, and otherwise in the data Lambda. A task's handle is its id."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from chalicelib.aws import clients
from chalicelib.aws.s3 import S3BlobStore
from chalicelib.aws.tasks.fargate import FargateLauncher
from chalicelib.aws.tasks.lambda_launcher import LambdaLauncher
from chalicelib.aws.tasks.task_files import LaunchRecord, TaskFile, TaskFiles
from chalicelib.ports.blobs import BlobStoreUnavailableError
from chalicelib.ports.tasks import ExitReason, Script, Task, TaskCapacityError, TaskExit, TaskRunnerUnavailableError

_IDEMPOTENCY_SECONDS = 3600
"""ECS retains a client token until an hour after its task ends. A later retry could start a second task."""


class AwsTaskRunner:
    def __init__(self, blobs: S3BlobStore, fargate: FargateLauncher, lambda_launcher: LambdaLauncher) -> None:
        self._blobs = blobs
        self._fargate = fargate
        self._lambda_launcher = lambda_launcher

    def launch_task(self, task: Task) -> str:
        with self._open_files(task.id) as files:
            launch = files.read_launch()
            if launch and (launch.backend_id or launch.is_cleaned_up or launch.age_seconds > _IDEMPOTENCY_SECONDS):
                return task.id
            family = self._fargate.get_family(task.environment) if task.environment else None
            new_launch = _build_launch_record(task, family)
            launch = launch or files.create_launch(new_launch)
            # The timeout counts from the request that starts the task, not from an earlier request that was rejected.
            launch = launch.copy_with(time=new_launch.time, deadline=new_launch.deadline)
            try:
                backend_id = self._get_launcher(launch).start_task(task, files, launch)
            except TaskCapacityError:
                files.update_launch(launch)  # No task exists, so `_IDEMPOTENCY_SECONDS` also counts from this request.
                raise
            files.update_launch(launch.copy_with(backend_id=backend_id))
        return task.id

    def find_handle(self, task_id: str) -> str | None:
        with self._open_files(task_id) as files:
            launch = self._reconcile_launch(files)
            return task_id if launch and (launch.backend_id or launch.is_cleaned_up) else None

    def is_queued(self, handle: str) -> bool:
        with self._open_files(handle) as files:
            launch = files.read_launch()
            return launch is not None and not (launch.family or launch.is_cleaned_up or files.exists(TaskFile.OWNER))

    def poll_exit(self, handle: str) -> TaskExit | None:
        with self._open_files(handle) as files:
            launch = self._reconcile_launch(files)
            if launch and launch.backend_id and not launch.is_cleaned_up:
                return self._get_launcher(launch).poll_exit(files, launch, launch.backend_id)
        return TaskExit(ExitReason.LOST, detail="No record of the task exists")

    def stop_task(self, handle: str) -> None:
        with self._open_files(handle) as files:
            if (launch := self._reconcile_launch(files)) and not launch.is_cleaned_up:
                files.put(TaskFile.STOP)  # The data Lambda cannot be signalled, so it polls for this file.
                if launch.family and launch.backend_id:
                    self._fargate.stop_task(launch.backend_id)

    def read_log(self, handle: str) -> bytes:
        with self._open_files(handle) as files:
            launch = files.read_launch()
            if launch and launch.backend_id and not launch.is_cleaned_up:
                return self._get_launcher(launch).read_log(files, launch.backend_id)
        return b""

    def clean_up_task(self, task_id: str) -> None:
        with self._open_files(task_id) as files:
            if launch := files.read_launch():
                files.update_launch(launch.copy_with(is_cleaned_up=True))
                files.delete_files()

    def _reconcile_launch(self, files: TaskFiles) -> LaunchRecord | None:
        """Return the launch record, recovering its `backend_id` if the launcher crashed between starting the task and
        recording it.
        """
        launch = files.read_launch()
        if launch is None or launch.backend_id or launch.is_cleaned_up:
            return launch
        backend_id = self._get_launcher(launch).find_backend_id(files, launch)
        return files.update_launch(launch.copy_with(backend_id=backend_id)) if backend_id else launch

    def _get_launcher(self, launch: LaunchRecord) -> FargateLauncher | LambdaLauncher:
        return self._fargate if launch.family else self._lambda_launcher

    @contextmanager
    def _open_files(self, task_id: str) -> Iterator[TaskFiles]:
        try:
            yield TaskFiles(self._blobs, task_id)
        except (*clients.SDK_ERRORS, BlobStoreUnavailableError) as error:
            raise TaskRunnerUnavailableError(f"cannot reach the task {task_id}: {error}") from error


def _build_launch_record(task: Task, family: str | None) -> LaunchRecord:
    now = time.time()
    launch = LaunchRecord(time=now, deadline=now + task.timeout.total_seconds(), family=family)
    if isinstance(task.workload, Script):
        return launch
    return launch.copy_with(is_data_task=True, reads=task.workload.input_keys, writes=task.workload.output_keys)
