"""A task's files in the bucket under `tasks/<id>/`, which are the only state that its launcher, runner and pollers
share.
"""

import time
from datetime import datetime
from enum import StrEnum

from pydantic import Field, TypeAdapter

from chalicelib.aws.s3 import S3BlobStore
from chalicelib.domain.common.model import Model
from chalicelib.ports.support.task_commands import validate_task_id
from chalicelib.ports.tasks import TaskExit


class TaskFile(StrEnum):
    LAUNCH = "launch.json"
    STOP = "stop"

    # The files of a Fargate task.
    VARIABLES = "task.env"
    URLS = "links.json"
    RESULT = "report.json"

    # The files of a task in the data Lambda.
    SPEC = "order.json"
    RESEND_TIME = "resent"
    OWNER = "taken"
    HEARTBEAT = "pulse"
    LOG = "log"
    EXIT = "exit.json"


_RETAINED_FILES = (TaskFile.LAUNCH, TaskFile.OWNER, TaskFile.STOP)
"""These prevent a cleaned-up task from restarting or continuing, until the bucket's lifecycle rule expires them."""


class LaunchRecord(Model):
    """The record of a launch, written before the start request and updated with its response."""

    time: float
    deadline: float
    family: str | None = None
    """The family of the ECS task definition, or None for a task in the data Lambda."""
    is_data_task: bool = Field(default=False, alias="isOrder")
    reads: list[str] = Field(default_factory=list)
    writes: list[str] = Field(default_factory=list)
    backend_id: str | None = Field(default=None, alias="receipt")
    """The ECS task ARN or the SQS message id."""
    is_cleaned_up: bool = Field(default=False, alias="forgotten")

    @property
    def age_seconds(self) -> float:
        return time.time() - self.time

    @property
    def timeout_seconds(self) -> float:
        return self.deadline - self.time

    @property
    def is_overdue(self) -> bool:
        return time.time() > self.deadline


class TaskFiles:
    def __init__(self, blobs: S3BlobStore, task_id: str) -> None:
        self.blobs = blobs
        self.id = validate_task_id(task_id)

    def build_key(self, file: TaskFile) -> str:
        return f"tasks/{self.id}/{file}"

    def get(self, file: TaskFile) -> bytes | None:
        return self.blobs.get(self.build_key(file))

    def exists(self, file: TaskFile) -> bool:
        return self.blobs.exists(self.build_key(file))

    def get_write_time(self, file: TaskFile) -> datetime | None:
        return self.blobs.get_write_time(self.build_key(file))

    def put(self, file: TaskFile, content: bytes = b"") -> None:
        self.blobs.put(self.build_key(file), content)

    def put_if_absent(self, file: TaskFile, content: bytes) -> bytes:
        return self.blobs.put_if_absent(self.build_key(file), content)

    def read_launch(self) -> LaunchRecord | None:
        content = self.get(TaskFile.LAUNCH)
        return LaunchRecord.model_validate_json(content) if content else None

    def create_launch(self, launch: LaunchRecord) -> LaunchRecord:
        return LaunchRecord.model_validate_json(self.put_if_absent(TaskFile.LAUNCH, launch.model_dump_json().encode()))

    def update_launch(self, launch: LaunchRecord) -> LaunchRecord:
        self.put(TaskFile.LAUNCH, launch.model_dump_json().encode())
        return launch

    def read_exit(self) -> TaskExit | None:
        content = self.get(TaskFile.EXIT)
        return TypeAdapter(TaskExit).validate_json(content) if content else None

    def record_exit(self, task_exit: TaskExit) -> TaskExit:
        """Store `task_exit` unless an exit exists, and return the stored exit.

        A Lambda that was declared lost cannot overwrite it.
        """
        adapter = TypeAdapter(TaskExit)
        content = adapter.dump_json(
            task_exit, exclude={TaskExit._fields.index("time")}
        )  # The file's modification time is the exit time.
        return adapter.validate_json(self.put_if_absent(TaskFile.EXIT, content))

    def delete_files(self) -> None:
        self.blobs.delete([self.build_key(file) for file in TaskFile if file not in _RETAINED_FILES])
