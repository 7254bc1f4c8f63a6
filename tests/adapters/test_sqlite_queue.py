import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from chalicelib.local.sqlite.database import SqliteDatabase
from chalicelib.local.sqlite.queue import VISIBILITY_TIMEOUT, SqliteQueue
from chalicelib.ports.queue import QueueMessage

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def get_time(seconds):
    return NOW + timedelta(seconds=seconds)


@pytest.fixture
def queue(database):
    return SqliteQueue(database)


def test_each_acknowledged_receipt_deletes_only_its_own_ids(queue):
    queue.send([QueueMessage(name, NOW) for name in "abc"], NOW)
    first, second, third = (queue.receive(NOW, 1) for _ in range(3))
    queue.acknowledge(first, second, third._replace(receipt=first.receipt))
    assert queue.receive(get_time(60), 10).ids == third.ids


def test_messages_are_received_in_due_time_order(queue):
    queue.send([QueueMessage("a", get_time(-1)), QueueMessage("b", get_time(-2)), QueueMessage("c", get_time(-3))], NOW)
    assert queue.receive(NOW, 0).ids == []
    assert queue.receive(NOW, 2).ids == ["c", "b"]
    assert queue.receive(NOW, 2).ids == ["a"]


def test_resending_id_replaces_message(queue):
    queue.send([QueueMessage("a", NOW)], NOW)
    queue.send([QueueMessage("a", get_time(60))], NOW)
    assert queue.receive(NOW, 10).ids == []
    assert queue.receive(get_time(60), 10).ids == ["a"]


def test_message_is_redelivered_until_acknowledged(queue):
    queue.send([QueueMessage("a", NOW)], NOW)
    queue.receive(NOW, 10)
    assert queue.receive(get_time(VISIBILITY_TIMEOUT - 1), 10).ids == []
    redelivered = queue.receive(get_time(VISIBILITY_TIMEOUT), 10)
    assert redelivered.ids == ["a"]
    queue.acknowledge(redelivered)
    assert queue.receive(get_time(3600), 10).ids == []


def test_acknowledgement_keeps_resent_message(queue):
    queue.send([QueueMessage("a", NOW), QueueMessage("b", NOW)], NOW)
    received = queue.receive(NOW, 10)
    queue.send([QueueMessage("a", get_time(30))], NOW)
    queue.acknowledge(received)
    assert queue.receive(get_time(30), 10).ids == ["a"]


def test_idle_receiver_needs_no_write_lock(database, queue):
    queue.send([QueueMessage("a", get_time(60))], NOW)
    with closing(sqlite3.connect(database.path)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        queue.acknowledge(queue.receive(NOW, 10))


def test_concurrent_receivers_never_share_message(database, queue):
    ids = [f"{index:03}" for index in range(200)]
    queue.send([QueueMessage(message_id, NOW) for message_id in ids], NOW)

    def receive_ids(_):
        with closing(SqliteDatabase(database.path)) as thread_database:
            return SqliteQueue(thread_database).receive(NOW, 10).ids

    with ThreadPoolExecutor(4) as pool:
        assert sorted(message_id for batch_ids in pool.map(receive_ids, range(25)) for message_id in batch_ids) == ids
