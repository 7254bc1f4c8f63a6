"""An overlay store that caches reads from an underlying store and stages writes in memory."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from chalicelib.ports.store import (
    IndexEntry,
    Item,
    Key,
    KeyRange,
    Put,
    SearchFilter,
    Store,
    VersionCheck,
    Write,
    WriteOutcome,
)
from chalicelib.store import keys

_JOB_PARTITION_PREFIX = keys.get_run_collection("").partition
_AUDIT_PREFIX = keys.get_audit_collection("").prefix
_PARTITION_RANGE = KeyRange("", keys.MAX_KEY_SUFFIX, page_size=1000)


class StagingStore(Store):
    """A single-threaded overlay. Without `include_history` jobs appear to have no runs, which saves a query per job.

    Queries of the index, of search texts and of a job's audit items go directly to the underlying store.
    """

    def __init__(self, store: Store, *, include_history: bool) -> None:
        self._store, self._include_history = store, include_history
        self._items: defaultdict[str, dict[str, Item | None]] = defaultdict(dict)
        self._loaded_partitions: set[str] = set()
        self.journal: list[Sequence[Write]] = []

    def read(self, keys: Sequence[Key]) -> list[Item | None]:
        items = self._items
        if uncached_keys := [key for key in keys if key.sort not in items[key.partition]]:
            for key, item in zip(uncached_keys, self._store.read(uncached_keys), strict=True):
                items[key.partition][key.sort] = item
        return [items[partition][sort_key] for partition, sort_key in keys]

    def write(self, transactions: Sequence[Sequence[Write]]) -> list[WriteOutcome]:
        """Stage `transactions` and report each as committed. The underlying store checks their conditions later."""
        self.journal += transactions
        for transaction in transactions:
            for write in transaction:
                if not isinstance(write, VersionCheck):
                    partition, sort_key = write.key
                    self._items[partition][sort_key] = write.item if isinstance(write, Put) else None
        return [WriteOutcome.COMMITTED] * len(transactions)

    def query(self, partitions: Sequence[str], key_range: KeyRange) -> list[Iterator[Item]]:
        if key_range.search_filter or key_range.low.startswith(_AUDIT_PREFIX):
            return self._store.query(partitions, key_range)
        if partitions[0].startswith(
            _JOB_PARTITION_PREFIX
        ):  # Run histories are too large to cache, and no edit reads back the runs that it wrote.
            return self._store.query(partitions, key_range) if self._include_history else [iter(()) for _ in partitions]
        if uncached_partitions := [partition for partition in partitions if partition not in self._loaded_partitions]:
            for partition, items in zip(
                uncached_partitions, self._store.query(uncached_partitions, _PARTITION_RANGE), strict=True
            ):
                self._items[partition] = {item.key.sort: item for item in items} | self._items[partition]
            self._loaded_partitions.update(uncached_partitions)
        return [self._query_cached_items(partition, key_range) for partition in partitions]

    def find_search_texts(self, partitions: Sequence[str], search_filter: SearchFilter) -> list[str]:
        return self._store.find_search_texts(partitions, search_filter)

    def query_index(self, partitions: Sequence[str], key_range: KeyRange) -> Iterator[IndexEntry]:
        return self._store.query_index(partitions, key_range)

    def purge_expired(self, now: int) -> None:
        """Do nothing, because staged items do not expire."""

    def _query_cached_items(self, partition: str, key_range: KeyRange) -> Iterator[Item]:
        items = (
            item
            for sort_key, item in self._items[partition].items()
            if item and key_range.low <= sort_key <= key_range.high
        )
        return iter(sorted(items, reverse=key_range.descending))
