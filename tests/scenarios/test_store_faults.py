from contextlib import suppress

import pytest

from chalicelib.domain.runs.states import RunState
from chalicelib.ports.errors import UnavailableError
from chalicelib.ports.store import IndexKey, Put
from chalicelib.store import index_partitions, keys
from chalicelib.store.record_mapping import FORMAT_VERSION
from chalicelib.store.repository import FULL_RANGE
from tests.support.harness import TARGET_URL, ApiTestClient, parse_time

SINGLE_SUCCESS = [("08:58", "SUCCEEDED")]


@pytest.mark.parametrize("hook_name", ["run_before_write", "run_after_write"])
@pytest.mark.parametrize("write_substring", ["QUEUED", "'cursor'"])
def test_racing_ticks_create_one_run(harness, hook_name, write_substring):
    harness.create_job("58 8 * * *")
    getattr(harness.store, hook_name)(write_substring, harness.run_tick)
    harness.run_until("08:59")
    assert (harness.get_history(), harness.target.call_times) == (SINGLE_SUCCESS, [parse_time("08:58")])


def test_delayed_claim_does_not_repeat_completed_run(harness):
    harness.create_job("58 8 * * *")
    harness.store.run_before_write("QUEUED", lambda: harness.run_until("08:58:10"))
    harness.run_until("08:59")
    assert (harness.get_history(), harness.target.call_count) == (SINGLE_SUCCESS, 1)


@pytest.mark.parametrize("write_substring", ["QUEUED", "'cursor'", "RUNNING", "SUCCEEDED"])
def test_write_with_lost_response_takes_effect_once(harness, write_substring):
    harness.create_job("58 8 * * *")
    harness.store.drop_response(write_substring)
    harness.run_until("08:59")
    assert (harness.get_history(), harness.target.call_times) == (SINGLE_SUCCESS, [parse_time("08:58")])


@pytest.mark.parametrize("harness", ["moto"], indirect=True)
def test_botocore_retry_of_committed_start_is_not_a_conflict(harness):
    harness.create_job("58 8 * * *")
    harness.store.run_before_write("RUNNING", lambda: harness.backend.aws.drop_response("PutItem"))
    harness.run_until("08:59")
    assert (harness.get_history(), harness.target.call_times) == (SINGLE_SUCCESS, [parse_time("08:58")])


def test_stale_index_entries_repeat_no_run(harness):
    harness.create_job("57,58 8 * * *")
    with harness.store.freeze_index([index_partitions.CURSORS, index_partitions.STARTING], FULL_RANGE):
        harness.run_until("09:02")
    assert harness.target.call_times == [parse_time("08:57"), parse_time("08:58")]
    assert harness.get_history() == [("08:57", "SUCCEEDED"), *SINGLE_SUCCESS]


def test_index_lag_only_delays_run(harness):
    with harness.store.freeze_index([index_partitions.CURSORS], FULL_RANGE):
        harness.create_job("58 8 * * *")
        harness.run_until("08:58:10")
    harness.run_until("08:59")
    assert (harness.get_history(), harness.target.call_times) == (SINGLE_SUCCESS, [parse_time("08:58:20")])


def corrupt_item(harness, record_key, index_key=None, **fields):
    [item] = harness.backend.store.read([record_key.key])
    harness.backend.store.write(
        [[Put(item._replace(body='{"torn":', version="torn", **fields), item.version, index_key)]]
    )


@pytest.mark.parametrize("record_type", ["cursor", "job", "run"])
def test_corrupt_item_does_not_affect_other_jobs(harness, record_type, caplog):
    jobs = [harness.create_job("56,58 8 * * *", name=name) for name in "abc"]
    record_key = (
        keys.build_run_key(harness.queue.sent_messages[1].id)
        if record_type == "run"
        else getattr(keys, f"build_{record_type}_key")(jobs[1]["id"])
    )
    index_key = {
        "cursor": IndexKey(index_partitions.CURSORS, "2030"),
        "run": IndexKey(index_partitions.STARTING, "2030"),
    }.get(record_type)
    corrupt_item(harness, record_key, index_key)
    harness.run_until("08:58:10")
    assert harness.get_history("a") == harness.get_history("c") == [("08:56", "SUCCEEDED"), *SINGLE_SUCCESS]
    assert jobs[1]["id"] in caplog.text


CORRUPT_RUN = ("08:56", "FAILED", "internal-error")


