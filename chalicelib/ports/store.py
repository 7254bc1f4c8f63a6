"""A key-value store with conditional writes and one sparse index."""

from collections.abc import Callable, Generator, Iterator, Sequence
from enum import Enum
from typing import NamedTuple, Protocol

from chalicelib.ports.errors import UnavailableError

MAX_TRANSACTION_ITEMS = 100
"""DynamoDB's limit on the items of one transaction."""


class StoreUnavailableError(UnavailableError):
    """The store did not respond, or rejected a write."""


class Key(NamedTuple):
    partition: str
    sort: str


class IndexKey(NamedTuple):
    """An item's key in the secondary index. Sort keys are ordered as text and need not be unique."""

    partition: str
    sort_key: str


class Item(NamedTuple):
    key: Key
    version: str
    format: int
    body: str
    """The record as compact JSON, which contains no control characters."""


class Put(NamedTuple):
    """Writes `item` if the stored version equals `expected_version`. None requires that no item exists.

    A version is a random token that is never reused. If `item.version` is already stored, this write therefore
    committed and only its response was lost.
    """

    item: Item
    expected_version: str | None
    index_key: IndexKey | None = None
    expire_time: int | None = None
    """The time, in seconds since the epoch, after which the store may delete the item."""
    search_text: str | None = None
    """One line of searchable text, which can be read without the item's body."""
    has_volatile_index_key: bool = False
    """Whether `index_key` changes every minute.

    A store that is billed for index writes may instead keep the item first in its index partition.
    """

    @property
    def key(self) -> Key:
        return self.item.key


class Delete(NamedTuple):
    """Deletes the item if its version equals `expected_version`. Deleting a missing item also commits."""

    key: Key
    expected_version: str


class VersionCheck(NamedTuple):
    """Aborts its transaction unless the stored version equals `expected_version`. None requires that no item exists."""

    key: Key
    expected_version: str | None


Write = Put | Delete | VersionCheck


class WriteOutcome(Enum):
    COMMITTED = "won"
    CONFLICT = "lost"
    """A condition failed or a concurrent write interfered. Nothing was written."""
    UNKNOWN = "unknown"
    """The store failed and logged the cause. The transaction was written either completely or not at all."""


SearchFilter = Sequence[Sequence[str]]
"""Groups of search terms. A search text matches if it contains at least one term of each group.

A filter has at most 100 terms in total, and no empty group.
"""


class KeyRange(NamedTuple):
    """The inclusive range of sort keys from `low` to `high`, in the table or the index. It is empty if `low > high`."""

    low: str
    high: str
    descending: bool = False
    page_size: int = 100
    """The number of results that the caller expects to consume. Further iteration fetches more pages."""
    search_filter: SearchFilter = ()
    """If not empty, a query returns only the items whose search text matches this filter."""
    shard: int | None = None
    """The only index shard to read. A store with a single shard returns the whole index."""


class IndexEntry(NamedTuple):
    """An item's row in the index. The row may be stale, so the item is authoritative."""

    sort_key: str
    key: Key


class Store(Protocol):
    """A thread-safe store. Failed reads raise `StoreUnavailableError`, and expired items may still be returned."""

    def read(self, keys: Sequence[Key]) -> list[Item | None]:
        """Return the latest item, or None, for each of `keys` in order. `keys` may contain duplicates."""

    def read_versions(self, keys: Sequence[Key]) -> list[str | None]:
        """Return the versions of the items that `read` would return. A store may override this to skip the bodies."""
        return [item.version if item else None for item in self.read(keys)]

    def write(self, transactions: Sequence[Sequence[Write]]) -> list[WriteOutcome]:
        """Apply each transaction atomically and durably, and return its outcome.

        A key may occur only once in a transaction. Transactions that share a key apply in some serial order or
        conflict.
        """

    def query(self, partitions: Sequence[str], key_range: KeyRange) -> list[Iterator[Item]]:
        """Return a lazy iterator for each partition over its latest items in `key_range`, ordered by sort key."""

    def find_search_texts(self, partitions: Sequence[str], search_filter: SearchFilter) -> list[str]:
        """Return all search texts in `partitions` that match `search_filter`, in any order."""

    def query_index(self, partitions: Sequence[str], key_range: KeyRange) -> Iterator[IndexEntry]:
        """Return a lazy iterator over the index entries of `partitions` in `key_range`, merged by sort key."""

    def purge_expired(self, now: int) -> None:
        """Delete a bounded number of expired items, unless the store expires items automatically."""


ScanItems = Callable[[], Generator[Put]]
"""Yields each item as the `Put` that would recreate it in an empty store, reading one page at a time."""
