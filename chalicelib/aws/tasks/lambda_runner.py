"""Runs a data task in the data Lambda: acquires it at most once, writes heartbeats, and enforces stop requests and
timeouts.
"""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

from pydantic import TypeAdapter

from chalicelib.aws import backoff
from chalicelib.aws.tasks.lambda_launcher import HEARTBEAT_TIMEOUT, LAST_ACQUIRE_KEY, STOPPED_EXIT
from chalicelib.aws.tasks.task_files import TaskFile, TaskFiles
from chalicelib.domain.data.task_specs import DataTaskResult, DataTaskSpec
from chalicelib.ports.blobs import BlobStoreUnavailableError
from chalicelib.ports.errors import UnavailableError
from chalicelib.ports.support.task_commands import truncate_log
from chalicelib.ports.tasks import LOG_HEAD_BYTES, LOG_TAIL_BYTES, ExitReason, TaskExit

log = logging.getLogger(__name__)

HEARTBEAT_INTERVAL = 3.0
_STOP_TIMEOUT = 15
_SHUTDOWN_RESERVE_SECONDS = 30  # The end of the invocation is reserved for `_STOP_TIMEOUT` and the final writes.
_MAX_EXIT_WRITE_ATTEMPTS = 5

_DISCONNECTED_EXIT = TaskExit(ExitReason.LOST, detail="The data Lambda lost its connection to S3, and stopped")
_LAMBDA_TIMEOUT_EXIT = TaskExit(
    ExitReason.TIMED_OUT, detail="The data Lambda timed out; use an environment as the engine"
)


class LambdaTaskRunner:
    def __init__(self, files: TaskFiles, remaining_seconds: float) -> None:
        self._files = files
        self._lambda_deadline = time.time() + remaining_seconds - _SHUTDOWN_RESERVE_SECONDS
        self._last_heartbeat_time = time.time()
        self._log, self._uploaded_log = bytearray(), b""
        self.stop = threading.Event()

    def write_log(self, line: str) -> None:
        self._log += f"{line}\n".encode(errors="replace")
        del self._log[LOG_HEAD_BYTES : -LOG_TAIL_BYTES - 1]

    def run_task(self, execute_task: Callable[[DataTaskSpec], DataTaskResult], notify: Callable[[], None]) -> None:
        """Acquire the task and run it. `notify` asks a worker to poll the task, when it starts and when it ends."""
        launch, content = self._files.read_launch(), self._files.get(TaskFile.SPEC)
        if launch is None or content is None:
            return
        spec: DataTaskSpec = TypeAdapter(DataTaskSpec).validate_json(content)
        # Unique, so that a retried write recognizes its own value.
        owner_token = f"{time.time()} {secrets.token_hex(8)}".encode()
        if self._files.put_if_absent(TaskFile.OWNER, owner_token) != owner_token:
            notify()  # The owner may have failed to notify. A duplicate message is harmless.
            return
        now = time.time()
        deadline = now + launch.timeout_seconds
        if task_exit := self._heartbeat_and_check_stop(deadline):
            self._record_exit(task_exit, notify)
            return
        with suppress(UnavailableError):  # Both are hints, and no other invocation can run the task now.
            self._files.blobs.put(LAST_ACQUIRE_KEY, str(now).encode())
            notify()
        self._supervise_task(lambda: execute_task(spec), deadline, notify)

    def _supervise_task(
        self, execute_task: Callable[[], DataTaskResult], deadline: float, notify: Callable[[], None]
    ) -> None:
        executor = ThreadPoolExecutor(1)
        future = executor.submit(execute_task)
        executor.shutdown(wait=False)
        while wait([future], HEARTBEAT_INTERVAL).not_done:
            if task_exit := self._heartbeat_and_check_stop(deadline):
                self.stop.set()
                if wait([future], _STOP_TIMEOUT).done and not future.exception():
                    # The result records whether anything was committed.
                    task_exit = task_exit._replace(report=future.result())
                break
        else:
            task_exit = self._build_exit(future)
        self._record_exit(task_exit, notify)

    def _heartbeat_and_check_stop(self, deadline: float) -> TaskExit | None:
        now = time.time()
        with suppress(BlobStoreUnavailableError):
            if self._files.exists(TaskFile.STOP):
                return STOPPED_EXIT
            self._files.put(TaskFile.HEARTBEAT, str(now).encode())
            self._last_heartbeat_time = now
            self._upload_log(has_ended=False)
        if now > deadline:
            return TaskExit(ExitReason.TIMED_OUT)
        if now > self._lambda_deadline:
            return _LAMBDA_TIMEOUT_EXIT
        # Stop well before a poll declares the task lost and a retry may start.
        return _DISCONNECTED_EXIT if time.time() - self._last_heartbeat_time > HEARTBEAT_TIMEOUT / 3 else None

    def _build_exit(self, future: Future[DataTaskResult]) -> TaskExit:
        match future.exception():
            case None:
                return TaskExit(ExitReason.EXITED, 0, report=future.result())
            case MemoryError():
                return TaskExit(
                    ExitReason.OUT_OF_MEMORY, detail="It needed more than the data Lambda has; use an environment"
                )
            case error:
                log.error("Task %s raised an unexpected exception", self._files.id, exc_info=error)
                return TaskExit(
                    ExitReason.EXITED, 1, f"It crashed with {type(error).__name__}; see the data Lambda's log"
                )

    def _record_exit(self, task_exit: TaskExit, notify: Callable[[], None]) -> None:
        for _ in backoff.iterate_attempts(_MAX_EXIT_WRITE_ATTEMPTS):  # No later message can repeat these writes.
            try:
                self._upload_log(has_ended=True)
                self._files.record_exit(task_exit)
            except BlobStoreUnavailableError as error:
                log.warning("Cannot record the exit of task %s: %s", self._files.id, error)
            else:
                notify()
                return

    def _upload_log(self, *, has_ended: bool) -> None:
        if (content := truncate_log(bytes(self._log), has_ended=has_ended)) != self._uploaded_log:
            self._files.put(TaskFile.LOG, content)
            self._uploaded_log = content
