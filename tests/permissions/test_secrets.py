import base64
import html
import json
import logging
from urllib.parse import quote

import pytest

from chalicelib.api.routes import ROUTES
from chalicelib.domain.security.redaction import MASK, redact_secrets
from chalicelib.ports.http import MAX_RESPONSE_BYTES, HttpCallError, HttpResponse
from tests.permissions.api_actions import URL_CHANGE_PATCH, create_connection
from tests.support.harness import TARGET_URL, ApiTestClient
from tests.support.smtp_server import run_smtp_server

HEADER_SECRET, CONNECTION_SECRET = "PLANTED/typed+<&'=", "PLANTED/kept+<&'="
TARGET = {"url": TARGET_URL, "headers": {"X-Api-Key": HEADER_SECRET}}


def echo_headers(request):
    encoded_headers = str(request.headers), json.dumps(request.headers), html.escape(str(request.headers.values()))
    return HttpResponse(500, "\n".join([*encoded_headers, quote(request.headers["Authorization"])]).encode())


def test_secret_echoed_by_target_is_masked_everywhere(harness, caplog):
    caplog.set_level(logging.DEBUG, "chalicelib")
    admin, responses = harness.admin, []
    with run_smtp_server("plain") as server:
        create_connection(harness, "relay", kind="smtp", url=server.url, **{"from": "jobs@example.com"})
        alert = {"emails": ["ops@example.com"], "connection": "relay"}
        responses.append(create_connection(harness, secret=CONNECTION_SECRET))
        admin.post("/webhooks", {"name": "pager", "url": "https://pager.example/"})
        responses.append(harness.create_job("56 8 * * *", httpTarget=TARGET | {"connection": "api"}, alert=alert))
        harness.target.enqueue_responses(echo_headers)
        harness.run_until("08:56:10")

    harness.target.enqueue_responses(
        HttpCallError(f"Could not send {HEADER_SECRET} and {CONNECTION_SECRET}."),
        HttpCallError(f"Could not send {CONNECTION_SECRET}."),
    )
    admin.post("/jobs/job/run")
    harness.drain_queue()
    responses.append(admin.post("/connections/api/test"))
    responses.append(
        admin.patch("/jobs/job", {"async": True, "httpTarget": {"headers": {"Cookie": f"id={HEADER_SECRET}"}}})
    )
    run = admin.post("/jobs/job/run")
    harness.drain_queue()
    callback_client = ApiTestClient(harness.target.get_header_values("Slotwise-Callback-Token")[-1])
    callback_client.post(
        f"/runs/{run['id']}/callback", {"outcome": "failed", "message": f"{HEADER_SECRET} {CONNECTION_SECRET}"}
    )
    invalid_headers = (
        ({"X-Api-Key": f"{HEADER_SECRET}\n"}, "httpTarget.headers.X-Api-Key"),
        ({"x-api-key": HEADER_SECRET}, "httpTarget.headers"),
        ({"X-Api-Key": [HEADER_SECRET]}, "httpTarget.headers.X-Api-Key"),
        (f"X-Api-Key: {HEADER_SECRET}", "httpTarget.headers"),
    )
    responses += [
        admin.patch("/jobs/job", {"httpTarget": {"headers": headers}}, status=400, field=field)
        for headers, field in invalid_headers
    ]
    responses += [
        admin.send_request("GET", route.path).text
        for route in ROUTES
        if route.method == "GET" and not route.path_parameters
    ]
    responses += [admin.get(f"/runs/{run['id']}/log") for run in harness.list_runs()]
    responses += [admin.delete("/jobs/job"), admin.send_request("GET", "/audit/export", job="job", format="csv").text]

    [mail], [webhook_request] = (
        server.messages,
        [request for request in harness.target.requests if "pager" in request.url],
    )
    assert harness.target.requests[0].headers["X-Api-Key"] == HEADER_SECRET
    assert harness.target.requests[0].headers["Authorization"] == f"Bearer {CONNECTION_SECRET}"
    for text in str(responses), mail.get_content(), webhook_request.body.decode():
        assert MASK in text
        assert "PLANTED" not in text
    assert "PLANTED" not in caplog.text


