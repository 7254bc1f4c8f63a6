from datetime import UTC, datetime, timedelta

import pytest

from chalicelib.aws.sqs import SqsQueue, parse_message_ids
from chalicelib.local.sqlite.queue import SqliteQueue
from chalicelib.ports.queue import LEAD_SECONDS, QueueMessage

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def get_time(seconds):
    return NOW + timedelta(seconds=seconds)


@pytest.fixture(params=["sqlite", "sqs"])
def backend(request):
    """A queue, and a function that returns the message ids that are visible a given number of seconds after `NOW`."""
    if request.param == "sqlite":
        queue = SqliteQueue(request.getfixturevalue("database"))
        return queue, lambda seconds: sorted(queue.receive(get_time(seconds), 10_000).ids)
    aws = request.getfixturevalue("aws")

    def get_visible_ids(seconds):
        entries = [entry for batch in aws.list_requests("SendMessageBatch") for entry in batch["Entries"]]
        return sorted(
            message_id
            for entry in entries
            if entry["DelaySeconds"] <= seconds
            for message_id in parse_message_ids(entry["MessageBody"])
        )

    return SqsQueue(aws.queue_url), get_visible_ids


def test_message_becomes_visible_lead_time_before_due_time(backend):
    queue, get_visible_ids = backend
    queue.send([QueueMessage("a", get_time(60))], NOW)
    assert get_visible_ids(59 - LEAD_SECONDS) == []
    assert get_visible_ids(60 - LEAD_SECONDS) == ["a"]


def test_due_or_overdue_message_is_visible_immediately(backend):
    queue, get_visible_ids = backend
    queue.send(
        [QueueMessage("late", get_time(-3600)), QueueMessage("near", get_time(1)), QueueMessage("far", get_time(30))],
        NOW,
    )
    assert get_visible_ids(0) == ["late", "near"]


def test_burst_is_delivered_completely(backend):
    queue, get_visible_ids = backend
    ids = sorted(f'"é\t{index}' for index in range(2500))
    queue.send([QueueMessage(message_id, get_time(index % 3)) for index, message_id in enumerate(ids)], NOW)
    assert get_visible_ids(0) == ids


def test_sending_empty_list_is_allowed(backend):
    queue, get_visible_ids = backend
    queue.send([], NOW)
    assert get_visible_ids(900) == []
