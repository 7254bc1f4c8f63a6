"""The blob store on local files that only their owner can read."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from chalicelib.local.files.errors import translate_os_errors
from chalicelib.ports.blobs import BlobStoreUnavailableError
from chalicelib.ports.support.atomic_writes import OWNER_ONLY_MODE, reserve_temporary_path, sync_path
from chalicelib.ports.support.file_system import is_file

_SEGMENT_PATTERN = re.compile(r"(?!\.\.?$)[\w.-]+", re.ASCII)


class FileBlobStore:
    def __init__(self, directory: Path) -> None:
        self.directory = directory.absolute()
        self._translate_errors = partial(translate_os_errors, BlobStoreUnavailableError, "files", self.directory)

    def put(self, key: str, content: bytes) -> None:
        with self._write_atomically(key) as temp_file:
            temp_file.write_bytes(content)

    def get(self, key: str) -> bytes | None:
        with self._translate_errors(), suppress(FileNotFoundError):
            return self.get_path(key).read_bytes()
        return None

    def exists(self, key: str) -> bool:
        with self._translate_errors():
            return is_file(self.get_path(key))

    def put_file(self, key: str, file: Path) -> None:
        with self._write_atomically(key) as temp_file:
            shutil.move(file, temp_file)

    def open(self, key: str) -> BinaryIO:
        with self._translate_errors():
            return self.get_path(key).open("rb")

    def get_download_location(self, key: str, filename: str) -> Path:
        return self.get_path(key)

    def delete(self, keys: Sequence[str]) -> None:
        with self._translate_errors():
            for path in map(self.get_path, keys):
                path.unlink(missing_ok=True)
                with suppress(OSError):  # `rmdir` fails at the first directory that is not empty.
                    for directory in self._list_key_directories(path):
                        directory.rmdir()

    def get_path(self, key: str) -> Path:
        if not all(map(_SEGMENT_PATTERN.fullmatch, key.split("/"))):
            raise ValueError(f"{key!r} is not a key, which is a path of letters, digits, '-', '_' and '.'")
        return self.directory / key

    @contextmanager
    def _write_atomically(self, key: str) -> Iterator[Path]:
        path = self.get_path(key)
        with self._translate_errors():
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.directory.chmod(0o700)
            # The file is not created next to `path`, because a concurrent `delete` may remove that directory.
            with reserve_temporary_path(self.directory) as temp_file:
                yield temp_file
                temp_file.chmod(OWNER_ONLY_MODE)
                self._move_to_path(temp_file, path)

    def _move_to_path(self, temp_file: Path, path: Path) -> None:
        sync_path(temp_file)
        while is_file(temp_file):
            with suppress(FileNotFoundError):  # A concurrent `delete` removed a new directory while it was still empty.
                for directory in reversed(self._list_key_directories(path)):
                    with suppress(FileExistsError):
                        directory.mkdir(mode=0o700)
                temp_file.replace(path)
        for directory in (*self._list_key_directories(path), self.directory, self.directory.parent):
            sync_path(directory)

    def _list_key_directories(self, path: Path) -> list[Path]:
        """Return the directories between `path` and the store's root, innermost first."""
        return list(path.parents[: len(path.parents) - len(self.directory.parts)])
