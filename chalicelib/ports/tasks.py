"""The port for tasks, which run outside the worker: on Fargate, in the data Lambda or as a local process."""

from datetime import datetime, timedelta
from enum import Enum
from typing import Literal, NamedTuple, Protocol

from chalicelib.domain.data.task_specs import DataTaskResult, DataTaskSpec
from chalicelib.domain.resources.environments import EnvironmentSpec
from chalicelib.ports.errors import UnavailableError

LOG_HEAD_BYTES = 1024 * 1024
LOG_TAIL_BYTES = 64 * 1024
"""A longer log is truncated to its first `LOG_HEAD_BYTES`.

Once the task has ended, a notice and the last `LOG_TAIL_BYTES` are appended.
"""


class TaskRunnerUnavailableError(UnavailableError):
    """The backend did not respond, throttled the request or has no capacity. A later retry is safe and may succeed."""


class TaskCapacityError(TaskRunnerUnavailableError):
    """The backend rejected the launch for lack of capacity, which proves that no task with this id exists."""


class TaskLaunchError(Exception):
    """The task failed permanently before starting. The message states the cause and is suitable for users."""


class Script(NamedTuple):
    """A user's script: either a `language` with its `code`, or a `command`."""

    language: Literal["python", "r", "shell"] | None = None
    code: str | None = None
    command: list[str] | None = None
    use_account_home: bool = False
    wait_for_background: bool = False


class Task(NamedTuple):
    id: str
    """An id of at most 80 letters, digits, '-' and '_'. It is sent as a queue message when the task ends."""
    environment: EnvironmentSpec | None
    """The environment to run in. None selects the `worker` engine, which runs only data tasks."""
    workload: Script | DataTaskSpec
    variables: dict[str, str]
    """The environment variables.

    They include secrets, so they must not appear in a console, API log or process list.
    """
    timeout: timedelta


class ExitReason(Enum):
    EXITED = "exited"
    TIMED_OUT = "timed-out"
    OUT_OF_MEMORY = "out-of-memory"
    NEVER_STARTED = "never-started"
    LOST = "lost"
    """The task was preempted or stopped on request, or the backend no longer has a record of it."""


class TaskExit(NamedTuple):
    end: ExitReason
    code: int | None = None
    detail: str = ""
    report: DataTaskResult | None = None
    """The result of a data task. It is set only after the tables that it lists are in the blob store."""
    time: datetime | None = None
    """The time at which the task ended according to the backend's clock, or None if unknown."""


class TaskRunner(Protocol):
    """Launches tasks, which any process may then query. All methods may raise `TaskRunnerUnavailableError`."""

    def launch_task(self, task: Task) -> str:
        """Start `task` unless a task with its id was already started, and return the handle in either case."""

    def find_handle(self, task_id: str) -> str | None:
        """Return the handle of the task `task_id`, or None if it was never launched."""

    def is_queued(self, handle: str) -> bool:
        """Return whether the launched task still waits for a worker. Its `timeout` counts from the end of that wait."""

    def poll_exit(self, handle: str) -> TaskExit | None:
        """Return the task's exit status, or None while any of its processes is still running."""

    def stop_task(self, handle: str) -> None:
        """Request termination of the task, and kill it after a grace period.

        The call is non-blocking and idempotent.
        """

    def read_log(self, handle: str) -> bytes:
        """Return the task's standard output and error so far. Each result has the previous result as a prefix."""

    def clean_up_task(self, task_id: str) -> None:
        """Delete the files and secrets of an ended task. `task_id` still cannot be launched again afterwards."""
