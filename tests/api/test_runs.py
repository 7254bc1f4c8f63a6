"""Tests manual runs, reruns and callbacks."""

from chalicelib.ports.http import HttpResponse
from tests.support.harness import ApiTestClient, format_time


def test_external_id_deduplicates_manual_runs(harness):
    harness.create_job()
    harness.create_job(name="other")
    run = harness.admin.post("/jobs/job/run", {"externalId": "click"}, status=202)
    assert (run["state"], run["trigger"], run["runAs"], run["attempts"]) == ("QUEUED", "manual", "admin", [])
    harness.drain_queue()
    repeated_run = harness.admin.post("/jobs/job/run", {"externalId": "click"}, status=200)
    assert (repeated_run["id"], repeated_run["state"]) == (run["id"], "SUCCEEDED")
    harness.drain_queue()
    assert harness.target.call_count == 1
    harness.admin.post("/jobs/other/run", {"externalId": "click"}, status=202)


def test_only_one_instance_conflict_names_blocking_run(sqlite_harness):
    sqlite_harness.create_job(onlyOneInstance=True)
    run_id = sqlite_harness.admin.post("/jobs/job/run")["id"]
    assert run_id in sqlite_harness.admin.post("/jobs/job/run", status=409)["detail"]
    sqlite_harness.admin.post(f"/runs/{run_id}/rerun", status=409)
    assert sqlite_harness.admin.post(f"/runs/{run_id}/cancel")["reason"]["code"] == "cancelled"
    sqlite_harness.admin.post(f"/runs/{run_id}/cancel", status=409)
    sqlite_harness.admin.post("/jobs/job/run", status=202)
    sqlite_harness.drain_queue()
    assert sqlite_harness.target.call_count == 1


def test_rerun_uses_original_slot_and_current_definition(sqlite_harness):
    sqlite_harness.create_job("0 9 * * *")
    sqlite_harness.run_until("09:30")
    [original_run] = sqlite_harness.list_runs()
    sqlite_harness.admin.patch("/jobs/job", {"httpTarget": {"body": "mended"}})
    rerun = sqlite_harness.admin.post(f"/runs/{original_run['id']}/rerun", status=202)
    sqlite_harness.drain_queue()
    assert (rerun["rerunOf"], rerun["scheduledTime"], rerun["jobRevision"]) == (
        original_run["id"],
        format_time("09:00"),
        2,
    )
    assert sqlite_harness.target.get_header_values("Slotwise-Scheduled-Time") == 2 * [format_time("09:00")]
    assert sqlite_harness.target.requests[1].body == b"mended"
    assert sqlite_harness.get_job()["lastAttempt"]["runId"] == rerun["id"]


def test_log_contains_output_of_every_attempt(sqlite_harness):
    sqlite_harness.create_job(retryPolicy={"maxAttempts": 2})
    sqlite_harness.target.enqueue_responses(HttpResponse(503, b"busy\n"), HttpResponse(200, b"done \xff"))
    run_id = sqlite_harness.admin.post("/jobs/job/run")["id"]
    sqlite_harness.run_until("08:56")
    assert sqlite_harness.admin.get(f"/runs/{run_id}/log") == {
        "state": "SUCCEEDED",
        "text": "busy\n--- attempt 2 ---\ndone \ufffd\n",
        "nextOffset": 30,
        "complete": True,
    }


def test_callback_requires_run_token_and_is_idempotent(sqlite_harness):
    sqlite_harness.create_job(**{"async": True})
    run_id, _ = (sqlite_harness.admin.post("/jobs/job/run")["id"] for _ in range(2))
    sqlite_harness.drain_queue()
    headers_by_run = {request.headers["Slotwise-Run-Id"]: request.headers for request in sqlite_harness.target.requests}
    run_headers, path = headers_by_run.pop(run_id), f"/runs/{run_id}/callback"
    assert run_headers["Slotwise-Callback-Url"] == "https://slotwise.example/v1" + path
    for token in None, sqlite_harness.admin.token, headers_by_run.popitem()[1]["Slotwise-Callback-Token"]:
        ApiTestClient(token).post(path, {"outcome": "failed"}, status=401)

    callback_client = ApiTestClient(run_headers["Slotwise-Callback-Token"])
    assert callback_client.post(path, {"outcome": "working"}) == {"state": "RUNNING"}
    for _ in range(2):
        assert callback_client.post(path, {"outcome": "succeeded", "message": f"by {callback_client.token}"}) == {
            "state": "SUCCEEDED"
        }
    callback_client.post(path, {"outcome": "failed"}, status=409)
    assert sqlite_harness.admin.get(f"/runs/{run_id}/log")["text"] == "by ********\n"
