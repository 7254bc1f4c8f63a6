"""The port for storing secrets separately from the records that reference them."""

from typing import Protocol

from chalicelib.ports.errors import UnavailableError

MAX_SECRET_BYTES = 4096
"""The size limit of a standard SSM parameter."""


class VaultUnavailableError(UnavailableError):
    pass


class Vault(Protocol):
    """Stores immutable secrets. A new value gets a new alphanumeric id, so reads can be cached."""

    def put(self, secret_id: str, value: str) -> None: ...

    def get(self, secret_id: str) -> str | None: ...

    def delete(self, secret_id: str) -> None:
        """Delete the secret `secret_id` if it exists."""


def encode_secret(value: str) -> bytes:
    if len(content := value.encode()) > MAX_SECRET_BYTES:
        raise ValueError(f"a secret holds at most {MAX_SECRET_BYTES} bytes, not {len(content)}")
    return content
