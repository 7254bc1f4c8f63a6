"""The repository, which provides typed reads and batched writes on a `Store`."""

import heapq
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from operator import attrgetter
from typing import Any

from pydantic import ValidationError

from chalicelib.domain.common.model import Record
from chalicelib.domain.resources.settings import InstallationSettings
from chalicelib.domain.runs.run import Run
from chalicelib.domain.schedules.calendars import Calendar
from chalicelib.domain.security.users import Token, User
from chalicelib.ports.store import (
    IndexEntry,
    Item,
    Key,
    KeyRange,
    Put,
    SearchFilter,
    Store,
    StoreUnavailableError,
    VersionCheck,
    Write,
    WriteOutcome,
)
from chalicelib.store import keys
from chalicelib.store.keys import MAX_KEY_SUFFIX, RecordCollection, RecordKey
from chalicelib.store.record_mapping import FORMAT_VERSION
from chalicelib.store.staging_store import StagingStore

log = logging.getLogger(__name__)


FULL_RANGE = KeyRange("", MAX_KEY_SUFFIX)


class CorruptRecordError(Exception):
    """An item's body is not a valid record, or an item that is never deleted is missing."""


class UnsupportedFormatError(Exception):
    """An item was written by a later release."""


class Repository:
    def __init__(self, store: Store) -> None:
        self._store = store

    def create_staging_store(self, *, include_history: bool) -> StagingStore:
        return StagingStore(self._store, include_history=include_history)

    def get[R: Record](self, record_key: RecordKey[R]) -> R | None:
        return self.get_batch([record_key])[0]

    def get_required[R: Record](self, record_key: RecordKey[R]) -> R:
        """Return a record that is never deleted, such as a job or cursor.

        Raise `CorruptRecordError` if it is missing.
        """
        if (record := self.get(record_key)) is None:
            raise CorruptRecordError(f"{record_key.key} is missing")
        return record

    def get_if_readable[R: Record](self, record_key: RecordKey[R]) -> tuple[str | None, R | None]:
        """Return the stored version and the record. The record is None if it is missing or cannot be decoded."""
        [item] = self._store.read([record_key.key])
        return (item.version, decode_if_readable(record_key.model, item)) if item else (None, None)

    def get_batch[R: Record](self, record_keys: Sequence[RecordKey[R]], *, strict: bool = True) -> list[R | None]:
        """Return the record, or None, for each of `record_keys`. Unless `strict` is set, a corrupt run is also None."""
        items = self._store.read([record_key.key for record_key in record_keys]) if record_keys else []
        decode = _decode_item if strict else _decode_unless_corrupt_run
        return [
            (_decode_cached if record_key.model in _CACHED_MODELS else decode)(record_key.model, item) if item else None
            for record_key, item in zip(record_keys, items, strict=True)
        ]

    def find_containing[R: Record](
        self, model: type[R], item_keys: Sequence[Key], search_terms: Iterable[str]
    ) -> dict[Key, R]:
        """Return the records whose bodies contain all `search_terms`, without decoding the others.

        An item of a later format is always decoded, because that format may serialize the terms differently.
        """
        items = [item for item in self._store.read(item_keys) if item]
        for search_term in search_terms:
            items = [item for item in items if search_term in item.body or item.format > FORMAT_VERSION]
        return {item.key: _decode_item(model, item) for item in items}

    def get_many[R: Record](
        self, build_key: Callable[[str], RecordKey[R]], names: Iterable[str], *, strict: bool = True
    ) -> dict[str, R]:
        """Return the existing records for `names`, by name. Duplicate names are read once."""
        if not (unique_names := list(dict.fromkeys(names))):
            return {}
        records = self.get_batch([build_key(name) for name in unique_names], strict=strict)
        return {name: record for name, record in zip(unique_names, records, strict=True) if record}

    def get_installation(self) -> InstallationSettings:
        return self.get(keys.INSTALLATION) or InstallationSettings()

    def find_failed_checks(self, checks: Collection[VersionCheck]) -> set[VersionCheck]:
        """Return the `checks` whose expected version differs from the stored version."""
        unique_checks = list(set(checks))
        versions = self._store.read_versions([check.key for check in unique_checks]) if unique_checks else []
        return {
            check for check, version in zip(unique_checks, versions, strict=True) if version != check.expected_version
        }

    def query_collections[R: Record](
        self, collections: Sequence[RecordCollection[R]], key_range: KeyRange = FULL_RANGE, *, strict: bool = False
    ) -> list[Iterator[R]]:
        """Return an iterator over each of `collections`, which must have the same record type.

        `key_range` excludes the collections' prefix. A corrupt run is skipped unless `strict` is set.
        """
        decode = _decode_item if strict else _decode_unless_corrupt_run
        item_iterators = self._query_items(collections, key_range)
        return [
            (record for item in items if (record := decode(collections[0].model, item))) for items in item_iterators
        ]

    def query_collection[R: Record](
        self, collection: RecordCollection[R], key_range: KeyRange = FULL_RANGE
    ) -> Iterator[R]:
        return self.query_collections([collection], key_range)[0]

    def query_merged[R: Record](
        self, collections: Sequence[RecordCollection[R]], key_range: KeyRange = FULL_RANGE
    ) -> Iterator[tuple[str, R]]:
        """Return the records of all `collections` merged by sort key, each with its unprefixed sort key."""
        items = heapq.merge(
            *self._query_items(collections, key_range), key=attrgetter("key.sort"), reverse=key_range.descending
        )
        return (
            (item.key.sort.removeprefix(collections[0].prefix), record)
            for item in items
            if (record := _decode_unless_corrupt_run(collections[0].model, item))
        )

    def query_if_readable[R: Record](
        self, collections: Sequence[RecordCollection[R]], key_range: KeyRange
    ) -> Iterator[tuple[str, R | None]]:
        """Return the same pairs as `query_merged` in ascending order, with None for each unreadable record."""
        model, prefix = collections[0].model, collections[0].prefix
        items = heapq.merge(*self._query_items(collections, key_range), key=attrgetter("key.sort"))
        return ((item.key.sort.removeprefix(prefix), decode_if_readable(model, item)) for item in items)

    def _query_items[R: Record](
        self, collections: Sequence[RecordCollection[R]], key_range: KeyRange
    ) -> list[Iterator[Item]]:
        if not collections:
            return []
        prefix = collections[0].prefix
        prefixed_range = key_range._replace(low=prefix + key_range.low, high=prefix + key_range.high)
        return self._store.query([collection.partition for collection in collections], prefixed_range)

    def find_search_texts(
        self, collections: Sequence[RecordCollection[Record]], search_filter: SearchFilter
    ) -> list[str]:
        return self._store.find_search_texts([collection.partition for collection in collections], search_filter)

    def query_index(self, partitions: Sequence[str], key_range: KeyRange = FULL_RANGE) -> Iterator[IndexEntry]:
        return self._store.query_index(partitions, key_range)

    def write(self, transactions: Sequence[Sequence[Write]]) -> list[WriteOutcome]:
        outcomes = self._store.write(transactions) if transactions else []
        if WriteOutcome.UNKNOWN not in outcomes:
            return outcomes
        # A write may have committed although its response was lost. Finding its version in the store proves the commit.
        commit_checks = {
            index: VersionCheck(put.key, put.item.version)
            for index, transaction in enumerate(transactions)
            for put in transaction
            if outcomes[index] is WriteOutcome.UNKNOWN and isinstance(put, Put)
        }
        try:
            failed_checks = self.find_failed_checks(commit_checks.values())
        except StoreUnavailableError:
            return outcomes
        committed_indexes = {index for index, check in commit_checks.items() if check not in failed_checks}
        return [
            WriteOutcome.COMMITTED if index in committed_indexes else outcome for index, outcome in enumerate(outcomes)
        ]

    def purge_expired(self, now: int) -> None:
        self._store.purge_expired(now)


