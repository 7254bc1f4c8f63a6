"""Tests the real HTTP server on the loopback interface."""

import asyncio
import gzip
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPResponse

import pytest
import uvloop

from chalicelib.api.app import create_app
from chalicelib.api.gateway_emulator import GatewayEmulator
from chalicelib.domain.common.json_documents import MAX_REQUEST_BYTES
from chalicelib.local import http_server
from tests.support.harness import TARGET_URL

JOB_BODY = json.dumps({"name": "月 100%", "httpTarget": {"url": TARGET_URL}}).encode()


class LoopbackApiClient:
    def __init__(self, address, token):
        self.address, self.token = address, token
        self.on_request = lambda: None

    def send_request(self, method, path, body=None, headers=None):
        with closing(HTTPConnection(*self.address, timeout=10)) as connection:
            connection.request(method, path, body, {"Authorization": f"Bearer {self.token}"} | (headers or {}))
            response = connection.getresponse()
            return response, json.loads(response.read() or "null")

    def begin_post(self, *headers):
        connection = socket.create_connection(self.address, timeout=10)
        header_lines = [
            "POST /v1/jobs HTTP/1.1",
            "Host: slotwise",
            f"Authorization: Bearer {self.token}",
            *headers,
            "",
            "",
        ]
        connection.sendall("\r\n".join(header_lines).encode())
        return connection


def read_response(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        return response, json.loads(response.read())


@pytest.fixture
def api_client(sqlite_harness):
    stop_event, listener = threading.Event(), socket.create_server(("127.0.0.1", 0))
    client = LoopbackApiClient(listener.getsockname(), sqlite_harness.admin.token)

    def get_runtime():
        client.on_request()
        return sqlite_harness.runtime

    async def run_server():
        async with http_server.serve_http(GatewayEmulator(create_app(get_runtime)), listener):
            await asyncio.to_thread(stop_event.wait)

    thread = threading.Thread(target=uvloop.run, args=[run_server()])
    thread.start()
    yield client
    stop_event.set()
    thread.join()


def test_default_curl_content_type_is_accepted(api_client):
    response, _ = api_client.send_request(
        "POST", "/v1/jobs", JOB_BODY, {"Content-Type": "application/x-www-form-urlencoded"}
    )
    assert (response.status, response.headers["Content-Type"]) == (201, "application/json")
    assert api_client.send_request("GET", "/v1/jobs/%E6%9C%88%20100%25")[1]["name"] == "月 100%"
    assert len(api_client.send_request("GET", "/v1/jobs?q=%E6%9C%88+100")[1]["items"]) == 1


@pytest.mark.parametrize(
    ("method", "path", "status", "allow"),
    [("GET", "/v1/job", 404, None), ("GET", "/v1/jobs/%ff%00", 404, None), ("PUT", "/v1/jobs", 405, "POST, GET")],
)
def test_unknown_path_or_method_returns_problem_details(api_client, method, path, status, allow):
    response, problem = api_client.send_request(method, path)
    assert (response.status, problem["status"], response.headers["Allow"]) == (status, status, allow)
    assert response.headers["Content-Type"] == "application/problem+json"


@pytest.mark.parametrize(("size", "status"), [(MAX_REQUEST_BYTES, 201), (MAX_REQUEST_BYTES + 1, 413)])
@pytest.mark.parametrize("framing", ["length", "chunks", "gzip"])
def test_body_size_limit_applies_to_every_framing(api_client, framing, size, status):
    body = JOB_BODY.ljust(size)
    arguments = {
        "length": [body],
        "chunks": [iter([body[:10], body[10:]])],
        "gzip": [gzip.compress(body), {"Content-Encoding": "gzip"}],
    }
    assert api_client.send_request("POST", "/v1/jobs", *arguments[framing])[0].status == status


def test_expect_header_receives_100_continue(api_client):
    with api_client.begin_post(f"Content-Length: {len(JOB_BODY)}", "Expect: 100-continue") as connection:
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(JOB_BODY)
        assert read_response(connection)[0].status == 201


@pytest.mark.parametrize("expect_headers", [[], ["Expect: 100-continue"]])
def test_oversized_content_length_is_rejected_before_body_is_sent(api_client, expect_headers):
    with api_client.begin_post(f"Content-Length: {10**12}", *expect_headers) as connection:
        assert connection.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 413"
        response, problem = read_response(connection)
    assert (response.headers["Connection"], problem["status"]) == ("close", 413)


def test_body_read_timeout_returns_problem_and_writes_nothing(api_client, monkeypatch):
    monkeypatch.setattr(http_server, "_BODY_TIMEOUT", 0.05)
    with api_client.begin_post(f"Content-Length: {len(JOB_BODY) + 1}") as connection:
        connection.sendall(JOB_BODY)
        assert "did not arrive whole" in read_response(connection)[1]["detail"]
    assert api_client.send_request("GET", "/v1/jobs")[1]["items"] == []


def test_concurrent_requests_are_isolated(api_client, sqlite_harness):
    clients = {
        f"user {n}": LoopbackApiClient(api_client.address, sqlite_harness.create_user(f"user {n}", admin=True).token)
        for n in range(8)
    }
    # Each request blocks after it arrives and before it is read, until all other requests have arrived.
    barrier = threading.Barrier(len(clients), timeout=10)
    api_client.on_request = barrier.wait

    def create_job(name):
        job = clients[name].send_request(
            "POST", "/v1/jobs", json.dumps({"name": name, "httpTarget": {"url": TARGET_URL}})
        )[1]
        return job["name"], job["author"]

    with ThreadPoolExecutor(len(clients)) as pool:
        assert list(pool.map(create_job, clients)) == [(name, name) for name in clients]


def test_concurrent_duplicate_creates_produce_one_job(api_client):
    body = json.dumps({"name": "job", "externalId": "click", "httpTarget": {"url": TARGET_URL}})
    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(lambda _: api_client.send_request("POST", "/v1/jobs", body), range(8)))
    assert sorted(response.status for response, _ in responses) == 7 * [200] + [201]
    assert len({job["id"] for _, job in responses}) == 1


@pytest.mark.parametrize(
    ("path", "headers"),
    [("/v1/jobs?q=" + "a" * 20_000, {}), ("/v1/jobs", {"Authorization": "Bearer secret" * 2000})],
    ids=["url", "header"],
)
def test_oversized_url_or_header_returns_problem_and_is_not_logged(api_client, caplog, path, headers):
    response, problem = api_client.send_request("GET", path, headers=headers)
    assert (response.status, response.headers["Content-Type"]) == (400, "application/problem+json")
    assert problem["errors"][0]["field"] == "request"
    assert "secret" not in caplog.text