def test_corrupt_claimed_run_fails_and_job_continues(sqlite_harness):
    harness = sqlite_harness
    harness.create_job("56,58 8 * * *", onlyOneInstance=True)
    corrupt_item(
        harness,
        keys.build_run_key(harness.queue.sent_messages[0].id),
        IndexKey(index_partitions.STARTING, index_partitions.build_time_sort_key(parse_time("08:56"))),
    )
    harness.run_until("08:57:30")
    assert (harness.get_history(), harness.get_job()["failing"]) == ([CORRUPT_RUN], True)
    harness.run_until("08:58:10")
    assert (harness.get_history(), harness.target.slots) == ([CORRUPT_RUN, *SINGLE_SUCCESS], ["08:58"])


def test_corrupt_ended_run_does_not_block_reconciliation(sqlite_harness):
    harness = sqlite_harness
    harness.create_job("56 * * * *", runMissedJob=True)
    harness.run_until("08:56:10")
    corrupt_item(harness, keys.build_run_key(harness.list_runs()[0]["id"]))
    harness.set_time("11:30")
    harness.run_until("11:31")
    assert harness.get_history() == [CORRUPT_RUN, ("09:56", "MISSED", "missed"), ("10:56", "SUCCEEDED")]


def test_worker_claim_repairs_corrupt_run(sqlite_harness):
    harness = sqlite_harness
    job = harness.create_job("56 * * * *", runMissedJob=True)
    harness.run_until("08:56:10")
    corrupt_item(harness, keys.build_run_key(harness.list_runs()[0]["id"]))
    harness.set_time("10:30")
    harness.deliver_messages(job["id"])
    harness.drain_queue()
    assert harness.get_history() == [CORRUPT_RUN, ("09:56", "SUCCEEDED")]


@pytest.mark.parametrize(
    "fields",
    [{"onlyOneInstance": True}, {"httpTarget": {"url": TARGET_URL, "body": "{{slotwise.lastSuccess}}"}}],
    ids=["lock", "values"],
)
def test_corrupt_ended_run_does_not_delay_next_slot(sqlite_harness, fields):
    harness = sqlite_harness
    harness.create_job("56,58 8 * * *", **fields)
    harness.run_until("08:56:10")
    corrupt_item(harness, keys.build_run_key(harness.list_runs()[0]["id"]))
    harness.run_until("08:58:10")
    assert harness.target.call_times == [parse_time("08:56"), parse_time("08:58")]


def test_lists_omit_corrupt_ended_run(sqlite_harness, caplog):
    harness = sqlite_harness
    harness.create_job("56,57,58 8 * * *", folder="Sales")
    viewer = harness.create_user("vera", ("VIEW", "Sales"))
    harness.run_until("08:58:10")
    first_id, corrupt_id, last_id = (run["id"] for run in harness.list_runs())
    corrupt_item(
        harness,
        keys.build_run_key(corrupt_id),
        IndexKey(
            index_partitions.get_ended_partition(RunState.SUCCEEDED), index_partitions.build_run_sort_key(corrupt_id)
        ),
    )
    for client in harness.admin, viewer:
        for path in "/runs", "/jobs/job/runs":
            assert [run["id"] for run in client.list_all(path, pageSize=1)] == [last_id, first_id]
    assert len(harness.admin.list_all("/audit", job="job", action="run.finished")) == 2
    assert [job["lastAttempt"]["runId"] for job in harness.admin.list_all("/jobs")] == [last_id]
    assert corrupt_id.partition("-")[2] in caplog.text


@pytest.mark.parametrize(("fields", "cause"), [({}, "is damaged"), ({"format": FORMAT_VERSION + 1}, "a later release")])
def test_unreadable_run_reports_cause_only_to_permitted_users(sqlite_harness, fields, cause):
    harness = sqlite_harness
    harness.create_job(folder="Sales")
    viewer, unauthorized_user = (
        harness.create_user("vera", ("VIEW", "Sales")),
        harness.create_user("sam", ("VIEW", "Other")),
    )
    run_id = harness.admin.post("/jobs/job/run")["id"]
    corrupt_item(harness, keys.build_run_key(run_id), **fields)
    for method, path in ("get", ""), ("get", "/log"), ("post", "/cancel"), ("post", "/rerun"):
        for client in harness.admin, viewer:
            assert cause in getattr(client, method)(f"/runs/{run_id}{path}", status=409)["detail"]
        assert "There is no run" in getattr(unauthorized_user, method)(f"/runs/{run_id}{path}", status=404)["detail"]


