"""Tombstones that distinguish a user's former mail address from an external address."""

from chalicelib.domain.common.model import Record


class FormerAddress(Record):
    """An address whose user was deleted or changed it."""

    address: str
    """The address in lower case."""
    user_id: str | None = None
    """The last user who had the address. It may be None if that user is deleted."""


class FormerAddressMigration(Record):
    """The progress of deriving `FormerAddress` records from the audit items of storage format 1."""

    index_sort_key: str | None = None
    """The audit items after this key have been scanned. The scan goes from the newest item to the oldest."""
    is_complete: bool = False
