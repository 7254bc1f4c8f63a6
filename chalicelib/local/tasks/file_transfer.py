"""Transfers the input tables and the outputs of a data task on the local backend."""

import os
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from chalicelib.domain.common.model import Model
from chalicelib.domain.data.task_specs import DataTaskResult, DataTaskSpec
from chalicelib.local.files.blobs import FileBlobStore
from chalicelib.ports.support.atomic_writes import write_durably
from chalicelib.ports.support.file_system import is_file

_RESULT_FILE = "report"


class LocalTransfer(Model):
    spec: DataTaskSpec = Field(alias="order")
    task_directory: Path = Field(alias="folder")
    blob_directory: Path = Field(alias="blobs")
    data_directory: Path = Field(alias="data")

    def link_inputs(self) -> None:
        """Hard-link each input table into `task_directory`, so that it remains readable if a refresh deletes
        its key.
        """
        for key in set(self.spec.input_keys):
            with suppress(FileNotFoundError):
                os.link(FileBlobStore(self.blob_directory).get_path(key), self._get_input_path(key))

    def fetch_file(self, key: str, file: Path) -> Path | None:
        return path if is_file(path := self._get_input_path(key)) else None

    def put_file(self, key: str, file: Path) -> None:
        FileBlobStore(self.blob_directory).put_file(key, file)

    def write_result(self, result: DataTaskResult) -> None:
        write_durably(self.task_directory / _RESULT_FILE, result.model_dump_json().encode())

    def _get_input_path(self, key: str) -> Path:
        return self.task_directory / f"input-{self.spec.input_keys.index(key)}.parquet"


def read_result(directory: Path) -> DataTaskResult | None:
    with suppress(FileNotFoundError):
        return DataTaskResult.model_validate_json((directory / _RESULT_FILE).read_bytes())
    return None