def test_callback_does_not_reveal_corrupt_run(sqlite_harness):
    sqlite_harness.create_job()
    run_id = sqlite_harness.admin.post("/jobs/job/run")["id"]
    corrupt_item(sqlite_harness, keys.build_run_key(run_id))
    ApiTestClient("guess").post(f"/runs/{run_id}/callback", {"outcome": "succeeded"}, status=401)


def test_request_error_names_corrupt_run(sqlite_harness):
    harness = sqlite_harness
    harness.create_job(onlyOneInstance=True)
    run_id = harness.admin.post("/jobs/job/run", {"externalId": "click"})["id"]
    corrupt_item(harness, keys.build_run_key(run_id))
    assert f"{run_id} is damaged" in harness.admin.post("/jobs/job/run", {"externalId": "click"}, status=409)["detail"]
    harness.admin.post("/jobs/job/run", status=202)


def test_run_with_newer_format_is_not_replaced_as_corrupt(sqlite_harness):
    harness = sqlite_harness
    harness.create_job("56 8 * * *")
    record_key = keys.build_run_key(harness.queue.sent_messages[0].id)
    corrupt_item(
        harness,
        record_key,
        IndexKey(index_partitions.STARTING, index_partitions.build_time_sort_key(parse_time("08:56"))),
        format=FORMAT_VERSION + 1,
    )
    harness.run_until("08:57:30")
    assert harness.runtime.repository.get_if_readable(record_key) == ("torn", None)
    assert harness.admin.send_request("GET", "/jobs/job/runs").status >= 500


def test_corrupt_heartbeat_does_not_block_slots(harness):
    harness.create_job("58 8 * * *")
    harness.run_tick()
    corrupt_item(harness, keys.HEARTBEAT)
    harness.set_time("08:57")
    with suppress(ValueError):
        harness.run_tick()
    harness.run_until("08:58:10", ticks=False)
    assert harness.get_history() == SINGLE_SUCCESS


def test_slots_run_after_store_recovers(harness):
    harness.create_job("56,58 8 * * *")
    harness.store.is_down = True
    harness.set_time("08:56")
    assert harness.deliver_messages(run_id := harness.queue.sent_messages[0].id) == {run_id}
    with pytest.raises(UnavailableError):
        harness.run_tick()
    harness.admin.post("/jobs/job/pause", status=503)

    harness.store.is_down = False
    harness.run_until("08:58:10")
    assert harness.get_history() == [("08:56", "SUCCEEDED"), *SINGLE_SUCCESS]


def test_result_is_buffered_until_write_succeeds(harness):
    harness.create_job("58 8 * * *")
    harness.store.fail_writes("SUCCEEDED", failure_count=1)
    harness.run_until("08:58:10")
    assert (harness.get_history(), harness.target.call_count) == (SINGLE_SUCCESS, 1)


def test_unverifiable_start_is_rolled_back_and_retried(harness):
    harness.create_job("58 8 * * *")
    harness.run_until("08:57:30")
    harness.store.run_after_write("RUNNING", lambda: setattr(harness.store, "is_down", True))
    harness.store.run_before_write("QUEUED", lambda: setattr(harness.store, "is_down", False))
    harness.run_until("08:58:10")
    assert (harness.get_history(), harness.target.call_count) == (SINGLE_SUCCESS, 1)


def test_queue_outage_of_one_tick_does_not_delay_run(harness):
    harness.create_job("58 8 * * *")
    harness.queue.is_down = True
    harness.run_until("08:56:30")
    harness.queue.is_down = False
    harness.run_until("08:58:10")
    assert harness.target.call_times == [parse_time("08:58")]


def test_claims_and_pauses_work_during_queue_outage(harness):
    harness.create_job("58 8 * * *")
    harness.create_job("58 8 * * *", name="unwanted")
    harness.queue.is_down = True
    harness.run_until("08:58:10")
    harness.admin.post("/jobs/unwanted/pause")
    harness.run_until("09:03")
    harness.queue.is_down = False
    harness.run_until("09:04")
    assert (harness.get_history(), harness.get_history("unwanted")) == (
        SINGLE_SUCCESS,
        [("08:58", "SKIPPED", "paused")],
    )
