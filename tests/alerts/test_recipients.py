"""Recipients are resolved against the current users when a mail is sent, and every alert keeps a recipient."""

import json

import pytest

from chalicelib.access import former_addresses
from chalicelib.engine.unit_of_work import UnitOfWork, commit_units
from chalicelib.ports.http import HttpResponse
from chalicelib.store import keys
from tests.alerts.smtp_connections import create_smtp_connection, list_subjects
from tests.support.smtp_server import run_smtp_server

EXTERNAL_ADDRESS = "pager@example.com"
READER_ADDRESS = "reader@example.com"

USER_CHANGES = {
    "deactivated": (lambda admin: admin.patch("/users/reader", {"active": False}), []),
    "deleted": (lambda admin: admin.delete("/users/reader"), []),
    "address removed": (lambda admin: admin.patch("/users/reader", {"email": None}), []),
    "address changed": (lambda admin: admin.patch("/users/reader", {"email": "new@example.com"}), ["new@example.com"]),
}


def create_failing_job(harness, emails, **alert):
    harness.create_job("56 8 * * *", folder="Sales", alert={"emails": emails, **alert})
    harness.target.default_response = HttpResponse(500, b"confidential output")


def create_reader(harness):
    return harness.create_user("reader", ("VIEW", "Sales"), email="Reader@example.com")


def delete_former_addresses(harness):
    """Delete the former-address records, leaving only the audit items, as in storage format 1."""
    records = harness.runtime.repository
    commit_units(
        harness.runtime,
        [
            UnitOfWork().delete(
                records.get_required(keys.FORMER_ADDRESS_MIGRATION), *records.query_collection(keys.FORMER_ADDRESSES)
            )
        ],
    )


@pytest.mark.parametrize("change", USER_CHANGES)
@pytest.mark.parametrize("scenario", ["before the failure", "while pending", "in format 1"])
def test_former_address_gets_no_mail(sqlite_harness, server, monkeypatch, change, scenario):
    change_user, expected_addresses = USER_CHANGES[change]
    create_reader(sqlite_harness)
    create_failing_job(sqlite_harness, [EXTERNAL_ADDRESS, READER_ADDRESS])
    if scenario == "while pending":
        server.replies["DATA"] = "451 Later"
        sqlite_harness.run_until("08:56:01")
        server.replies.clear()
    change_user(sqlite_harness.admin)
    if scenario == "in format 1":
        monkeypatch.setattr(former_addresses, "_SCAN_BATCH_SIZE", 1)
        sqlite_harness.create_user("later")
        delete_former_addresses(sqlite_harness)
    sqlite_harness.run_until("08:57")
    assert server.recipients == [[EXTERNAL_ADDRESS, *expected_addresses]]
    [delivery] = sqlite_harness.admin.list_all("/deliveries")
    assert (delivery["state"], delivery["withheld"]) == ("DELIVERED", [] if expected_addresses else [READER_ADDRESS])


def test_administrators_are_mailed_when_every_recipient_is_deleted(harness):
    harness.admin.patch("/users/admin", {"email": "admin@example.com"})
    create_reader(harness)
    with run_smtp_server("plain") as server:
        harness.admin.patch("/settings", {"mailConnection": create_smtp_connection(harness, server)})
        create_failing_job(harness, [READER_ADDRESS])
        harness.admin.delete("/users/reader")
        delete_former_addresses(harness)
        harness.run_until("08:56:30")
    assert (server.recipients, list_subjects(server)) == ([["admin@example.com"]], ["job failed"])
    assert [delivery["to"] for delivery in harness.admin.list_all("/deliveries", state="WITHHELD")] == [
        [READER_ADDRESS]
    ]


def test_new_user_with_a_reused_name_does_not_inherit_mail(sqlite_harness, server):
    create_reader(sqlite_harness)
    create_failing_job(sqlite_harness, [EXTERNAL_ADDRESS, READER_ADDRESS])
    sqlite_harness.admin.patch("/users/reader", {"email": "second@example.com"})
    sqlite_harness.admin.delete("/users/reader")
    sqlite_harness.clock.advance(seconds=1)
    sqlite_harness.create_user("reader", ("VIEW", "Sales"), email="third@example.com")
    delete_former_addresses(sqlite_harness)
    sqlite_harness.run_until("08:57")
    assert server.recipients == [[EXTERNAL_ADDRESS]]


def test_former_address_is_mailed_again_once_an_active_user_has_it(sqlite_harness, server):
    create_reader(sqlite_harness)
    create_failing_job(sqlite_harness, [READER_ADDRESS])
    sqlite_harness.admin.delete("/users/reader")
    sqlite_harness.create_user("successor", ("VIEW", "Sales"), email=READER_ADDRESS)
    sqlite_harness.run_until("08:57")
    assert server.recipients == [[READER_ADDRESS]]


