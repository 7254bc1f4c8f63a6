import multiprocessing
import sqlite3
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import pytest

from chalicelib.local.sqlite.database import SqliteDatabase
from chalicelib.local.sqlite.queue import SqliteQueue
from chalicelib.local.sqlite.store import SqliteStore
from chalicelib.ports.queue import QueueMessage, QueueUnavailableError
from chalicelib.ports.store import Key, StoreUnavailableError, WriteOutcome
from tests.adapters.samples import KEY_A, KEY_B, build_put

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def run_pragma(database, statement):
    return database._writer.execute(f"PRAGMA {statement}").fetchall()[0][0]


def test_database_files_are_private(database):
    SqliteStore(database).write([[build_put(KEY_A)]])
    assert [path.stat().st_mode & 0o777 for path in database.path.parent.iterdir()] == [0o600] * 3


def test_items_persist_after_reopening(database):
    write = build_put(KEY_A)
    SqliteStore(database).write([[write]])
    database.close()
    with closing(SqliteDatabase(database.path)) as reopened:
        assert SqliteStore(reopened).read([KEY_A]) == [write.item]


def test_store_write_is_synchronous_after_unsynchronized_queue_write(database):
    for _ in range(2):
        SqliteQueue(database).send([QueueMessage("a", NOW)], NOW)
        assert run_pragma(database, "synchronous") == 1
        SqliteStore(database).write([[build_put(KEY_A)]])
        assert (run_pragma(database, "synchronous"), run_pragma(database, "journal_mode")) == (2, "wal")


def test_newer_schema_is_rejected(database):
    with closing(sqlite3.connect(database.path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(StoreUnavailableError, match=r"schema 99.*upgrade Slotwise"):
        SqliteDatabase(database.path)


def test_non_database_file_is_rejected(tmp_path):
    (tmp_path / "notes").write_text("Dear diary, " * 100)
    with pytest.raises(StoreUnavailableError, match="notes: file is not a database"):
        SqliteDatabase(tmp_path / "notes")


def test_closed_database_is_unavailable(database):
    database.close()
    with pytest.raises(StoreUnavailableError, match="closed"):
        SqliteStore(database).read([KEY_A])


def test_full_disk_fails_writes_until_space_is_freed(database, caplog):
    store, batch = SqliteStore(database), [[build_put(KEY_A)], [build_put(KEY_B, body="x" * 100_000)]]
    run_pragma(database, "max_page_count = 1")

    assert store.write(batch) == [WriteOutcome.UNKNOWN] * 2
    assert "free some space" in caplog.text
    assert store.read([KEY_A, KEY_B]) == [None, None]
    with pytest.raises(QueueUnavailableError, match="full"):
        SqliteQueue(database).send([QueueMessage(str(index), NOW) for index in range(5000)], NOW)

    run_pragma(database, "max_page_count = 100000")
    assert store.write(batch) == [WriteOutcome.COMMITTED] * 2


def test_locked_database_is_readable_and_writable_after_unlock(database, caplog):
    store = SqliteStore(database)
    run_pragma(database, "busy_timeout = 1")
    with closing(sqlite3.connect(database.path)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        assert store.write([[build_put(KEY_A)]]) == [WriteOutcome.UNKNOWN]
        assert "another process" in caplog.text
        assert store.read([KEY_A]) == [None]
        with pytest.raises(StoreUnavailableError, match="locked"):
            store.purge_expired(0)
    assert store.write([[build_put(KEY_A)]]) == [WriteOutcome.COMMITTED]


def open_and_write_keys(directory, barrier):
    outcomes = []
    for attempt in range(5):
        barrier.wait(60)
        with closing(SqliteDatabase(directory / str(attempt) / "slotwise.db")) as database:
            outcomes += [SqliteStore(database).write([[build_put(Key("p", str(index)))]])[0] for index in range(10)]
    return outcomes


def test_concurrent_processes_in_new_directory_commit_each_key_once(tmp_path):
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(4, context) as pool:
        results = list(pool.map(open_and_write_keys, [tmp_path] * 4, [manager.Barrier(4)] * 4))
    for outcomes in zip(*results, strict=True):
        assert (outcomes.count(WriteOutcome.COMMITTED), outcomes.count(WriteOutcome.CONFLICT)) == (1, 3)
