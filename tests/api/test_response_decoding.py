"""Tests what a run records of a target's response: the body in the declared charset, and a redirect's `Location`."""

import pytest

from chalicelib.ports.http import HttpResponse
from tests.support.harness import TARGET_URL


def run_with_response(harness, response, **target):
    harness.create_job(httpTarget={"url": TARGET_URL, **target})
    harness.target.enqueue_responses(response)
    return harness.run_job()


@pytest.mark.parametrize(
    ("content_type", "encoding", "text"),
    [
        ("text/plain; charset=iso-8859-1", "latin-1", "Grüße"),
        ('text/html;CHARSET="GBK"', "gbk", "你好"),
        ("text/plain; charset=utf-16", "utf-16", "Grüße"),
        ("application/json", "utf-8", "Grüße"),
        ("text/plain; charset=no-such-charset", "utf-8", "Grüße"),
        ("text/plain; charset=base64", "utf-8", "Grüße"),
        ("text/plain; charset=\0", "utf-8", "Grüße"),
    ],
)
def test_output_is_decoded_as_declared(sqlite_harness, content_type, encoding, text):
    run = run_with_response(sqlite_harness, HttpResponse(200, text.encode(encoding), content_type=content_type))
    assert run["attempts"][0]["output"] == text


def test_credential_is_masked_after_decoding(sqlite_harness):
    response = HttpResponse(
        401, "bad key: geheim-schlüssel".encode("utf-16"), content_type="text/plain; charset=utf-16"
    )
    run = run_with_response(sqlite_harness, response, headers={"X-Api-Key": "geheim-schlüssel"})
    assert run["attempts"][0]["output"] == "bad key: ********"


def test_redirect_names_its_location_without_credentials(sqlite_harness):
    response = HttpResponse(301, location="https://new.example/typed-secret/hook?signature=generated-secret")
    message = run_with_response(sqlite_harness, response, headers={"X-Api-Key": "typed-secret"})["reason"]["message"]
    assert "301 Moved Permanently with the Location 'https://new.example/********/hook?signature=********'" in message
    assert "secret" not in message
