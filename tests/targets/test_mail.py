from email import message_from_string, policy

import boto3
import pytest
from moto.core import DEFAULT_ACCOUNT_ID
from moto.ses.models import ses_backends

from chalicelib.aws.ses import SesMailer
from chalicelib.engine.runtime import MailSender
from tests.alerts.smtp_connections import create_smtp_connection
from tests.support.harness import open_harness
from tests.support.smtp_server import run_smtp_server
from tests.targets.data_job_builders import build_flow, build_node, build_output, run_successfully
from tests.targets.script_builders import get_outcome

SALES_FLOW = build_flow([], build_node("sales", "SELECT '=1+1' AS товар"), build_output("sales"))


def build_email_target(*to, **fields):
    return {"emailTarget": {"to": list(to), "subject": "Отчёт", **fields}}


def read_attachments(message):
    return {part.get_filename(): part.get_content().lstrip("\ufeff").split() for part in message.iter_attachments()}


@pytest.fixture
def server(sqlite_harness):
    with run_smtp_server("plain") as server:
        sqlite_harness.admin.patch("/settings", {"mailConnection": create_smtp_connection(sqlite_harness, server)})
        yield server


def test_scheduled_mail_attaches_datasources_and_is_audited(sqlite_harness, server):
    harness = sqlite_harness
    harness.create_job(name="sales", **SALES_FLOW)
    run_successfully(harness, "sales")
    harness.create_job(
        "0 9 * * *", **build_email_target("a@example.com", cc=["b@example.com"], text="Attached.", attach=["sales"])
    )

    harness.run_until("09:00")
    harness.run_until_idle()

    [message] = server.messages
    assert (message["Subject"], server.recipients) == ("Отчёт", [["a@example.com", "b@example.com"]])
    assert read_attachments(message) == {"sales.csv": ['"товар"', '"\'=1+1"']}
    [item] = harness.admin.list_all("/audit", action="email.sent")
    assert item["after"] == {"to": ["a@example.com", "b@example.com"]}


def test_aws_backend_sends_mail_through_ses(tmp_path, monkeypatch):
    monkeypatch.setenv("SLOTWISE_MAIL_FROM", "jobs@example.com")
    with open_harness("moto", tmp_path) as harness:
        boto3.client("ses").verify_email_identity(EmailAddress="jobs@example.com")
        harness.replace_ports(mail_sender=MailSender(SesMailer(), "jobs@example.com"))
        harness.create_job(name="sales", **SALES_FLOW)
        harness.create_job(**build_email_target("a@example.com", attach=["sales"]))
        run_successfully(harness, "sales")
        run_successfully(harness, "job")
        [sent_message] = ses_backends[DEFAULT_ACCOUNT_ID]["us-east-1"].sent_messages
    assert read_attachments(message_from_string(sent_message.raw_data, policy=policy.default)) == {
        "sales.csv": ['"товар"', '"\'=1+1"']
    }


def test_attachments_over_the_limit_fail_without_a_retry(sqlite_harness, server):
    harness = sqlite_harness
    harness.create_job(
        name="big",
        **build_flow([], build_node("big", "SELECT repeat('x', 100000) AS x FROM range(101)"), build_output("big")),
    )
    harness.create_job(retryPolicy={"maxAttempts": 3}, **build_email_target("a@example.com", attach=["big"]))
    assert get_outcome(harness.run_job()) == ("FAILED", "no-data")
    run_successfully(harness, "big")

    run = harness.run_job()

    assert (get_outcome(run), server.messages) == (("FAILED", "data-error"), [])
    assert "10 MB" in run["reason"]["message"]


def test_non_administrators_mail_only_visible_data_to_allowed_recipients(sqlite_harness, server):
    harness = sqlite_harness
    harness.create_job(name="sales", folder="Secret", **SALES_FLOW)
    harness.admin.patch("/settings", {"allowedMailDomains": ["example.com"]})
    author = harness.create_user("author", ("EDIT", "Open"), email="author@elsewhere.example")
    for target, status, field in [
        (build_email_target("a@example.com.evil.example"), 400, "emailTarget"),
        (build_email_target("a@example.com", cc=["b@elsewhere.example"]), 400, "emailTarget"),
        (build_email_target("a@example.com", attach=["sales"]), 403, None),
        (build_email_target("a@example.com", connection="relay"), 403, None),
        ({"flowGroupTarget": {"steps": [[build_email_target("a@example.com", attach=["sales"])]]}}, 403, None),
    ]:
        author.post("/jobs", {"name": "job", "folder": "Open", **target}, status=status, field=field)
    author.create_job(
        "0 9 * * *",
        folder="Open",
        alert={"emails": []},
        **build_email_target("a@EXAMPLE.com", "author@elsewhere.example"),
    )

    harness.admin.patch("/settings", {"allowedMailDomains": []})
    harness.run_until("09:00")

    assert (harness.get_history(), server.messages) == ([("09:00", "FAILED", "missing-right")], [])
