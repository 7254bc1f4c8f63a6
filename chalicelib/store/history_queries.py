"""Queries for runs, deliveries and audit items through the index, newest first."""

import heapq
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from operator import itemgetter

from chalicelib.domain.alerts.deliveries import Delivery
from chalicelib.domain.common.model import Record
from chalicelib.domain.jobs.audit import AuditItem
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.states import OPEN_STATES, RunState
from chalicelib.ports.store import IndexEntry, KeyRange
from chalicelib.store import index_partitions, keys
from chalicelib.store.repository import Repository

_MAX_BATCH_SIZE = 500
_MAX_SEARCH_BATCH_SIZE = 1000
"""A batch of this size takes ten parallel reads on DynamoDB. On SQLite a larger batch is no faster."""


def query_runs(repository: Repository, states: Collection[RunState], key_range: KeyRange) -> Iterator[tuple[str, Run]]:
    """Yield the runs of all jobs that are indexed under `states`, each with its sort key.

    The index may be stale, so the caller must check each run's state.
    """
    partitions = [index_partitions.get_ended_partition(state) for state in states if state not in OPEN_STATES]
    waiting_entries: list[IndexEntry] = []
    if OPEN_STATES.intersection(states):
        partitions.append(index_partitions.STARTING)
        waiting_entries = [
            IndexEntry(index_partitions.build_run_sort_key(keys.parse_run_id(key)), key)
            for _, key in repository.query_index([index_partitions.WAITING])
        ]
    return _load_records(repository, Run, waiting_entries, repository.query_index(partitions, key_range), key_range)


def query_job_runs(repository: Repository, job_ids: Collection[str], key_range: KeyRange) -> Iterator[tuple[str, Run]]:
    """Yield the runs of `job_ids` with their sort keys, from the jobs' own partitions.

    Unlike `query_runs`, the cost does not depend on the number of runs of other jobs.
    """
    stamp_range = KeyRange(
        "",
        key_range.high.partition(" ")[0] + keys.MAX_KEY_SUFFIX,
        descending=True,
        page_size=key_range.page_size // len(job_ids) + 2,
    )
    history_groups = [
        repository.query_collections([get_collection(job_id) for job_id in job_ids], stamp_range)
        for get_collection in (keys.get_run_collection, keys.get_cell_collection)
    ]
    keyed_histories = (
        ((index_partitions.build_run_sort_key(run.id), run) for run in history) for history in chain(*history_groups)
    )
    return (
        keyed_run
        for keyed_run in heapq.merge(*keyed_histories, key=itemgetter(0), reverse=True)
        if keyed_run[0] <= key_range.high
    )


def query_deliveries(repository: Repository, key_range: KeyRange) -> Iterator[tuple[str, Delivery]]:
    pending_entries = [
        IndexEntry(key.partition, key) for _, key in repository.query_index([index_partitions.PENDING_DELIVERIES])
    ]
    return _load_records(
        repository,
        Delivery,
        pending_entries,
        repository.query_index([index_partitions.ENDED_DELIVERIES], key_range),
        key_range,
    )


def query_audit_items(repository: Repository, key_range: KeyRange) -> Iterator[tuple[str, AuditItem]]:
    return _load_records(
        repository, AuditItem, [], repository.query_index([index_partitions.AUDIT], key_range), key_range
    )


def search_audit_items(
    repository: Repository, key_range: KeyRange, search_terms: Collection[str]
) -> Iterator[tuple[str, AuditItem | None]]:
    """Yield each audit item in `key_range` with its sort key, or None in place of an item that lacks `search_terms`.

    The caller counts the None results towards the number of items that one page may examine.
    """
    for entries in _iterate_batches(
        repository.query_index([index_partitions.AUDIT], key_range), key_range.page_size, _MAX_SEARCH_BATCH_SIZE
    ):
        matches = repository.find_containing(AuditItem, [key for _, key in entries], search_terms)
        yield from [(sort_key, matches.get(key)) for sort_key, key in entries]


def _load_records[R: Record](
    repository: Repository,
    model: type[R],
    unordered_entries: list[IndexEntry],
    ordered_entries: Iterable[IndexEntry],
    key_range: KeyRange,
) -> Iterator[tuple[str, R]]:
    entries_in_range = sorted(
        (entry for entry in unordered_entries if key_range.low <= entry.sort_key <= key_range.high), reverse=True
    )
    previous_entry = None
    for entries in _iterate_batches(
        iter(heapq.merge(entries_in_range, ordered_entries, reverse=True)), key_range.page_size
    ):
        loaded_records = repository.get_batch([keys.RecordKey(model, entry.key) for entry in entries], strict=False)
        for entry, record in zip(entries, loaded_records, strict=True):
            # A record that is moving between index partitions may appear in both.
            if record and entry != previous_entry:
                yield entry.sort_key, record
            previous_entry = entry


def _iterate_batches(
    entries: Iterator[IndexEntry], size: int, max_size: int = _MAX_BATCH_SIZE
) -> Iterator[list[IndexEntry]]:
    """Yield `entries` in batches that grow from `size` to `max_size`.

    A caller that reads past the first page is filtering, and each batch costs a round trip on DynamoDB.
    """
    while batch := list(islice(entries, size)):
        yield batch
        size = min(size * 4, max_size)
