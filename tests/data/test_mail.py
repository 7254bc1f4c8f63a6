from types import SimpleNamespace

import pytest

from chalicelib.domain.data.task_specs import MailTaskSpec
from tests.support.smtp_server import run_smtp_server

MAIL_SPEC = MailTaskSpec(
    message_id="run-1",
    sender="slotwise@example.com",
    to=["viewer@example.com"],
    cc=["editor@example.com"],
    subject="Report",
    text="Grüße",
    attachments={},
)


@pytest.fixture
def server():
    with run_smtp_server("plain") as mail_server:
        yield mail_server


def test_datasources_are_attached_as_formula_escaped_csv(runner, server):
    key = runner.create_table("""SELECT '=1+1' AS "@a", -5 AS b, -0.50 AS c, '-5' AS d, '東京' AS e, NULL AS f""")
    name = '売上 "Q1"\r\n=?utf-8?q?x?='
    spec = MAIL_SPEC.copy_with(smtp_url=server.url, subject="Hi\r\nBcc: x@example.com", attachments={name: key})
    assert runner.execute_spec(spec).failure is None
    [message] = server.messages
    [attachment] = message.iter_attachments()
    assert server.recipients == [["viewer@example.com", "editor@example.com"]]
    assert message["Subject"] == "Hi Bcc: x@example.com"
    assert message.get_body().get_content().strip() == "Grüße"
    assert attachment.get_filename() == "売上 _Q1___=_utf-8_q_x_=.csv"
    assert attachment.get_content() == """\ufeff"'@a","b","c","d","e","f"\r\n"'=1+1","-5","-0.50","'-5","東京",""\r\n"""


def test_longest_attachment_name_and_any_body_are_preserved(runner, server):
    spec = MAIL_SPEC.copy_with(
        smtp_url=server.url, text="a\0b\n.\nFrom c", attachments={"é; ' %" * 21: runner.create_table("SELECT 1")}
    )
    assert runner.execute_spec(spec).failure is None
    assert server.messages[0].get_body().get_content() == spec.text + "\n"
    assert next(server.messages[0].iter_attachments()).get_filename() == "é; ' %" * 21 + ".csv"


@pytest.mark.parametrize(
    ("replies", "delivered", "deferred", "rejected"),
    [
        ({"editor@example.com": "550 No"}, ["viewer"], [], ["editor"]),
        ({"editor@example.com": "450 Later"}, ["viewer"], ["editor"], []),
        ({"viewer@example.com": "550 No", "editor@example.com": "450 Later"}, [], ["editor"], ["viewer"]),
        ({"editor@example.com": "421 Closing"}, [], ["viewer", "editor"], []),
        ({"DATA": "451 Later"}, [], ["viewer", "editor"], []),
        ({"DATA": "554 No"}, [], [], ["viewer", "editor"]),
    ],
)
def test_report_has_the_result_of_each_recipient(runner, server, replies, delivered, deferred, rejected):
    server.replies.update(replies)

    report = runner.execute_spec(MAIL_SPEC.copy_with(smtp_url=server.url))

    results = [[address.partition("@")[0] for address in addresses] for _, addresses in report.recipients]
    assert results == [delivered, deferred, rejected]
    assert all(reply in report.failure for reply in replies.values())
    assert report.is_retryable == bool(deferred)


def test_size_limit_applies_to_sum_of_attachments(runner, server):
    key = runner.create_table("SELECT repeat('x', 1000) FROM range(6000)")
    report = runner.execute_spec(MAIL_SPEC.copy_with(smtp_url=server.url, attachments={"first": key, "second": key}))
    assert "With 'second' the attachments pass the limit of 10 MB" in report.failure
    assert (report.is_retryable, server.messages) == (False, [])


def test_backend_mailer_is_used_without_smtp_server(runner):
    sent_messages = []
    assert runner.execute_spec(MAIL_SPEC, mailer=SimpleNamespace(send=sent_messages.append)).failure is None
    assert [message["Message-ID"] for message in sent_messages] == ["<run-1@example.com>"]
    assert "nothing to send mail with" in runner.execute_spec(MAIL_SPEC).failure


def test_stopped_task_sends_no_mail(runner, server):
    runner.stop_event.set()
    assert runner.execute_spec(MAIL_SPEC.copy_with(smtp_url=server.url)).failure == "It was stopped before it finished"
    assert server.messages == []
