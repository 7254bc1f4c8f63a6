"""Tests which job events send an alert mail, and to which recipients."""

import pytest

from tests.alerts.smtp_connections import create_smtp_connection, list_subjects
from tests.support.harness import TARGET_URL, ApiTestClient
from tests.support.smtp_server import run_smtp_server

URL_CHANGE_PATCH = {"httpTarget": {"url": "https://elsewhere.example/"}}


def test_one_mail_is_sent_per_incident_and_per_recovery(sqlite_harness, server, author):
    author.create_job("* * * * *", folder="Sales")
    sqlite_harness.target.enqueue_responses(500, 500, 500, 200, 200, 500)
    sqlite_harness.run_until("09:01:10")
    assert list_subjects(server) == ["job failed", "job works again", "job failed"]
    assert server.recipients == 3 * [["author@example.com"]]
    audit_actions = [item["action"] for item in author.list_all("/audit", actor="slotwise")]
    assert audit_actions[::-1] == ["job.broke", "alert.sent", "job.recovered", "alert.sent", "job.broke", "alert.sent"]


def test_failure_alert_is_sent_only_after_retries_are_exhausted(sqlite_harness, server, author):
    author.create_job("56,58 8 * * *", folder="Sales", retryPolicy={"maxAttempts": 2})
    sqlite_harness.target.enqueue_responses(503, 200, 503, 503)
    sqlite_harness.run_until("08:58:05")
    assert list_subjects(server) == []
    sqlite_harness.run_until("08:58:15")
    assert list_subjects(server) == ["job failed"]


def test_after_failures_counts_consecutive_failures(sqlite_harness, server, author):
    author.create_job("* * * * *", folder="Sales", alert={"afterFailures": 2, "onRecovery": False})
    sqlite_harness.target.enqueue_responses(500, 200, 500, 500, 500, 200)
    sqlite_harness.run_until("08:58:10")
    assert (list_subjects(server), sqlite_harness.get_job()["failing"]) == ([], True)
    sqlite_harness.run_until("09:01:10")
    assert (list_subjects(server), sqlite_harness.get_job()["failing"]) == (["job failed"], False)


def test_manual_run_alerts_only_as_a_recovery(sqlite_harness, server, author):
    author.create_job("56,57 8 * * *", folder="Sales")
    sqlite_harness.target.enqueue_responses(500, 500, 200, 500)
    for end_time in "08:56:10", "08:57:10":
        author.post("/jobs/job/run")
        sqlite_harness.run_until(end_time)
    assert [state for _, state, *_ in sqlite_harness.get_history()] == ["FAILED", "FAILED", "SUCCEEDED", "FAILED"]
    assert list_subjects(server) == ["job failed", "job works again", "job failed"]


def test_outage_sends_one_missed_slot_mail(sqlite_harness, server, author):
    author.create_job("0 * * * *", folder="Sales")
    sqlite_harness.set_time("14:30")
    sqlite_harness.run_until("15:01")
    assert list_subjects(server) == ["job missed its slot", "job works again"]


@pytest.mark.parametrize("concurrency_mode", ["in one batch", "in two processes"])
def test_concurrent_failures_send_one_mail(harness, concurrency_mode):
    with run_smtp_server("plain") as server:
        alert = {"emails": ["ops@example.com"], "connection": create_smtp_connection(harness, server)}
        harness.create_job("56,57 8 * * *", alert=alert, asyncTimeOut="90s", **{"async": True})
        harness.run_until("08:57:10")
        first, second = (ApiTestClient(token) for token in harness.target.get_header_values("Slotwise-Callback-Token"))
        paths = [f"/runs/{run['id']}/callback" for run in harness.list_runs()]
        if concurrency_mode == "in one batch":
            harness.set_time("08:59")
            harness.run_tick()
        else:
            harness.store.run_before_write("job.broke", lambda: second.post(paths[1], {"outcome": "failed"}))
            first.post(paths[0], {"outcome": "failed"})
        harness.run_until("09:00:30")
    assert [run["state"] for run in harness.list_runs()] == ["FAILED", "FAILED"]
    assert list_subjects(server) == ["job failed"]


def test_auto_pause_mails_author_and_each_active_administrator_once(sqlite_harness, server, author):
    sqlite_harness.admin.patch("/users/admin", {"email": "admin@example.com"})
    sqlite_harness.create_user("away", admin=True, active=False, email="away@example.com")
    author.create_job("0 9 * * *", folder="Sales", alert={"emails": ["author@example.com", "admin@example.com"]})
    sqlite_harness.admin.patch("/jobs/job", URL_CHANGE_PATCH)
    sqlite_harness.admin.patch("/jobs/job", {"httpTarget": {"method": "PUT"}})
    sqlite_harness.run_until("09:01")
    assert sorted(server.recipients) == [["admin@example.com"], ["author@example.com"]]
    assert list_subjects(server) == 2 * ["job was switched off"]
    assert "admin changed `url`, which author did not choose. (widened)" in server.messages[0].get_content()


