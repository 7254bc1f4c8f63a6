"""Tests the requests that an HTTP target receives, and which parts of its response are stored."""

import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from chalicelib.domain.security.redaction import MASK
from chalicelib.ports.http import MAX_RESPONSE_BYTES, HttpCallError, HttpResponse, HttpTimeoutError
from tests.support.harness import TARGET_URL, format_time, parse_time

SECRET = "s3cret/and+more"


def run_job(harness, name="job"):
    run_id = harness.admin.post(f"/jobs/{name}/run")["id"]
    harness.drain_queue()
    return harness.admin.get(f"/runs/{run_id}")


@pytest.fixture
def receiver(sqlite_harness):
    """A loopback server that the real HTTP client calls.

    The clock is set to the real time, which signature verifiers check.
    """
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append((self.rfile.read(int(self.headers["Content-Length"])), dict(self.headers)))
            self.send_response(204)
            self.end_headers()

    sqlite_harness.replace_ports(http_client=sqlite_harness.backend.runtime.http_client)
    sqlite_harness.set_time(datetime.now(UTC))
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/", received
        server.shutdown()


def test_signatures_verify_with_the_reference_library_through_rotations(sqlite_harness, receiver):
    url, received = receiver
    sqlite_harness.create_job(httpTarget={"url": url, "body": {"city": "Zürich"}})
    sqlite_harness.create_job(name="other")
    keys = {name: sqlite_harness.admin.get(f"/jobs/{name}/signing-key")["key"] for name in ("job", "other")}

    def iter_valid_key_names():
        assert run_job(sqlite_harness)["state"] == "SUCCEEDED"
        for name, key in keys.items():
            try:
                assert Webhook(key).verify(*received[-1]) == {"city": "Zürich"}
                yield name
            except WebhookVerificationError:
                pass

    assert list(iter_valid_key_names()) == ["job"]
    keys["second"] = sqlite_harness.admin.post("/jobs/job/signing-key", {"keepOldFor": "1m"})["key"]
    assert list(iter_valid_key_names()) == ["job", "second"]
    sqlite_harness.clock.advance(minutes=1)
    assert list(iter_valid_key_names()) == ["second"]
    keys["third"] = sqlite_harness.admin.post("/jobs/job/signing-key", {"keepOldFor": 0})["key"]
    assert list(iter_valid_key_names()) == ["third"]
    responses = json.dumps([sqlite_harness.get_job(), sqlite_harness.admin.list_all("/audit")])
    assert not any(key in responses for key in keys.values())


def test_non_ascii_job_name_is_percent_encoded_in_header(sqlite_harness, receiver):
    url, received = receiver
    job = sqlite_harness.create_job(name="月次 100%41", httpTarget={"url": url})
    run_job(sqlite_harness, job["id"])
    assert unquote(received[0][1]["Slotwise-Job"]) == "月次 100%41"


def test_retry_keeps_idempotency_key_and_increments_attempt(harness):
    harness.create_job(
        "0 9 * * *", retryPolicy={"maxAttempts": 2}, httpTarget={"url": TARGET_URL, "headers": {"X-Team": " sales "}}
    )
    harness.target.enqueue_responses(500)
    harness.run_until("09:01")
    [run] = harness.list_runs()
    for name in "Idempotency-Key", "Slotwise-Run-Id", "webhook-id":
        assert harness.target.get_header_values(name) == 2 * [run["id"]]
    assert harness.target.get_header_values("Slotwise-Attempt") == ["1", "2"]
    assert harness.target.get_header_values("Slotwise-Scheduled-Time") == 2 * [format_time("09:00")]
    assert harness.target.get_header_values("X-Team") == 2 * ["sales"]
    assert harness.target.get_header_values("Slotwise-Callback-Token") == 2 * [None]