@pytest.mark.parametrize("revocation_cause", ["grant revoked", "job moved"])
def test_user_without_view_gets_no_output(sqlite_harness, server, revocation_cause):
    create_reader(sqlite_harness)
    create_failing_job(sqlite_harness, [EXTERNAL_ADDRESS, READER_ADDRESS])
    server.replies["DATA"] = "451 Later"
    sqlite_harness.run_until("08:56:01")
    server.replies.clear()
    if revocation_cause == "job moved":
        sqlite_harness.admin.patch("/jobs/job", {"folder": "Board"})
    else:
        [grant] = sqlite_harness.admin.list_all("/grants")
        sqlite_harness.admin.delete(f"/grants/{grant['id']}")
    sqlite_harness.run_until("08:57")
    assert (server.recipients, list_subjects(server)) == ([[EXTERNAL_ADDRESS], [READER_ADDRESS]], 2 * ["job failed"])
    for detail in "confidential output", "500 Internal Server Error", "Sales":
        assert [detail in mail.get_content() for mail in server.messages] == [True, False]


def test_rejected_full_mail_does_not_block_redacted_mail(sqlite_harness, server):
    sqlite_harness.create_user("reader", email=READER_ADDRESS)
    create_failing_job(sqlite_harness, [EXTERNAL_ADDRESS, READER_ADDRESS])
    server.replies[EXTERNAL_ADDRESS] = "550 Unknown"
    sqlite_harness.run_until("08:57")
    [delivery] = sqlite_harness.admin.list_all("/deliveries")
    assert (server.recipients, delivery["state"], delivery["reached"]) == (
        [[READER_ADDRESS]],
        "FAILED",
        [READER_ADDRESS],
    )


AUTHOR_CHANGES = {
    "take-over": lambda admin: admin.send_request("POST", "/users/author/take-over"),
    "schedule": lambda admin: admin.send_request("PUT", "/jobs/job/schedule", {"schedule": "56 8 * * 1"}),
    "patch": lambda admin: admin.send_request("PATCH", "/jobs/job", {"schedule": "56 8 * * 1"}),
    "resume": lambda admin: admin.send_request("POST", "/jobs/job/resume"),
}


@pytest.mark.parametrize("change", AUTHOR_CHANGES)
@pytest.mark.parametrize("address_owner", ["admin", "other"])
def test_change_of_author_requires_user_with_email(sqlite_harness, server, author, change, address_owner):
    sqlite_harness.create_user("other", admin=True)
    author.create_job("56 8 * * *", folder="Sales", paused=change == "resume")
    response = AUTHOR_CHANGES[change](sqlite_harness.admin)
    assert (response.status, sqlite_harness.get_job()["author"]) == (409, "author")
    assert "`email`" in response.json["detail"]

    sqlite_harness.admin.patch(f"/users/{address_owner}", {"email": "oncall@example.com"})
    assert AUTHOR_CHANGES[change](sqlite_harness.admin).status == 200
    sqlite_harness.target.enqueue_responses(500)
    sqlite_harness.run_until("08:57")
    assert (sqlite_harness.get_job()["author"], server.recipients) == ("admin", [["oncall@example.com"]])


@pytest.mark.parametrize("emails", [[], [EXTERNAL_ADDRESS]])
def test_change_of_author_needs_no_address_if_job_lists_its_recipients(sqlite_harness, server, author, emails):
    author.create_job("56 8 * * *", folder="Sales", alert={"emails": []})
    sqlite_harness.admin.patch("/jobs/job", {"schedule": "57 8 * * *", "alert": {"emails": emails}})
    assert sqlite_harness.get_job()["author"] == "admin"


@pytest.mark.parametrize(("emails", "expected_recipients"), [(None, [["admin@example.com"]]), ([], [])])
def test_administrators_are_mailed_for_author_without_address(sqlite_harness, server, emails, expected_recipients):
    sqlite_harness.admin.patch("/users/admin", {"email": "admin@example.com"})
    service = sqlite_harness.create_user("service", ("EDIT", "Sales"), serviceAccount=True)
    service.create_job("56 8 * * *", folder="Sales", alert={"emails": emails})
    sqlite_harness.target.enqueue_responses(500)
    sqlite_harness.run_until("08:57")
    assert server.recipients == expected_recipients
    assert "admin@example.com" not in str([service.list_all(path) for path in ("/jobs", "/deliveries", "/audit")])


def test_apply_with_take_over_requires_user_with_email(sqlite_harness, server, author):
    author.create_job("56 8 * * *", folder="Sales")
    job = {"name": "job", "folder": "Sales", "schedule": "56 8 * * *", "httpTarget": {"url": "https://other.example/"}}
    request = {"text": json.dumps({"jobs": [job]}), "takeOver": True}
    [problem] = sqlite_harness.admin.post("/files/plan", request)["problems"]
    assert "has no `email`" in problem["message"]
    sqlite_harness.admin.patch("/users/admin", {"email": "admin@example.com"})
    assert sqlite_harness.admin.post("/files/plan", request)["problems"] == []