def test_deactivated_author_alert_goes_only_to_administrators(sqlite_harness, server, author):
    sqlite_harness.admin.patch("/users/admin", {"email": "admin@example.com"})
    author.create_job("* * * * *", folder="Sales")
    sqlite_harness.admin.patch("/users/author", {"active": False})
    sqlite_harness.run_until("08:58")
    assert server.recipients == [["admin@example.com"]]


def test_editor_cannot_suppress_auto_pause_alert_to_administrators(sqlite_harness, server, author):
    sqlite_harness.admin.patch("/users/admin", {"email": "admin@example.com"})
    with run_smtp_server("plain") as rejecting_server:
        rejecting_server.replies["DATA"] = "554 No"
        sqlite_harness.create_grant(
            "author", "CONNECT", create_smtp_connection(sqlite_harness, rejecting_server, "broken")
        )
        sqlite_harness.create_job("0 9 * * *", folder="Sales")
        author.patch(
            "/jobs/job", URL_CHANGE_PATCH | {"alert": {"emails": ["admin@example.com"], "connection": "broken"}}
        )
        sqlite_harness.drain_queue()
    assert server.recipients == [["admin@example.com"]]


def test_auto_pause_alert_hides_administrators_and_new_folder(sqlite_harness, server, author):
    sqlite_harness.create_user("hidden", admin=True, email="hidden@example.com")
    viewer = sqlite_harness.create_user("viewer", ("VIEW", "Board"))
    author.create_job("0 9 * * *", folder="Sales")
    sqlite_harness.admin.patch("/jobs/job", {"folder": "Board"})
    sqlite_harness.drain_queue()
    mail = server.messages[server.recipients.index(["author@example.com"])].as_string()
    assert ("moved" in mail, "Board" in mail, "hidden" in mail) == (True, False, False)
    assert [delivery["to"] for delivery in viewer.list_all("/deliveries")] == [["author@example.com"]]
    assert "hidden" not in str(viewer.list_all("/audit"))
    assert len(sqlite_harness.admin.list_all("/audit", action="alert.sent")) == 2


def test_test_alert_is_sent_to_job_recipients(sqlite_harness, server, author):
    author.create_job(folder="Sales")
    delivery = author.post("/jobs/job/test-alert", status=202)
    sqlite_harness.drain_queue()
    assert list_subjects(server) == ["job has working alerts"]
    assert author.get(f"/deliveries/{delivery['id']}")["state"] == "DELIVERED"
    author.patch("/jobs/job", {"alert": {"emails": []}})
    author.post("/jobs/job/test-alert", status=409)


def test_without_sender_recipients_are_rejected_and_default_to_empty(sqlite_harness, author):
    assert author.create_job("56 8 * * *", folder="Sales")["alert"]["emails"] == []
    problem = author.patch("/jobs/job", {"alert": {"emails": ["author@example.com"]}}, status=400)
    assert "no sender" in problem["detail"]
    sqlite_harness.target.enqueue_responses(500)
    sqlite_harness.run_until("08:57")
    assert (sqlite_harness.get_job()["failing"], author.list_all("/deliveries")) == (True, [])


def test_non_administrators_can_mail_only_users_and_allowed_domains(sqlite_harness, server, author):
    sqlite_harness.admin.patch("/settings", {"allowedMailDomains": ["partner.example"]})
    author.create_job(folder="Sales", alert={"emails": ["Author@example.com", "anyone@Partner.example"]})
    for address in "stranger@example.com", "anyone@not-partner.example":
        assert address in author.patch("/jobs/job", {"alert": {"emails": [address]}}, status=400)["detail"]
    sqlite_harness.admin.patch("/jobs/job", {"alert": {"emails": ["stranger@example.com"]}})
    author.patch("/jobs/job", {"alert": {"afterFailures": 2}})


def test_alert_connection_requires_smtp_kind_and_connect_permission(sqlite_harness, server, author):
    author.create_job(folder="Sales")
    author.patch("/jobs/job", {"alert": {"connection": "relay"}}, status=403)
    sqlite_harness.admin.post("/connections", {"name": "api", "kind": "http", "url": TARGET_URL})
    sqlite_harness.admin.patch("/jobs/job", {"alert": {"connection": "api"}}, status=400, field="alert.connection")
    sqlite_harness.admin.delete("/connections/relay", status=409)