@pytest.mark.parametrize(
    ("target", "body", "content_types"),
    [
        ({}, b"", []),
        ({"body": "grüß"}, "grüß".encode(), ["text/plain; charset=utf-8"]),
        ({"body": ' {"as": "typed" }'}, b' {"as": "typed" }', ["application/json"]),
        ({"body": {"b": None, "a": [10**20]}}, b'{"b":null,"a":[100000000000000000000]}', ["application/json"]),
        ({"body": False}, b"false", ["application/json"]),
        ({"body": "a,b", "headers": {"content-type": "text/csv"}}, b"a,b", ["text/csv"]),
    ],
)
def test_body_encoding_and_content_type(sqlite_harness, target, body, content_types):
    sqlite_harness.create_job(httpTarget={"url": TARGET_URL, **target})
    run_job(sqlite_harness)
    [request] = sqlite_harness.target.requests
    assert request.body == body
    assert [value for name, value in request.headers.items() if name.lower() == "content-type"] == content_types


def test_response_status_determines_retry(sqlite_harness):
    sqlite_harness.create_job(retryPolicy={"maxAttempts": 2})
    for state, responses in {
        "SUCCEEDED": [200, 204, 299],
        "FAILED": [301, 400, 404, 409],
        "RETRYING": [408, 429, 500, 599, HttpCallError("refused"), HttpTimeoutError("silent")],
    }.items():
        for response in responses:
            sqlite_harness.target.enqueue_responses(response)
            assert run_job(sqlite_harness)["state"] == state, response


def test_retry_after_can_only_increase_retry_delay(sqlite_harness):
    sqlite_harness.create_job(retryPolicy={"maxAttempts": 2})

    def get_retry_delay(header):
        sqlite_harness.target.enqueue_responses(HttpResponse(429, b"", header))
        return datetime.fromisoformat(run_job(sqlite_harness)["nextAttemptTime"]) - parse_time("08:55:10")

    assert get_retry_delay("120") == get_retry_delay("Mon, 07 Jan 2030 09:57:10 +0100") == timedelta(minutes=2)
    assert get_retry_delay("9" * 30) == get_retry_delay("Fri, 31 Dec 9999 00:00:00 GMT") == timedelta(days=7)
    for header in "0", "-5", "soon", "Mon, 07 Jan 2019 09:00:00 GMT":
        assert timedelta(seconds=8) <= get_retry_delay(header) <= timedelta(seconds=10)


@pytest.mark.parametrize(
    "response_body",
    [
        f"Bearer {SECRET}",
        '{"token": "s3cret\\/and+more"}',
        "?token=s3cret%2Fand%2Bmore",
        "x" * 994 + SECRET + "y" * 5000,
        "x" * (MAX_RESPONSE_BYTES - 6) + SECRET,
    ],
    ids=["header", "JSON", "URL", "where the excerpt is cut", "where the reply is cut"],
)
def test_echoed_credential_is_masked_in_all_responses(sqlite_harness, response_body):
    job = sqlite_harness.create_job(httpTarget={"url": TARGET_URL, "headers": {"Authorization": f"Bearer {SECRET}"}})
    sqlite_harness.target.enqueue_responses(HttpResponse(401, response_body.encode()[:MAX_RESPONSE_BYTES]))
    run = run_job(sqlite_harness)
    assert run["attempts"][0]["output"]
    responses = [sqlite_harness.admin.get(path) for path in ("/jobs", "/runs", f"/runs/{run['id']}/log", "/audit")]
    assert "s3cret" not in json.dumps([job, run, responses, sqlite_harness.admin.delete("/jobs/job")])


def test_connection_secret_overrides_job_header_and_is_masked(sqlite_harness):
    sqlite_harness.admin.post("/connections", {"name": "api", "kind": "http", "url": TARGET_URL, "secret": SECRET})
    sqlite_harness.create_job(
        httpTarget={"url": TARGET_URL + "/2", "connection": "api", "headers": {"authorization": "typed"}}
    )
    sqlite_harness.target.enqueue_responses(
        lambda request: HttpResponse(200, request.headers["Authorization"].encode())
    )
    assert run_job(sqlite_harness)["attempts"][0]["output"] == MASK
    headers = sqlite_harness.target.requests[0].headers
    assert (headers["Authorization"], headers.get("authorization")) == (f"Bearer {SECRET}", None)
