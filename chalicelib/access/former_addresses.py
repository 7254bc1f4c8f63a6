"""Stores and finds the mail addresses that users no longer have."""

from collections.abc import Iterable
from itertools import batched

from chalicelib.domain.alerts.former_addresses import FormerAddress, FormerAddressMigration
from chalicelib.domain.jobs.audit import AuditItem
from chalicelib.domain.security.users import User
from chalicelib.ports.store import KeyRange, StoreUnavailableError, WriteOutcome
from chalicelib.store import history_queries, keys
from chalicelib.store.record_mapping import build_put, copy_version_from
from chalicelib.store.repository import Repository

_SCAN_BATCH_SIZE = 1000
_USER_ACTION_PREFIX = '"action":"user.'


def build_former_addresses(repository: Repository, user: User, new_address: str | None) -> list[FormerAddress]:
    """Return the records to write in the transaction that replaces the address of `user` with `new_address`."""
    address = (user.profile.email or "").lower()
    if address in {"", (new_address or "").lower()}:
        return []
    return [
        copy_version_from(
            repository.get(keys.FORMER_ADDRESSES.build_name_key(address)),
            FormerAddress(address=address, user_id=user.id),
        )
    ]


def find_former_addresses(repository: Repository, addresses: Iterable[str]) -> dict[str, FormerAddress]:
    """Return the records that exist for `addresses`, which must be in lower case."""
    _complete_migration(repository)
    return repository.get_many(keys.FORMER_ADDRESSES.build_name_key, addresses)


def _complete_migration(repository: Repository) -> None:
    """Derive the records that storage format 1 lacks from the audit log. An interrupted scan resumes where it ended."""
    migration = repository.get(keys.FORMER_ADDRESS_MIGRATION) or FormerAddressMigration()
    if migration.is_complete:
        return
    key_range = KeyRange(
        "", migration.index_sort_key or keys.MAX_KEY_SUFFIX, descending=True, page_size=_SCAN_BATCH_SIZE
    )
    for batch in batched(
        history_queries.search_audit_items(repository, key_range, [_USER_ACTION_PREFIX]), _SCAN_BATCH_SIZE
    ):
        for former_address in [_parse_former_address(repository, item) for _, item in batch if item]:
            # A conflict means that a later owner of the address is already stored.
            if former_address and repository.write([[build_put(former_address)]]) == [WriteOutcome.UNKNOWN]:
                raise StoreUnavailableError("the store did not confirm the write of a former address record")
        if _save_progress(repository, FormerAddressMigration(index_sort_key=batch[-1][0])):
            return
    _save_progress(repository, FormerAddressMigration(is_complete=True))


def _save_progress(repository: Repository, progress: FormerAddressMigration) -> bool:
    """Store `progress`, unless another process has completed the migration. Return True in that case."""
    stored = repository.get(keys.FORMER_ADDRESS_MIGRATION)
    if stored and stored.is_complete:
        return True
    repository.write([[build_put(copy_version_from(stored, progress))]])
    return False


def _parse_former_address(repository: Repository, item: AuditItem) -> FormerAddress | None:
    address = (item.before or {}).get("email")
    if item.action not in {"user.update", "user.delete"} or not address or not item.subject:
        return None
    entry = repository.get(keys.USER_NAMES.build_name_key(item.subject)) if item.action == "user.update" else None
    user = repository.get(keys.build_user_key(entry.user_id)) if entry else None
    # A user who was created after `item` only reuses the name.
    return FormerAddress(address=address.lower(), user_id=user.id if user and user.create_time <= item.time else None)
