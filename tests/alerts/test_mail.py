"""Tests the content and the delivery of alert mails."""

from contextlib import suppress
from datetime import timedelta
from email import message_from_string, policy

import boto3
import pytest
from moto.core import DEFAULT_ACCOUNT_ID
from moto.ses.models import ses_backends

from chalicelib.aws.ses import SesMailer
from chalicelib.engine.runtime import MailSender
from chalicelib.net.smtp import SmtpClient
from chalicelib.ports.http import HttpResponse
from chalicelib.ports.vault import VaultUnavailableError
from chalicelib.store import keys
from tests.alerts.smtp_connections import create_smtp_connection, list_subjects
from tests.support.fakes import SimulatedCrashError
from tests.support.harness import open_harness
from tests.support.smtp_server import run_smtp_server

OPS_ALERT = {"emails": ["ops@example.com"]}


def run_failing_job(harness, name="job", output=b"", alert=OPS_ALERT):
    harness.create_job("56 8 * * *", name, alert=alert)
    harness.target.enqueue_responses(HttpResponse(500, output))
    harness.run_until("08:56:01")


def get_delivery_status(harness):
    [delivery] = harness.admin.list_all("/deliveries")
    return delivery["state"], [attempt["outcome"] for attempt in delivery["attempts"]]


@pytest.mark.parametrize("mode", ["starttls", "tls"])
def test_mail_contains_job_reason_output_tail_and_run_link(sqlite_harness, mode):
    with run_smtp_server(mode, login=("ops", "hunter2")) as server:
        output = b"The start.\n" + b"filler\n" * 1000 + "Zugriff verweigert für Tabelle.".encode()
        run_failing_job(
            sqlite_harness,
            output=output,
            alert=OPS_ALERT | {"connection": create_smtp_connection(sqlite_harness, server)},
        )
    [mail], [run] = server.messages, sqlite_harness.list_runs()
    text = mail.get_content()
    assert (mail["From"], mail["To"], mail["Subject"]) == (
        "jobs@example.com",
        "ops@example.com",
        "[Slotwise] job failed",
    )
    assert "The target answered 500 Internal Server Error. (http-status)" in text
    assert "> Zugriff verweigert für Tabelle." in text
    assert "The start." not in text
    assert f"https://slotwise.example/#/runs/{run['id']}\n" in text


def test_mail_is_not_sent_to_server_with_untrusted_certificate(sqlite_harness):
    with run_smtp_server(login=("ops", "hunter2")) as server, run_smtp_server() as other_server:
        alert = OPS_ALERT | {"connection": create_smtp_connection(sqlite_harness, server)}
        sqlite_harness.replace_ports(smtp=SmtpClient(other_server.tls))
        run_failing_job(sqlite_harness, alert=alert)
    assert (server.messages, get_delivery_status(sqlite_harness)) == ([], ("FAILED", ["failed"]))
    assert "certificate" in sqlite_harness.admin.list_all("/audit", action="alert.failed")[0]["reason"]["message"]


def test_aws_backend_sends_mail_through_ses(tmp_path):
    with open_harness("moto", tmp_path) as harness:
        boto3.client("ses").verify_email_identity(EmailAddress="jobs@example.com")
        harness.replace_ports(mail_sender=MailSender(SesMailer(), "jobs@example.com"))
        run_failing_job(harness, "Größe", b"No space left.")
        [sent_message] = ses_backends[DEFAULT_ACCOUNT_ID]["us-east-1"].sent_messages
        assert get_delivery_status(harness) == ("DELIVERED", ["succeeded"])
    mail = message_from_string(sent_message.raw_data, policy=policy.default)
    assert (set(sent_message.destinations), mail["Subject"]) == ({"ops@example.com"}, "[Slotwise] Größe failed")
    assert "> No space left." in mail.get_content()


@pytest.mark.parametrize(
    "name", ["=?utf-8?q?x=0D=0ABcc:_other@example.com?=", "報告 " * 41 + "終", "x" * 128, "{0} <b>"]
)
def test_job_name_and_output_cannot_inject_headers(sqlite_harness, server, name):
    run_failing_job(sqlite_harness, name, b"\r\n.\r\nBcc: other@example.com\r\n\x00\x1b[2J" + b"y" * 1500)
    [mail] = server.messages
    assert server.recipients == [["ops@example.com"]]
    assert mail["Subject"] == f"[Slotwise] {name} failed"
    assert "Bcc" not in mail
    assert "> .\n> Bcc: other@example.com\n> \ufffd\ufffd[2Jyyy" in mail.get_content().replace("\r\n", "\n")


