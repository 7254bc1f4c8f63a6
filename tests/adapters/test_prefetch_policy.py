"""Tests of the prefetch policy, configured to read 10 messages within the 2-second lead and 4 more in each earlier
second.
"""

from datetime import UTC, datetime, timedelta

import pytest

from chalicelib.local.sqlite.queue import VISIBILITY_TIMEOUT, SqliteQueue
from chalicelib.ports.queue import QueueMessage
from chalicelib.wiring.server import prefetch_policy

SLOT = datetime(2030, 1, 1, tzinfo=UTC)
MEMORY_LIMIT_BYTES = 160_000_000


def get_time(seconds):
    return SLOT + timedelta(seconds=seconds)


@pytest.fixture
def queue(database, monkeypatch):
    monkeypatch.setattr(prefetch_policy, "_BURST_THRESHOLD_COUNT", 10)
    monkeypatch.setattr(prefetch_policy, "_READS_PER_SECOND", 4)
    return SqliteQueue(database, lead_seconds=2)


def send_messages(queue, seconds):
    queue.send(
        [QueueMessage(f"{index}@{second}", get_time(second)) for index, second in enumerate(seconds)], get_time(-90)
    )


def count_received(queue, seconds, held_bytes=0):
    """Return the number of messages received at each offset in `seconds` at which the policy polls the queue."""
    policy = prefetch_policy.PrefetchPolicy(queue, MEMORY_LIMIT_BYTES * 16, get_time(-90))
    return {
        second: len(policy.receive(get_time(second), held_bytes).ids)
        for second in seconds
        if policy.get_wait_seconds(get_time(second), held_bytes) <= 0
    }


@pytest.mark.parametrize(("message_count", "first_read_second"), [(10, -2), (15, -3), (51, -12), (1000, -32)])
def test_larger_burst_is_prefetched_earlier(queue, message_count, first_read_second):
    send_messages(queue, [0] * message_count)
    assert min(count_received(queue, range(-90, 0))) == first_read_second


def test_prefetched_messages_are_not_redelivered_during_burst(queue):
    send_messages(queue, [0] * 200)
    assert count_received(queue, range(-90, 30)) == {-32: 125, -31: 75}


def test_messages_spread_over_time_are_not_prefetched(queue):
    send_messages(queue, [*range(10)] * 10)
    assert count_received(queue, range(-90, 0)) == {-2: 10, -1: 10}


def test_other_messages_are_received_on_time_and_first_during_prefetch(queue):
    send_messages(queue, [0] * 200 + [-30, -20])
    assert count_received(queue, range(-90, -9)) == {-32: 1, -31: 125, -30: 75, -22: 1, -20: 1, -10: 1}


def test_messages_prefetched_by_dead_worker_are_prefetched_again(queue):
    send_messages(queue, [0] * 200 + [-26])
    assert count_received(queue, range(-90, -27)) == {-32: 125, -31: 75, -28: 1}
    queue.reclaim_messages(get_time(-27))
    assert count_received(queue, range(-27, -15)) == {-27: 125, -26: 75, -16: 1}


def test_prefetch_reserves_memory_for_messages_due_earlier(queue):
    send_messages(queue, [0] * 100 + [-10])
    assert count_received(queue, range(-90, -2), held_bytes=MEMORY_LIMIT_BYTES * 0.95) == {-12: 1}
    assert count_received(queue, [-2], held_bytes=MEMORY_LIMIT_BYTES) == {}


def test_visibility_timeout_grows_with_backlog(queue):
    send_messages(queue, [0])
    assert count_received(queue, range(30), held_bytes=MEMORY_LIMIT_BYTES // 2) == {0: 1, VISIBILITY_TIMEOUT + 5: 1}
