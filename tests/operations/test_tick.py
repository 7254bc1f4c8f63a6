from datetime import timedelta
from unittest.mock import Mock

import pytest

from chalicelib.domain.common import ids
from chalicelib.domain.data.datasources import CleanupRecord
from chalicelib.domain.resources.settings import TimeZoneMigration
from chalicelib.engine.scheduling import tick
from chalicelib.ports.blobs import BlobStoreUnavailableError
from chalicelib.ports.store import Item, Key, Put, StoreUnavailableError
from chalicelib.store import keys
from chalicelib.store.record_mapping import build_put
from tests.support.harness import format_time, open_harness, parse_time


def corrupt_item(harness, record_key):
    [item] = harness.store.read([record_key.key])
    harness.store.write([[Put(item._replace(version="spoilt", body='{"nonsense":1}'), item.version)]])


def set_berlin_zone_without_migration(harness):
    installation, now = harness.runtime.repository.get_installation(), harness.clock.now()
    updated_installation = installation.apply_settings(installation.settings.copy_with(time_zone="Europe/Berlin"), now)
    harness.store.write([[build_put(updated_installation), build_put(TimeZoneMigration(due_time=now))]])


def test_overloaded_tick_dispatches_shards_and_dispatch_terminates(harness, monkeypatch):
    monkeypatch.setattr(tick, "_BATCH_SIZE", 2)
    job_ids = [harness.create_job("59 8 * * *", f"job-{index}")["id"] for index in range(7)]
    harness.set_time("08:57:20")
    harness.store.run_before_write("QUEUED", lambda: harness.clock.advance(seconds=9))
    harness.run_tick()
    shard_ids = [f"shard-{index}" for index in range(harness.runtime.limits.shard_count)]
    assert [message.id for message in harness.queue.sent_messages[2:]] == shard_ids

    harness.run_until("08:59:10", ticks=False)
    assert harness.target.call_times == [parse_time("08:59")] * 7
    assert len([message for message in harness.queue.sent_messages if message.id in job_ids]) == 5
    assert harness.backend.get_next_message_time() is None

    sent_count = len(harness.queue.sent_messages)
    assert harness.deliver_messages(*shard_ids, "shard-999", "shard-x") == set()
    assert len(harness.queue.sent_messages) == sent_count


def test_aws_tick_dispatches_burst_without_claiming(tmp_path, monkeypatch):
    monkeypatch.setattr(tick, "_BATCH_SIZE", 1)
    with open_harness("moto", tmp_path) as harness:
        for index in range(5):
            harness.create_job("59 8 * * *", f"job-{index}")
        harness.set_time("08:57:20")
        harness.run_tick()
        assert [message.id for message in harness.queue.sent_messages] == ["shard-0", "shard-1"]
        harness.run_until("08:59:10", ticks=False)
        assert harness.target.call_times == [parse_time("08:59")] * 5


@pytest.mark.parametrize("corrupt_record", ["card", "heartbeat", "job"])
def test_corrupt_item_does_not_stall_time_zone_migration(sqlite_harness, corrupt_record):
    harness = sqlite_harness
    first_job = harness.create_job("0 12 * * *", "a", alert={"lateAfter": "1h"})
    harness.create_job("0 12 * * *", "b")
    harness.run_tick()
    corrupt_item(
        harness,
        {
            "card": keys.build_job_summary_key("a"),
            "heartbeat": keys.HEARTBEAT,
            "job": keys.build_job_key(first_job["id"]),
        }[corrupt_record],
    )
    set_berlin_zone_without_migration(harness)
    harness.run_until("08:57:30")
    assert harness.runtime.repository.get(keys.ZONE_CHANGE) is None
    assert harness.admin.get("/health")["lastTickAgeSeconds"] == 10
    harness.set_time("10:59")
    harness.run_until("11:01")
    assert [run["scheduledTime"] for run in harness.list_runs("b")] == [format_time("11:00")]


def test_maintenance_continues_after_failure_and_reraises_error(sqlite_harness):
    harness = sqlite_harness
    job = harness.create_job("0 12 * * *")
    harness.store.write([[build_put(CleanupRecord(id="old", due_time=harness.clock.now()))]])
    set_berlin_zone_without_migration(harness)
    harness.store.purge_expired = Mock(side_effect=StoreUnavailableError("the disk is full"))
    with pytest.raises(StoreUnavailableError, match="disk is full"):
        harness.run_tick()
    assert harness.runtime.repository.get_required(keys.build_cursor_key(job["id"])).next_slot == parse_time("11:00")
    assert harness.runtime.repository.get(keys.build_cleanup_key("old")) is None


def test_failed_blob_deletion_does_not_block_later_cleanup(sqlite_harness, monkeypatch):
    harness = sqlite_harness
    monkeypatch.setattr(tick, "_BATCH_SIZE", 1)
    harness.store.write(
        [[build_put(CleanupRecord(id=name, due_time=harness.clock.now(), blob_keys=[name]))] for name in "ab"]
    )
    harness.replace_ports(blobs=Mock(delete=Mock(side_effect=[BlobStoreUnavailableError("denied"), None])))
    with pytest.raises(BlobStoreUnavailableError):
        harness.run_tick()
    assert list(harness.runtime.repository.get_many(keys.build_cleanup_key, "ab")) == ["a"]


def test_tick_that_fails_to_claim_records_no_heartbeat(sqlite_harness, monkeypatch):
    sqlite_harness.create_job("59 8 * * *")
    sqlite_harness.set_time("08:58")
    monkeypatch.setattr(tick, "claim_slots", Mock(side_effect=StoreUnavailableError("throttled")))
    with pytest.raises(StoreUnavailableError):
        sqlite_harness.run_tick()
    assert sqlite_harness.admin.get("/health")["lastTickAgeSeconds"] is None


def test_purge_removes_10000_items_but_not_near_minute_boundary(sqlite_harness):
    harness, expired_keys = sqlite_harness, [Key("old", f"{index:05}") for index in range(10_000)]
    harness.store.write([[Put(Item(key, ids.generate_id(), 1, "{}"), None, expire_time=1)] for key in expired_keys])

    def count_items_after_ticks(start_time, end_time):
        harness.set_time(start_time)
        while harness.clock.now() < parse_time(end_time):
            harness.run_tick()
            harness.clock.time += timedelta(seconds=2)
        return sum(map(bool, harness.store.read(expired_keys)))

    assert count_items_after_ticks("08:55:50", "08:56:10") == 10_000
    assert count_items_after_ticks("08:56:10", "08:56:20") == 0
