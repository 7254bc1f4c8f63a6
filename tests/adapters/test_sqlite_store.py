from contextlib import contextmanager

import pytest

from chalicelib.local.sqlite.store import MAX_PURGE_COUNT, SqliteStore
from chalicelib.ports.store import Delete, IndexKey, Key, KeyRange, StoreUnavailableError, WriteOutcome
from tests.adapters.samples import FULL_RANGE, KEY_A, KEY_B, build_put, to_transactions


@pytest.fixture
def store(database):
    return SqliteStore(database)


@contextmanager
def trace_statements(database):
    statements = []
    with database.open_reader(StoreUnavailableError) as connection:
        connection.set_trace_callback(statements.append)
        database._writer.set_trace_callback(statements.append)
        yield statements
        connection.set_trace_callback(None)
        database._writer.set_trace_callback(None)


def build_puts(count, **options):
    return [build_put(Key("p", f"{index:05}"), **options) for index in range(count)]


def test_transaction_sees_earlier_transactions_of_batch(store):
    first, last = build_put(KEY_A), build_put(KEY_A)
    assert store.write([[first], [Delete(KEY_A, first.item.version)], [last]]) == [WriteOutcome.COMMITTED] * 3
    assert store.read([KEY_A]) == [last.item]


def test_batch_may_exceed_one_statement(store):
    puts = build_puts(5000)
    assert set(store.write(to_transactions(puts))) == {WriteOutcome.COMMITTED}
    assert store.read([write.key for write in puts]) == [write.item for write in puts]
    store.write(to_transactions(Delete(write.key, write.item.version) for write in puts))
    assert list(store.query(["p"], FULL_RANGE)[0]) == []


def test_batch_uses_constant_statement_count(database, store):
    puts = build_puts(500)
    with trace_statements(database) as statements:
        store.write([*to_transactions(puts), [Delete(KEY_A, "gone")]])
        store.read([write.key for write in puts])
    assert [statement.split()[0] for statement in statements] == ["BEGIN", "WITH", "INSERT", "DELETE", "COMMIT", "WITH"]


def test_no_statement_scans_or_sorts_items(database, store):
    with trace_statements(database) as statements:
        store.write([*to_transactions(build_puts(3, index_key=IndexKey("due", "1"))), [Delete(KEY_A, "gone")]])
        store.read([KEY_A, KEY_B])
        store.purge_expired(0)
        for key_range in (KeyRange("0", "9", page_size=1), KeyRange("0", "9", descending=True, page_size=1)):
            list(store.query(["p", "q"], key_range)[0])
            list(store.query_index(["due"], key_range))
    with database.open_reader(StoreUnavailableError) as connection:
        steps = [row[-1] for statement in statements for row in connection.execute(f"EXPLAIN QUERY PLAN {statement}")]
    assert [
        step for step in steps if any(marker in step for marker in ("SCAN items", "TEMP B-TREE", "AUTOMATIC"))
    ] == []


def test_partially_read_query_does_not_block_checkpoint(database, store):
    store.write(to_transactions(build_puts(10)))
    [items] = store.query(["p"], FULL_RANGE._replace(page_size=2))
    next(items)
    with database.open_reader(StoreUnavailableError) as connection:
        assert connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall() == [(0, 0, 0)]


def test_purge_is_bounded(store):
    store.write(to_transactions(build_puts(MAX_PURGE_COUNT + 1, expire_time=99)))
    store.purge_expired(100)
    assert len(list(store.query(["p"], FULL_RANGE)[0])) == 1
