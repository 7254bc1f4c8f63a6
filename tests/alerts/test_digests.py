"""A burst of alerts for one recipient is sent as a few individual mails, followed by digests."""

import re
from datetime import timedelta

import pytest

from chalicelib.domain.alerts import email_messages
from chalicelib.domain.alerts.digests import MAX_MAILS_PER_WINDOW
from chalicelib.ports.http import HttpResponse
from tests.alerts.smtp_connections import create_smtp_connection, list_subjects
from tests.support.smtp_server import run_smtp_server

ADDRESS = "ops@example.com"


def create_failing_jobs(harness, count, schedule="56 8 * * *", prefix="job", **alert):
    names = [f"{prefix}{index}" for index in range(count)]
    for name in names:
        harness.create_job(schedule, name, alert={"emails": [ADDRESS]} | alert)
    harness.target.default_response = HttpResponse(500, b"confidential output")
    return names


def list_reported_jobs(server, verb="failed", address=ADDRESS):
    """Return the job names that the mails to `address` report with `verb`, sorted, with duplicates."""
    texts = [mail.get_content() for mail, to in zip(server.messages, server.recipients, strict=True) if address in to]
    return sorted(re.findall(rf'"(\w+)" {verb}', "\n".join(texts)))


def list_states(harness):
    return {delivery["state"] for delivery in harness.admin.list_all("/deliveries")}


def test_burst_of_failures_and_recoveries_names_each_job_once(harness):
    with run_smtp_server("plain") as server:
        names = create_failing_jobs(harness, 8, "56,58 8 * * *", connection=create_smtp_connection(harness, server))
        harness.run_until("08:57:30")
        assert list_subjects(server)[MAX_MAILS_PER_WINDOW:] == ["3 more alerts"]
        harness.target.default_response = 200
        harness.run_until("09:04")
    assert list_subjects(server)[MAX_MAILS_PER_WINDOW:] == ["3 more alerts", "8 more alerts"]
    assert list_reported_jobs(server) == list_reported_jobs(server, "works again") == names
    assert list_states(harness) == {"DELIVERED"}
    assert "confidential" not in server.messages[MAX_MAILS_PER_WINDOW].get_content()


def test_auto_pause_alerts_to_administrators_are_combined(sqlite_harness, server, author):
    sqlite_harness.admin.patch("/users/admin", {"email": ADDRESS})
    names = [author.create_job("56 8 * * *", f"job{index}", folder="Sales")["name"] for index in range(8)]
    sqlite_harness.admin.patch("/users/author", {"active": False})
    sqlite_harness.run_until("08:58")
    assert list_subjects(server)[MAX_MAILS_PER_WINDOW:] == ["3 more alerts"]
    assert list_reported_jobs(server, "was switched off") == names


def test_quota_applies_to_each_recipient_separately(sqlite_harness, server):
    names = [f"job{index}" for index in range(8)]
    for name in names:
        sqlite_harness.create_job("56 8 * * *", name, alert={"emails": [ADDRESS, f"{name}@example.com"]})
    sqlite_harness.target.default_response = 500
    sqlite_harness.run_until("08:58")
    assert sum(ADDRESS in to for to in server.recipients) == MAX_MAILS_PER_WINDOW + 1
    assert list_reported_jobs(server) == names
    for name in names:
        assert list_reported_jobs(server, address=f"{name}@example.com") == [name]


def test_digest_uses_only_the_connection_of_its_alerts(sqlite_harness, server):
    with run_smtp_server("plain") as other_server:
        other_names = create_failing_jobs(
            sqlite_harness, 7, prefix="other", connection=create_smtp_connection(sqlite_harness, other_server, "b")
        )
        names = create_failing_jobs(sqlite_harness, 7)
        sqlite_harness.run_until("08:58")
    assert (list_reported_jobs(server), list_reported_jobs(other_server)) == (names, other_names)


def test_individual_mails_resume_after_the_quota_window(sqlite_harness, server):
    create_failing_jobs(sqlite_harness, 6)
    create_failing_jobs(sqlite_harness, 1, "12 9 * * *", "later")
    sqlite_harness.run_until("09:12:05")
    assert list_subjects(server)[MAX_MAILS_PER_WINDOW:] == ["1 more alert", "later0 failed"]