def decode_if_readable[R: Record](model: type[R], item: Item) -> R | None:
    try:
        return _decode_item(model, item)
    except CorruptRecordError, UnsupportedFormatError:
        log.exception("Skipped the unreadable item %s", item.key)
        return None


def _decode_unless_corrupt_run[R: Record](model: type[R], item: Item) -> R | None:
    """Decode `item`, or return None if it is a corrupt run.

    A history is still useful without one run. Any other incomplete list, such as grants or dependents, would mislead.
    """
    try:
        return _decode_item(model, item)
    except CorruptRecordError:
        if model is not Run:
            raise
        log.error("Skipped the corrupt item %s", item.key)
        return None


def _decode_item[R: Record](model: type[R], item: Item) -> R:
    if item.format > FORMAT_VERSION:
        raise UnsupportedFormatError(
            f"{item.key} has format {item.format}, from a later release of Slotwise; upgrade this one"
        )
    try:
        # Inserting the version into the JSON text is much cheaper than copying the decoded model.
        return model.model_validate_json(f'{{"version":"{item.version}",{item.body[1:]}')
    except ValidationError as error:
        # The exception is not chained, because pydantic's message quotes the body, which may contain secrets.
        violations = (
            f"{violation['type']} at {'.'.join(map(str, violation['loc'])) or 'its top'}"
            for violation in error.errors()
        )
        raise CorruptRecordError(f"{item.key} is damaged: {', '.join(islice(violations, 3))}") from None


_CACHED_MODELS = frozenset({InstallationSettings, User, Token, Calendar})
"""The models whose decoding is cached, because nearly every request or batch reads them and they rarely change."""

_decode_cached: Callable[..., Any] = lru_cache(maxsize=256)(_decode_item)
