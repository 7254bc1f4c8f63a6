"""Stores secrets in the vault together with the write that references them."""

import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated

from pydantic import Field

from chalicelib.domain.common import ids
from chalicelib.domain.common.errors import RequestError
from chalicelib.domain.common.model import validate_on_input
from chalicelib.engine.unit_of_work import UnitOfWork
from chalicelib.ports.vault import MAX_SECRET_BYTES, VaultUnavailableError
from chalicelib.services.common.request_context import RequestContext, run_transaction

log = logging.getLogger(__name__)


def _validate_secret_size(text: str) -> str:
    if len(text.encode()) > MAX_SECRET_BYTES:
        raise ValueError(f"is too long; use at most {MAX_SECRET_BYTES} bytes")
    return text


SecretValue = Annotated[str, Field(min_length=1), validate_on_input(_validate_secret_size)]


def commit_with_secrets[T](
    context: RequestContext,
    secrets: Mapping[str, str | None],
    build_unit: Callable[[dict[str, str]], tuple[UnitOfWork, T]],
) -> T:
    """Store `secrets` in the vault, then commit the unit of work that `build_unit` builds from their ids.

    The vault is written first, so a crash leaves an unreferenced secret rather than a dangling reference.
    """
    secret_ids = {}
    for name, value in secrets.items():
        if value:
            secret_ids[name] = ids.generate_id()
            context.runtime.vault.put(secret_ids[name], value)
    try:
        return run_transaction(context.runtime, lambda: build_unit(secret_ids))
    except RequestError:
        delete_secrets(context, secret_ids.values())
        raise


def is_secret_unchanged(context: RequestContext, secret_id: str | None, value: str | None) -> bool:
    """Return True if the vault holds `value` under `secret_id`.

    Resending a secret is then no change, so applying a manifest twice is idempotent.
    """
    return (context.runtime.vault.get(secret_id) if secret_id else None) == value


def delete_secrets(context: RequestContext, secret_ids: Iterable[str | None]) -> None:
    for secret_id in filter(None, secret_ids):
        try:
            context.runtime.vault.delete(secret_id)
        except VaultUnavailableError as error:
            log.warning("Cannot delete the unused secret %s from the vault: %s", secret_id, error)