def test_alert_shows_the_state_of_its_digest_but_not_the_digest(sqlite_harness, server):
    viewer = sqlite_harness.create_user("viewer", ("VIEW", ""))
    create_failing_jobs(sqlite_harness, 6)
    sqlite_harness.run_until("08:56:30")
    server.replies["DATA"] = "451 Later"
    sqlite_harness.run_until("08:57:30")
    [pending] = viewer.list_all("/deliveries", state="PENDING")
    assert "451 Later" in pending["attempts"][-1]["reason"]["message"]
    viewer.get(f"/deliveries/{pending['digestId']}", status=404)
    server.replies.clear()
    sqlite_harness.run_until("09:02")
    assert (list_subjects(server)[-1], list_states(sqlite_harness)) == ("1 more alert", {"DELIVERED"})


def test_large_digest_is_split_into_several_mails(sqlite_harness, server, monkeypatch):
    monkeypatch.setattr(email_messages, "_MAX_DIGEST_LINES", 2)
    names = create_failing_jobs(sqlite_harness, 8)
    sqlite_harness.run_until("08:58")
    assert list_subjects(server)[MAX_MAILS_PER_WINDOW:] == ["2 more alerts", "1 more alert"]
    assert list_reported_jobs(server) == names
    assert len({mail["Message-ID"] for mail in server.messages}) == len(server.messages)


def test_alert_that_races_with_the_start_of_a_digest_joins_the_next(sqlite_harness, server):
    names = create_failing_jobs(sqlite_harness, 6) + create_failing_jobs(sqlite_harness, 1, "57 8 * * *", "racing")
    sqlite_harness.run_until("08:56:30")
    [digest] = [
        delivery for delivery in sqlite_harness.admin.list_all("/deliveries") if delivery["event"]["type"] == "digest"
    ]
    sqlite_harness.store.run_before_write("digest#", lambda: sqlite_harness.deliver_messages(digest["id"]))
    sqlite_harness.run_until("09:04")
    assert list_subjects(server)[MAX_MAILS_PER_WINDOW:] == ["1 more alert", "1 more alert"]
    assert list_reported_jobs(server) == names


def test_crash_at_any_step_of_a_digest_loses_no_alert(sqlite_harness, server):
    editor = sqlite_harness.create_user("editor", ("EDIT", ""))

    def create_auto_paused_job(name):
        sqlite_harness.create_job("0 0 1 1 *", name, alert={"emails": [ADDRESS]})
        editor.patch(f"/jobs/{name}", {"httpTarget": {"method": "PUT"}})

    def run_for(**duration):
        sqlite_harness.run_until(sqlite_harness.clock.now() + timedelta(**duration), ticks=False)

    names, has_crashed = [], True
    while has_crashed:
        assert len(names) < 60
        for index in range(MAX_MAILS_PER_WINDOW):
            create_auto_paused_job(f"filler{len(names)}x{index}")
        sqlite_harness.drain_queue()
        create_auto_paused_job(name := f"job{len(names)}")
        has_crashed = sqlite_harness.run_with_crash(lambda: run_for(minutes=6), after_calls=len(names))
        names.append(name)
        for _ in range(3):
            sqlite_harness.clock.advance(minutes=6)
            sqlite_harness.run_tick()
            run_for(minutes=2)
        assert name in list_reported_jobs(server, "was switched off")
    assert list_states(sqlite_harness) == {"DELIVERED"}


@pytest.mark.parametrize("change", ["deactivate", "delete"])
def test_pending_digest_is_withheld_from_removed_user(sqlite_harness, server, change):
    sqlite_harness.create_user("ops", ("VIEW", ""), email=ADDRESS)
    create_failing_jobs(sqlite_harness, 6)
    sqlite_harness.run_until("08:56:30")
    if change == "delete":
        sqlite_harness.admin.delete("/users/ops")
    else:
        sqlite_harness.admin.patch("/users/ops", {"active": False})
    sqlite_harness.run_until("08:59")
    assert (len(server.messages), list_states(sqlite_harness)) == (MAX_MAILS_PER_WINDOW, {"DELIVERED", "WITHHELD"})
