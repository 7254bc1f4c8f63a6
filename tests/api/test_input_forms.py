"""Integer fields accept `3.0`, and address fields accept `Name <address>`."""

import pytest

from chalicelib.domain.alerts.email_messages import create_email_message
from tests.manifests.api_actions import apply_manifest
from tests.support.harness import TARGET_URL

MAILBOX = "Data Team <data@example.com>"


def create_smtp_connection(harness, sender, **options):
    connection = {"name": "relay", "kind": "smtp", "url": "smtp://mail.example", "from": sender}
    return harness.admin.post("/connections", connection, **options)


def test_integer_fields_accept_integral_floats(sqlite_harness):
    admin = sqlite_harness.admin
    job = sqlite_harness.create_job(
        retryPolicy={"maxAttempts": 3.0}, alert={"afterFailures": 2.0}, httpTarget={"url": TARGET_URL, "body": [3.0]}
    )
    assert repr([job["retryPolicy"]["maxAttempts"], job["alert"]["afterFailures"]]) == "[3, 2]"
    assert repr(job["httpTarget"]["body"]) == "[3.0]"
    assert repr(admin.patch("/settings", {"historyDays": 30.0, "revision": 1.0})["historyDays"]) == "30"
    assert len(admin.post("/preview", {"schedule": "@daily", "count": 2.0})["next"]) == 2
    apply_manifest(admin, f"connections:\n- {{name: api, kind: http, url: '{TARGET_URL}', maxConcurrency: 4.0}}")
    assert admin.get("/connections/api")["maxConcurrency"] == 4


@pytest.mark.parametrize(("value", "message"), [(3.5, "not a whole number"), (True, "not a whole"), (1e300, "large")])
def test_integer_fields_refuse_other_numbers(sqlite_harness, value, message):
    [error] = sqlite_harness.admin.patch("/settings", {"historyDays": value}, status=400)["errors"]
    assert error["field"] == "historyDays"
    assert message in error["message"]


def test_recipient_fields_keep_only_the_address(sqlite_harness):
    admin = sqlite_harness.admin
    create_smtp_connection(sqlite_harness, "jobs@example.com")
    target = {"to": MAILBOX, "cc": ['"Team, Data" <cc@example.com>'], "subject": "Report", "connection": "relay"}
    manifest = [{"name": "job", "emailTarget": target, "alert": {"emails": [MAILBOX], "connection": "relay"}}]
    apply_manifest(admin, manifest)

    job = sqlite_harness.get_job()
    assert (job["emailTarget"]["to"], job["emailTarget"]["cc"]) == (["data@example.com"], ["cc@example.com"])
    assert job["alert"]["emails"] == ["data@example.com"]
    assert admin.post("/users", {"name": "data", "email": MAILBOX})["email"] == "data@example.com"
    assert apply_manifest(admin, manifest) == []


@pytest.mark.parametrize("display_name", ["Data Team", "Team, Data", "Büro", 'The "Data" Team', "ops@example.org"])
def test_sender_keeps_its_display_name(sqlite_harness, display_name):
    escaped_name = display_name.replace('"', '\\"')
    sender = create_smtp_connection(sqlite_harness, f'"{escaped_name}" <data@example.com>')["from"]
    message = create_email_message("id", sender, ["to@example.com"], "Report")

    [address] = message["From"].addresses
    assert (address.display_name, address.addr_spec) == (display_name, "data@example.com")
    assert message["Message-ID"] == "<id@example.com>"


@pytest.mark.parametrize(
    "text",
    [
        "a@example.com, B <b@example.com>",
        "A <a@example.com> <b@example.com>",
        "a@example.com <b@example.com>",
        "A\r\nBcc: b@example.com <a@example.com>",
        "=?utf-8?q?=0A?= <a@example.com>",
        "A <>",
    ],
)
def test_text_that_is_not_exactly_one_mailbox_is_refused(sqlite_harness, text):
    assert create_smtp_connection(sqlite_harness, text, status=400)["errors"][0]["field"] == "from"