@pytest.mark.parametrize(
    ("path", "patch", "is_withheld"),
    [
        ("/connections/api", {"secret": "another"}, True),
        ("/jobs/job", {"httpTarget": {"connection": None}}, True),
        ("/jobs/job", {"httpTarget": {"headers": {"X-Api-Key": None}}}, True),
        ("/jobs/job", {"httpTarget": {"headers": {"X-Api-Key": "another"}}}, True),
        ("/jobs/job", {"httpTarget": {"headers": {"X-Token": "another"}}}, False),
        ("/connections/api", {"description": "Words"}, False),
    ],
)
def test_callback_message_is_withheld_if_secret_changed_during_run(sqlite_harness, path, patch, is_withheld):
    create_connection(sqlite_harness, secret=CONNECTION_SECRET)
    sqlite_harness.create_job(httpTarget=TARGET | {"connection": "api"}, **{"async": True})
    run = sqlite_harness.admin.post("/jobs/job/run")
    sqlite_harness.drain_queue()
    sqlite_harness.admin.patch(path, patch)
    assert sqlite_harness.send_callback("succeeded", message=f"{HEADER_SECRET} {CONNECTION_SECRET}") == {
        "state": "SUCCEEDED"
    }
    text = sqlite_harness.admin.get(f"/runs/{run['id']}/log")["text"]
    assert text.startswith("[The message is withheld" if is_withheld else f"{MASK} {MASK}")


def test_truncated_response_contains_no_partial_secret(sqlite_harness):
    sqlite_harness.create_job(httpTarget=TARGET)
    sqlite_harness.target.enqueue_responses(
        HttpResponse(500, HEADER_SECRET[:-1].encode().rjust(MAX_RESPONSE_BYTES, b"."))
    )
    run = sqlite_harness.admin.post("/jobs/job/run")
    sqlite_harness.drain_queue()
    assert "PLANTED" not in sqlite_harness.admin.get(f"/runs/{run['id']}/log")["text"]


@pytest.mark.parametrize(
    ("secret", "encoded_secret"),
    [
        ("Bearer a/b+c=", "a/b+c="),
        ("Bearer a/b+c=", r"a\/b+c="),
        ("Bearer a/b+c=", r"a/b+c\u003d"),
        ("Bearer a/b+c=", r"a/b\u002Bc="),
        ("Bearer a/b+c=", "a%2fb%2bc%3d"),
        ("Bearer a/b+c=", "a&#x2F;b&#43;c&#x3D;"),
        ("it's&more", "it&#39;s&amp;more"),
        ("Basic " + base64.b64encode(b"ops:hunter2").decode(), "hunter2"),
        ("theme=dark; id=hunter2", "hunter2"),
        ("hunter2 ", "hunter2"),
        ("Straße", json.dumps("Straße".encode().decode("latin-1"))[1:-1]),
    ],
)
def test_secret_is_masked_in_every_encoding(secret, encoded_secret):
    assert redact_secrets(f"got [{encoded_secret}]", [secret]) == f"got [{MASK}]"


def test_output_without_secret_is_unchanged():
    text = r"100%25 \u003c &#39; hunter"
    assert redact_secrets(text, ["hunter2"]) == text


def run_and_get_api_key(harness):
    harness.admin.post("/jobs/job/run")
    harness.drain_queue()
    return harness.target.get_header_values("X-Api-Key")[-1]


def test_resubmitted_mask_keeps_credential(sqlite_harness, author, editor):
    job = author.create_job(folder="Sales", httpTarget=TARGET)
    assert editor.patch("/jobs/job", job | {"description": "Words"})["droppedHeaders"] == []
    assert author.patch("/jobs/job", {"httpTarget": job["httpTarget"] | {"method": "PUT"}})["droppedHeaders"] == []
    assert run_and_get_api_key(sqlite_harness) == HEADER_SECRET


def test_scope_expansion_by_non_owner_drops_credentials_even_for_author(sqlite_harness, author, editor):
    author.create_job(folder="Sales", httpTarget=TARGET)
    editor.put("/jobs/job/schedule", {"schedule": "@daily"})
    assert editor.patch("/jobs/job", URL_CHANGE_PATCH)["droppedHeaders"] == ["X-Api-Key"]
    sqlite_harness.admin.post("/jobs/job/run")
    sqlite_harness.drain_queue()
    assert sqlite_harness.target.requests == []
    assert sqlite_harness.get_history()[-1][1:] == ("FAILED", "start-failed")


def test_mask_cannot_be_copied_to_another_header_or_job(author, editor):
    job = author.create_job(folder="Sales", httpTarget=TARGET)
    editor.patch(
        "/jobs/job", {"httpTarget": {"headers": {"X-Plain": MASK}}}, status=400, field="httpTarget.headers.X-Plain"
    )
    editor.post(
        "/jobs",
        {"name": "copy", "folder": "Sales", "httpTarget": job["httpTarget"]},
        status=400,
        field="httpTarget.headers.X-Api-Key",
    )
