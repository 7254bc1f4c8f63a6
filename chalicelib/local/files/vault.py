"""The vault on local files that only their owner can read."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from chalicelib.local.files.errors import translate_os_errors
from chalicelib.ports.support.atomic_writes import OWNER_ONLY_MODE, sync_path, write_durably
from chalicelib.ports.vault import VaultUnavailableError, encode_secret


class FileVault:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._translate_errors = partial(translate_os_errors, VaultUnavailableError, "secrets", self._directory)

    def put(self, secret_id: str, value: str) -> None:
        path, content = self._get_path(secret_id), encode_secret(value)
        with self._translate_errors():
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._directory.chmod(0o700)
            write_durably(path, content, mode=OWNER_ONLY_MODE)
            sync_path(self._directory.parent)

    def get(self, secret_id: str) -> str | None:
        with self._translate_errors(), suppress(FileNotFoundError):
            return self._get_path(secret_id).read_bytes().decode()
        return None

    def delete(self, secret_id: str) -> None:
        with self._translate_errors(), suppress(FileNotFoundError):
            self._get_path(secret_id).unlink()
            sync_path(self._directory)

    def _get_path(self, secret_id: str) -> Path:
        if not (secret_id.isascii() and secret_id.isalnum()):
            raise ValueError(f"{secret_id!r} is not a secret's id, which has only letters and digits")
        return self._directory / secret_id
