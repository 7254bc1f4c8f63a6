"""Secrets as SecureString parameters in SSM."""

import threading
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

from chalicelib.aws import clients
from chalicelib.ports.vault import VaultUnavailableError, encode_secret

_ENCODING_PREFIX = "base64:"
"""SSM rejects a value that is empty or contains `{{ }}`. This prefix and Base64 encoding prevent both."""

_MAX_CACHED_SECRETS = 1024
_LOCK_COUNT = 64


class SsmVault:
    def __init__(self, prefix: str) -> None:
        self._prefix = f"/{prefix.strip('/')}/"
        # A missing secret raises an exception, so its absence is not cached.
        self._fetch_cached = lru_cache(_MAX_CACHED_SECRETS)(self._fetch_secret)
        # Concurrent cache misses for the same secret share one request.
        self._locks = [threading.Lock() for _ in range(_LOCK_COUNT)]

    def put(self, secret_id: str, value: str) -> None:
        content = encode_secret(value)
        with self._translate_errors():
            clients.get_ssm().put_parameter(
                Name=self._prefix + secret_id,
                Value=_ENCODING_PREFIX + b64encode(content).decode(),
                Type="SecureString",
                Tier="Intelligent-Tiering",  # After encoding, a secret over 3 KB exceeds the free tier's size limit.
                Overwrite=True,  # A retry after a lost response finds that the parameter exists.
            )

    def get(self, secret_id: str) -> str | None:
        lock = self._locks[hash(secret_id) % _LOCK_COUNT]
        with self._translate_errors(), suppress(clients.get_ssm().exceptions.ParameterNotFound), lock:
            return self._fetch_cached(secret_id)
        return None

    def delete(self, secret_id: str) -> None:
        with self._translate_errors(), suppress(clients.get_ssm().exceptions.ParameterNotFound):
            clients.get_ssm().delete_parameter(Name=self._prefix + secret_id)
        with self._locks[hash(secret_id) % _LOCK_COUNT]:
            self._fetch_cached.cache_clear()

    def _fetch_secret(self, secret_id: str) -> str:
        response = clients.get_ssm().get_parameter(Name=self._prefix + secret_id, WithDecryption=True)
        return b64decode(response["Parameter"]["Value"].removeprefix(_ENCODING_PREFIX)).decode()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except clients.SDK_ERRORS as error:
            raise VaultUnavailableError(f"cannot use the SSM parameters under {self._prefix}: {error}") from error
