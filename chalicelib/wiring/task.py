"""The process of one data task: `python -m chalicelib.wiring.task local|linked FILE`.

The exit code is 0 whenever a result was written, even a result that reports a failure.
"""

import signal
import sys
import tempfile
import threading
from functools import partial
from pathlib import Path

from chalicelib.wiring.data_task_runner import run_data_task
lazy from chalicelib.aws.tasks.presigned_transfer import PresignedTransfer, TaskPayload
lazy from chalicelib.local.tasks.file_transfer import LocalTransfer


def main(kind: str, file: Path) -> None:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    transfer, forbidden_directory = _create_transfer(kind, file.read_bytes())
    file.unlink()  # The file may contain a password.
    write_log = partial(print, flush=True)
    directory = Path(tempfile.mkdtemp())  # The directory is removed with the task.
    transfer.write_result(
        run_data_task(
            transfer.spec, transfer, directory, stop=stop, write_log=write_log, forbidden_directory=forbidden_directory
        )
    )


def _create_transfer(kind: str, content: bytes) -> tuple[LocalTransfer | PresignedTransfer, Path | None]:
    if kind == "local":
        local_transfer = LocalTransfer.model_validate_json(content)
        return local_transfer, local_transfer.data_directory
    return PresignedTransfer(TaskPayload.model_validate_json(content)), None


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
