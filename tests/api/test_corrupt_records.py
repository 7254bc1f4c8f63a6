"""Tests the API's responses when a stored item is corrupt or has the format of a later release."""

from contextlib import contextmanager
from unittest.mock import patch

import pytest

from chalicelib.api.problem_details import build_error_response
from chalicelib.domain.runs.retry_policy import MAX_ATTEMPT_COUNT
from chalicelib.domain.runs.run import Run
from chalicelib.store import keys
from chalicelib.store.record_mapping import FORMAT_VERSION
from tests.api.route_samples import build_sample_requests, format_route
from tests.support.harness import TARGET_URL, ApiTestClient

parametrize_faults = pytest.mark.parametrize(
    ("fault", "cause"), [({"body": '{"torn":'}, "is damaged"), ({"format": FORMAT_VERSION + 1}, "a later release")]
)


@contextmanager
def corrupt_reads(harness, fault, is_selected):
    """Within the context, reads apply `fault` to each item whose key satisfies `is_selected`."""
    read, query = harness.store.read, harness.store.query

    def corrupt_item(item):
        return item._replace(**fault) if item and is_selected(item.key) else item

    with patch.multiple(
        harness.store,
        read=lambda *args: [corrupt_item(item) for item in read(*args)],
        query=lambda *args: [map(corrupt_item, items) for items in query(*args)],
    ):
        yield


def build_nth_key_predicate(key_index, key_indexes):
    def is_selected(key):
        return key_indexes.setdefault(key, len(key_indexes)) == key_index

    return is_selected


@parametrize_faults
def test_every_route_reports_cause_for_any_unreadable_item(sqlite_harness, fault, cause, caplog):
    caplog.set_level("CRITICAL")
    reporting_routes = set()
    for route, sample in build_sample_requests(sqlite_harness).items():
        for key_index in range(20):
            with corrupt_reads(sqlite_harness, fault, build_nth_key_predicate(key_index, key_indexes := {})):
                response = sample.client.send_request(route.method, sample.path, sample.body)
            if key_index >= len(key_indexes):
                break
            if response.status >= 500:
                assert (response.status, cause in response.json["detail"]) == (503, True), (
                    format_route(route),
                    [*key_indexes][key_index],
                )
                reporting_routes.add(format_route(route))
    assert {"GET /jobs", "GET /settings", "POST /sign-in", "POST /runs/{run_id}/callback"} <= reporting_routes


def test_programming_error_is_not_reported_as_store_error():
    with pytest.raises(ValueError, match="Run") as exc_info:
        Run(id=None)
    assert build_error_response(exc_info.value).status_code == 500


@parametrize_faults
@pytest.mark.parametrize(("record", "invalid_token_status"), [("run", 401), ("job", 503)])
def test_callback_can_be_retried_after_unreadable_record(sqlite_harness, fault, cause, record, invalid_token_status):
    harness = sqlite_harness
    job_id = harness.create_job(**{"async": True})["id"]
    run_id = harness.admin.post("/jobs/job/run")["id"]
    harness.drain_queue()
    record_key = keys.build_run_key(run_id) if record == "run" else keys.build_job_key(job_id)
    with corrupt_reads(harness, fault, lambda key: key == record_key.key):
        ApiTestClient("0" * 64).post(f"/runs/{run_id}/callback", {"outcome": "failed"}, status=invalid_token_status)
        assert cause in harness.send_callback("succeeded", status=503)["detail"]
    assert harness.send_callback("succeeded") == {"state": "SUCCEEDED"}


def test_callback_is_accepted_for_highest_attempt_number(sqlite_harness):
    harness = sqlite_harness
    max_attempts = MAX_ATTEMPT_COUNT
    policy = {"maxAttempts": max_attempts, "startRetryDuration": "1s", "multiplier": 1}
    harness.create_job(retryPolicy=policy, **{"async": True})
    harness.target.enqueue_responses(*[500] * (max_attempts - 1), 202)
    harness.admin.post("/jobs/job/run")
    harness.run_until("08:58")
    assert harness.target.call_count == max_attempts
    assert harness.send_callback("succeeded") == {"state": "SUCCEEDED"}


@parametrize_faults
def test_unreadable_user_is_reported_only_to_valid_token(sqlite_harness, fault, cause):
    user = sqlite_harness.create_user("vera")
    kind, user_id, _ = user.token.split("_")
    invalid_client = ApiTestClient(f"{kind}_{user_id}_{'0' * 48}")
    expected_response = invalid_client.send_request("GET", "/jobs")
    with corrupt_reads(sqlite_harness, fault, lambda key: key == keys.build_user_key(user_id).key):
        assert invalid_client.send_request("GET", "/jobs") == expected_response
        assert cause in user.get("/jobs", status=503)["detail"]


@pytest.mark.parametrize(("original_text", "corrupt_text"), [('"headers"', '"headerz"'), ('hunter2"', "hunter2\n")])
def test_log_identifies_corrupt_record_without_its_content(sqlite_harness, original_text, corrupt_text, caplog):
    job_id = sqlite_harness.create_job(httpTarget={"url": TARGET_URL, "headers": {"Authorization": "Bearer hunter2"}})[
        "id"
    ]
    [item] = sqlite_harness.store.read([keys.build_job_key(job_id).key])
    with corrupt_reads(
        sqlite_harness, {"body": item.body.replace(original_text, corrupt_text)}, lambda key: key == item.key
    ):
        sqlite_harness.admin.get("/jobs/job", status=503)
    assert job_id in caplog.text
    assert "hunter2" not in caplog.text