def test_alert_is_retried_through_mail_server_outage(sqlite_harness, server):
    server.replies["DATA"] = "451 Later"
    run_failing_job(sqlite_harness)
    sqlite_harness.run_until("09:04")
    [pending] = sqlite_harness.admin.list_all("/deliveries", state="PENDING")
    assert "451 Later" in pending["attempts"][-1]["reason"]["message"]
    server.replies.clear()
    sqlite_harness.run_until("09:15")
    assert get_delivery_status(sqlite_harness) == ("DELIVERED", ["failed"] * len(pending["attempts"]) + ["succeeded"])
    assert [mail["Message-ID"] for mail in server.messages] == [f"<{pending['id']}@example.com>"]


@pytest.mark.parametrize(("reply", "state"), [(None, "DELIVERED"), ("550 Unknown", "FAILED")])
def test_only_deferred_recipient_is_retried(sqlite_harness, server, reply, state):
    server.replies["slow@example.com"] = "450 Greylisted"
    run_failing_job(sqlite_harness, alert={"emails": ["ops@example.com", "slow@example.com"]})
    server.replies = {"slow@example.com": reply} if reply else {}
    sqlite_harness.run_until("08:57")
    assert server.recipients == [["ops@example.com"]] + ([] if reply else [["slow@example.com"]])
    [delivery] = sqlite_harness.admin.list_all("/deliveries")
    assert (delivery["state"], delivery["reached"]) == (state, [to for [to] in server.recipients])


def test_alert_is_retried_while_vault_is_unavailable(sqlite_harness):
    class UnavailableVault:
        def get(self, secret_id):
            raise VaultUnavailableError("down")

    with run_smtp_server(login=("ops", "hunter2")) as server:
        alert, vault = (
            OPS_ALERT | {"connection": create_smtp_connection(sqlite_harness, server)},
            sqlite_harness.runtime.vault,
        )
        sqlite_harness.replace_ports(vault=UnavailableVault())
        run_failing_job(sqlite_harness, alert=alert)
        sqlite_harness.replace_ports(vault=vault)
        sqlite_harness.run_until("08:57")
    assert get_delivery_status(sqlite_harness) == ("DELIVERED", ["failed", "succeeded"])


def test_alert_is_retried_while_connection_secret_is_missing(sqlite_harness):
    with run_smtp_server(login=("ops", "hunter2")) as server:
        alert = OPS_ALERT | {"connection": create_smtp_connection(sqlite_harness, server)}
        sqlite_harness.runtime.vault.delete(
            sqlite_harness.runtime.repository.get_required(keys.CONNECTIONS.build_name_key("relay")).secret_id
        )
        run_failing_job(sqlite_harness, alert=alert)
    [pending] = sqlite_harness.admin.list_all("/deliveries", state="PENDING")
    assert "'relay'" in pending["attempts"][-1]["reason"]["message"]
    assert server.messages == []


def test_alert_survives_lost_queue_message(harness):
    with run_smtp_server("plain") as server:
        harness.store.run_after_write("job.broke", harness.queue.drop_next_send)
        run_failing_job(harness, alert=OPS_ALERT | {"connection": create_smtp_connection(harness, server)})
        assert list_subjects(server) == []
        harness.run_until("08:57:30")
    assert list_subjects(server) == ["job failed"]


def test_crash_at_any_delivery_step_preserves_mail_and_message_id(sqlite_harness, server):
    sqlite_harness.create_job(alert=OPS_ALERT)
    message_counts = []
    for call_count in range(14):
        server.messages.clear()
        delivery = sqlite_harness.admin.post("/jobs/job/test-alert")
        sqlite_harness.crash_injector.schedule_crash(call_count)
        with suppress(SimulatedCrashError):
            sqlite_harness.drain_queue()
        sqlite_harness.crash_injector.reset()
        sqlite_harness.run_until(sqlite_harness.clock.now() + timedelta(minutes=4))
        assert {mail["Message-ID"] for mail in server.messages} == {f"<{delivery['id']}@example.com>"}
        assert sqlite_harness.admin.get(f"/deliveries/{delivery['id']}")["state"] == "DELIVERED"
        message_counts.append(len(server.messages))
    assert (max(message_counts), message_counts[-1]) == (2, 1), (
        "the steps must reach past the sending, and past the end"
    )


def test_duplicate_queue_message_sends_one_mail(sqlite_harness, server):
    sqlite_harness.create_job(alert=OPS_ALERT)
    delivery = sqlite_harness.admin.post("/jobs/job/test-alert")
    sqlite_harness.store.run_before_write(delivery["id"], lambda: sqlite_harness.deliver_messages(delivery["id"]))
    sqlite_harness.drain_queue()
    assert len(server.messages) == 1
