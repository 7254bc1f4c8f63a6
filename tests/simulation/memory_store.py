"""An in-memory implementation of the store contract, with an index that can lag and a journal of all writes."""

import heapq
import logging
import threading
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict, deque
from operator import itemgetter
from typing import NamedTuple

from chalicelib.ports.store import MAX_TRANSACTION_ITEMS, Delete, IndexEntry, Key, Put, Store, WriteOutcome

log = logging.getLogger(__name__)


class JournalEntry(NamedTuple):
    time: float
    key: Key
    body: str | None


class MemoryStore(Store):
    def __init__(self, get_time=lambda: 0.0, get_index_lag=lambda: 0.0):
        self.journal = []
        self._get_time, self._get_index_lag = get_time, get_index_lag
        self._puts = {}
        self._partitions, self._index_partitions = defaultdict(list), defaultdict(list)
        self._pending_index_updates = deque()
        self._lock = threading.Lock()

    def read(self, keys):
        return [put and put.item for put in map(self._puts.get, keys)]

    def write(self, transactions):
        with self._lock:
            return [self._apply_transaction(transaction) for transaction in transactions]

    def query(self, partitions, key_range, before_next_page=lambda: None):
        def query_partition(partition):
            def fetch_rows(rows):
                return [self._puts[key] for _, key in rows]

            puts = _paginate_rows(self._partitions[partition], key_range, fetch_rows, before_next_page)
            return (put.item for put in puts if _matches_filter(put.search_text, key_range.search_filter))

        return [query_partition(partition) for partition in partitions]

    def find_search_texts(self, partitions, search_filter):
        search_texts = (
            self._puts[key].search_text for partition in partitions for _, key in self._partitions[partition]
        )
        return [
            search_text
            for search_text in search_texts
            if search_text is not None and _matches_filter(search_text, search_filter)
        ]

    def query_index(self, partitions, key_range, before_next_page=lambda: None):
        while self._pending_index_updates and self._pending_index_updates[0][0] <= self._get_time():
            _, key, old, new = self._pending_index_updates.popleft()
            if old:
                _remove_row(self._index_partitions[old.partition], IndexEntry(old.sort_key, key))
            if new:
                insort(self._index_partitions[new.partition], IndexEntry(new.sort_key, key))
        entries = [
            _paginate_rows(self._index_partitions[partition], key_range, list, before_next_page)
            for partition in dict.fromkeys(partitions)
        ]
        return iter(heapq.merge(*entries, reverse=key_range.descending))

    def purge_expired(self, now):
        """Delete nothing, like DynamoDB, whose TTL deletion can take days."""

    def _apply_transaction(self, transaction):
        keys = [write.key for write in transaction]
        if len(set(keys)) < len(keys) or len(keys) > MAX_TRANSACTION_ITEMS:
            log.error("The transaction that starts with item %s is malformed", keys[0])
            return WriteOutcome.UNKNOWN
        conditions_hold = True
        for write, item in zip(transaction, self.read(keys), strict=True):
            version = item and item.version
            if isinstance(write, Put) and version == write.item.version:
                return WriteOutcome.COMMITTED
            conditions_hold &= version == write.expected_version or (item is None and isinstance(write, Delete))
        if not conditions_hold:
            return WriteOutcome.CONFLICT
        for key, write in zip(keys, transaction, strict=True):
            if isinstance(write, Put):
                self._replace_item(key, write)
            elif isinstance(write, Delete) and key in self._puts:
                self._replace_item(key, None)
        return WriteOutcome.COMMITTED

    def _replace_item(self, key, new):
        old = self._puts.pop(key, None)
        if new:
            self._puts[key] = new
        if not (old and new):
            (insort if new else _remove_row)(self._partitions[key.partition], (key.sort, key))
        if (index_keys := (_get_index_key(old), _get_index_key(new)))[0] != index_keys[1]:
            self._pending_index_updates.append((self._get_time() + self._get_index_lag(), key, *index_keys))
        self.journal.append(JournalEntry(self._get_time(), key, new and new.item.body))


def _get_index_key(put):
    """Return the index key of `put`. As on DynamoDB, a volatile index key sorts first in its partition."""
    return put and (put.index_key._replace(sort_key="") if put.has_volatile_index_key else put.index_key)


def _paginate_rows(rows, key_range, fetch_rows, before_next_page):
    """Fetch the first page immediately, and each later page from the state of `rows` when iteration reaches it."""
    page_size = max(key_range.page_size, 1)

    def get_page_after(last_row):
        low, high = (
            bisect_left(rows, key_range.low, key=itemgetter(0)),
            bisect_right(rows, key_range.high, key=itemgetter(0)),
        )
        if key_range.descending:
            high = bisect_left(rows, last_row) if last_row else high
            return rows[max(low, high - page_size) : high][::-1]
        low = bisect_right(rows, last_row) if last_row else low
        return rows[low : min(high, low + page_size)]

    def iterate_pages(page, first_results):
        yield from first_results
        while len(page) == page_size:
            before_next_page()
            page = get_page_after(page[-1])
            yield from fetch_rows(page)

    first_page = get_page_after(None)
    return iterate_pages(first_page, fetch_rows(first_page))


def _remove_row(rows, row):
    del rows[bisect_left(rows, row)]


def _matches_filter(search_text, search_filter):
    return all(any(text in (search_text or "") for text in alternatives) for alternatives in search_filter)
