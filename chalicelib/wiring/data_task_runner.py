"""Runs a data task on any backend: fetches its input tables, executes it and stores its output tables."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from chalicelib.data.execute import execute_data_task
from chalicelib.domain.data.task_specs import DataTaskResult, DataTaskSpec
from chalicelib.net.smtp import SmtpClient
from chalicelib.ports.errors import UnavailableError
from chalicelib.ports.mail import Mailer

_STOPPED_RESULT = DataTaskResult(failure="It was stopped")
_MISSING_INPUT_RESULT = DataTaskResult(
    failure="A datasource was replaced or deleted before it could be read; run the job again"
)


class TableStorage(Protocol):
    def fetch_file(self, key: str, file: Path) -> Path | None:
        """Return a local path of the table `key`, or None if it does not exist.

        The path is `file` unless the table was already local.
        """

    def put_file(self, key: str, file: Path) -> None: ...


def run_data_task(
    spec: DataTaskSpec,
    storage: TableStorage,
    directory: Path,
    *,
    stop: threading.Event,
    write_log: Callable[[str], None],
    forbidden_directory: Path | None = None,
    mailer: Mailer | None = None,
) -> DataTaskResult:
    """Run `spec` in `directory` and return its result.

    Every table that the result lists has been written to `storage`.
    """
    keys = dict.fromkeys([*spec.input_keys, *spec.output_keys])
    files = {key: directory / f"table-{index}.parquet" for index, key in enumerate(keys)}
    scratch_directory = directory / "scratch"
    scratch_directory.mkdir()
    result = DataTaskResult()
    try:
        for key in dict.fromkeys(spec.input_keys):
            if (input_path := storage.fetch_file(key, files[key])) is None:
                return _MISSING_INPUT_RESULT
            files[key] = input_path
        if stop.is_set():
            return _STOPPED_RESULT
        result = execute_data_task(
            spec,
            files,
            scratch_directory=scratch_directory,
            stop=stop,
            write_log=write_log,
            forbidden_directory=forbidden_directory,
            smtp=SmtpClient(),
            mailer=mailer,
        )
        for key in result.tables:
            if stop.is_set():
                return _STOPPED_RESULT.copy_with(has_committed=result.has_committed)
            storage.put_file(key, files[key])
    except UnavailableError as error:
        return DataTaskResult(
            failure=f"A table could not be fetched or stored: {error}", has_committed=result.has_committed
        )
    return result
