"""Launches and polls the data tasks of the `worker` engine, which wait in the data queue for the data Lambda."""

import json
import time
from datetime import UTC, datetime

from chalicelib.aws import clients
from chalicelib.aws.tasks.task_files import LaunchRecord, TaskFile, TaskFiles
from chalicelib.ports.tasks import ExitReason, Script, Task, TaskExit, TaskLaunchError

HEARTBEAT_TIMEOUT = 120
"""A Lambda that has written no heartbeat for this many seconds is considered crashed."""

RESEND_INTERVAL = 300
"""The message of a task without an owner is resent after this many seconds. A duplicate costs one short invocation."""

STALL_TIMEOUT = 1800
"""An invocation lasts at most 900 s, so a queue from which no task was acquired for twice that has no working consumer.
"""

LAST_ACQUIRE_KEY = "tasks/data-queue/last-take"
"""This object holds the time at which a data Lambda last acquired any task."""

_POLLER_TOKEN = b"0 watcher"

STOPPED_EXIT = TaskExit(ExitReason.LOST, detail="It was stopped")
_STALLED_EXIT = TaskExit(
    ExitReason.NEVER_STARTED,
    detail=f"No data Lambda took any task for {STALL_TIMEOUT // 60} minutes; check its SQS trigger and throttles",
)
_CRASHED_EXIT = TaskExit(
    ExitReason.LOST, detail="The data Lambda crashed, most likely out of memory; try an environment as the engine"
)


class LambdaLauncher:
    def __init__(self, url: str) -> None:
        self._url = url

    def start_task(self, task: Task, files: TaskFiles, launch: LaunchRecord) -> str:
        if isinstance(task.workload, Script):
            raise TaskLaunchError("A script needs an environment; name one")
        files.put(TaskFile.SPEC, task.workload.model_dump_json().encode())
        return self._send_message(task.id)

    def find_backend_id(self, files: TaskFiles, launch: LaunchRecord) -> str | None:
        return "taken" if files.exists(TaskFile.OWNER) else None

    def poll_exit(self, files: TaskFiles, launch: LaunchRecord, message_id: str) -> TaskExit | None:
        task_exit = files.read_exit() or self._close_if_abandoned(files, launch)
        return task_exit and task_exit._replace(time=_get_end_time(files, task_exit))

    def read_log(self, files: TaskFiles, message_id: str) -> bytes:
        return files.get(TaskFile.LOG) or b""

    def _close_if_abandoned(self, files: TaskFiles, launch: LaunchRecord) -> TaskExit | None:
        if (owner_token := files.get(TaskFile.OWNER)) is None:
            if not (files.exists(TaskFile.STOP) or self._is_stalled(files, launch)):
                self._resend_if_due(files, launch)
                return None
            # After this write, no Lambda can acquire the task.
            owner_token = files.put_if_absent(TaskFile.OWNER, _POLLER_TOKEN)
        if owner_token == _POLLER_TOKEN:
            return files.record_exit(STOPPED_EXIT if files.exists(TaskFile.STOP) else _STALLED_EXIT)
        return (
            files.record_exit(_CRASHED_EXIT)
            if time.time() - _read_last_heartbeat(files, owner_token) > HEARTBEAT_TIMEOUT
            else None
        )

    def _is_stalled(self, files: TaskFiles, launch: LaunchRecord) -> bool:
        if launch.age_seconds <= STALL_TIMEOUT:
            return False
        return time.time() - float(files.blobs.get(LAST_ACQUIRE_KEY) or 0) > STALL_TIMEOUT

    def _resend_if_due(self, files: TaskFiles, launch: LaunchRecord) -> None:
        """Send the message again, in case it expired, was dead-lettered, or is hidden after a throttled invocation."""
        now = time.time()
        if launch.age_seconds > RESEND_INTERVAL and now - float(files.get(TaskFile.RESEND_TIME) or 0) > RESEND_INTERVAL:
            self._send_message(files.id)
            files.put(TaskFile.RESEND_TIME, str(now).encode())

    def _send_message(self, task_id: str) -> str:
        return clients.get_sqs().send_message(QueueUrl=self._url, MessageBody=json.dumps([task_id]))["MessageId"]


def _read_last_heartbeat(files: TaskFiles, owner_token: bytes | None = None) -> float:
    return float((files.get(TaskFile.HEARTBEAT) or owner_token or files.get(TaskFile.OWNER) or b"0").split()[0])


def _get_end_time(files: TaskFiles, task_exit: TaskExit) -> datetime | None:
    """Return when the task ended.

    For a crash this is the last heartbeat, because a poll may record the exit much later.
    """
    if task_exit == _CRASHED_EXIT:
        return datetime.fromtimestamp(_read_last_heartbeat(files), UTC)
    return files.get_write_time(TaskFile.EXIT)
