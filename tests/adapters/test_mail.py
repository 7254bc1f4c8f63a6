import json
import socket
from base64 import b64encode
from email import message_from_string, policy
from email.message import EmailMessage
from ipaddress import IPv4Address

import boto3
import pytest
from botocore.awsrequest import AWSResponse
from botocore.exceptions import ReadTimeoutError
from moto import mock_aws
from moto.core import DEFAULT_ACCOUNT_ID
from moto.core.botocore_stubber import BotocoreStubber, MockRawResponse
from moto.ses.models import ses_backends

from chalicelib.aws.ses import SesMailer
from chalicelib.net.smtp import SmtpClient
from chalicelib.ports.mail import MailError, SmtpServer
from tests.support.smtp_server import run_smtp_server

LOGIN = ("ops@slotwise.test", "hunter2")


def build_message(to="ann@slotwise.test", text="Grüße\n.\n", **headers):
    message = EmailMessage()
    for name, value in {"From": "Slotwise <jobs@slotwise.test>", "To": to, "Subject": "Später", **headers}.items():
        message[name] = value
    message.set_content(text)
    return message


def send_message(server, message=None, password=None):
    return SmtpClient(server.tls).send(SmtpServer(server.url, password), message or build_message())


def get_mail_error(action, *arguments, **options):
    with pytest.raises(MailError) as error_info:
        action(*arguments, **options)
    return str(error_info.value), error_info.value.retryable


@pytest.mark.parametrize(
    ("mode", "login"),
    [("starttls", LOGIN), ("tls", LOGIN), ("starttls", None), ("plain", None), ("starttls", ("zoë", "pässwört"))],
)
def test_message_is_delivered(mode, login):
    with run_smtp_server(mode, login=login) as server:
        assert send_message(server, password=login and login[1]) == {}
    [received_message] = server.messages
    assert (received_message["Subject"], received_message.get_content()) == ("Später", "Grüße\n.\n")


def test_body_is_unchanged_and_cc_recipients_are_included():
    message = build_message(text="Hello\nFrom now on\n", Cc="Bob <bob@slotwise.test>")
    with run_smtp_server() as server:
        send_message(server, message)
    assert server.recipients == [["ann@slotwise.test", "bob@slotwise.test"]]
    assert server.messages[0].get_content() == "Hello\nFrom now on\n"


def test_connection_check_logs_in_without_sending():
    with run_smtp_server(login=LOGIN) as server:
        client = SmtpClient(server.tls)
        client.verify_connection(SmtpServer(server.url, "hunter2"))
        assert (
            "refused the user and password"
            in get_mail_error(client.verify_connection, SmtpServer(server.url, "wrong"))[0]
        )
    assert server.messages == []


@pytest.mark.parametrize("password", ["swordfish", "schwertfüsch"])
def test_password_echoed_by_server_is_redacted(password):
    encoded_login = b64encode(f"\0{LOGIN[0]}\0{password}".encode()).decode()
    with run_smtp_server(login=LOGIN) as server:
        server.replies["AUTH"] = f"535 Bad {encoded_login} {password if password.isascii() else '***'}"
        error_text, retryable = get_mail_error(send_message, server, password=password)
    assert error_text.endswith("refused the user and password (535 Bad *** ***)")
    assert not retryable


def test_non_ascii_password_requires_auth_plain():
    with run_smtp_server(login=("zoe", "pässwört"), auth_exclude_mechanism=["PLAIN"]) as server:
        assert "must be ASCII" in get_mail_error(send_message, server, password="pässwört")[0]


def test_non_ascii_address_requires_smtputf8():
    with run_smtp_server(enable_SMTPUTF8=True) as server:
        send_message(server, build_message("zoë@slotwise.test"))
    assert server.recipients == [["zoë@slotwise.test"]]
    with run_smtp_server() as server:
        assert "only ASCII addresses" in get_mail_error(send_message, server, build_message("zoë@slotwise.test"))[0]


def test_loopback_server_requires_tls_only_for_login():
    with run_smtp_server("plain") as server:
        server.url = server.url.replace("smtp+plain", "smtp")
        send_message(server)
        server.url = server.url.replace("//", "//ops@")
        assert "does not offer STARTTLS" in get_mail_error(send_message, server, password="hunter2")[0]
    assert len(server.messages) == 1


@pytest.mark.parametrize(("scheme", "expected"), [("smtp", "does not offer STARTTLS"), ("smtps", "use smtp://")])
def test_tls_is_never_downgraded(scheme, expected, monkeypatch):
    monkeypatch.setattr("chalicelib.net.smtp.ip_address", lambda _: IPv4Address("192.0.2.1"))
    with run_smtp_server("plain") as server:
        server.url = server.url.replace("smtp+plain", scheme)
        error_text, retryable = get_mail_error(send_message, server)
    assert expected in error_text
    assert not retryable
    assert server.messages == []


@pytest.mark.parametrize("mode", ["starttls", "tls"])
def test_certificates_are_verified_by_default(mode):
    with run_smtp_server(mode) as server:
        error_text, retryable = get_mail_error(SmtpClient().send, SmtpServer(server.url, None), build_message())
    assert "certificate" in error_text
    assert not retryable


@pytest.mark.parametrize("step", ["ann@slotwise.test", "DATA"])
@pytest.mark.parametrize(("reply", "expected_retryable"), [("451 Try later", True), ("550 Never", False)])
def test_only_4xx_reply_is_retryable(step, reply, expected_retryable):
    with run_smtp_server() as server:
        server.replies[step] = reply
        error_text, retryable = get_mail_error(send_message, server)
    assert reply in error_text
    assert retryable == expected_retryable


def test_rejected_recipients_are_returned_and_others_receive_message():
    with run_smtp_server() as server:
        server.replies["gone@slotwise.test"] = "550 No such user"
        assert list(send_message(server, build_message(Cc="gone@slotwise.test"))) == ["gone@slotwise.test"]
    assert server.recipients == [["ann@slotwise.test"]]


def test_failed_quit_does_not_fail_delivery():
    with run_smtp_server() as server:
        server.replies["QUIT"] = "421 Shutting down"
        assert send_message(server) == {}


@pytest.mark.parametrize(
    ("is_listening", "expected"), [(False, "could not be reached"), (True, "did not answer in time")]
)
def test_network_error_is_retryable(is_listening, expected):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        if is_listening:
            listener.listen()
        smtp_settings = SmtpServer(f"smtp://127.0.0.1:{listener.getsockname()[1]}", None)
        error_text, retryable = get_mail_error(SmtpClient(timeout=0.1).verify_connection, smtp_settings)
    assert expected in error_text
    assert retryable


@pytest.mark.parametrize(
    ("url", "password", "expected"),
    [
        ("imap://HOST", None, "not valid"),
        ("smtp://", None, "not valid"),
        ("smtp://ops:hunter2/@HOST", None, "not valid"),
        ("smtp://ops:hunter2@HOST", None, "holds a password"),
        ("smtp+plain://ops@HOST", "hunter2", "unencrypted"),
        ("smtp://ops@HOST", None, "needs both"),
        ("smtp://HOST", "hunter2", "needs both"),
    ],
)
def test_invalid_smtp_url_reports_cause(url, password, expected):
    with run_smtp_server() as server:
        server.url = url.replace("HOST", server.url.removeprefix("smtp://"))
        error_text, retryable = get_mail_error(send_message, server, password=password)
    assert expected in error_text
    assert "hunter2" not in error_text
    assert not retryable


@pytest.fixture
def ses():
    with mock_aws():
        yield ses_backends[DEFAULT_ACCOUNT_ID]["us-east-1"]


def test_ses_message_is_7bit_encoded(ses):
    boto3.client("ses").verify_email_identity(EmailAddress="jobs@slotwise.test")
    SesMailer().send(build_message(Cc="eve@slotwise.test"))
    [sent_message] = ses.sent_messages
    received_message = message_from_string(sent_message.raw_data, policy=policy.default)
    assert sent_message.raw_data.isascii()
    assert set(sent_message.destinations) == {"ann@slotwise.test", "eve@slotwise.test"}
    assert received_message.get_content().splitlines() == ["Grüße", "."]


def test_ses_preserves_message_id_and_date_in_original_headers(ses):
    boto3.client("ses").verify_email_identity(EmailAddress="jobs@slotwise.test")
    original_headers = {"Message-ID": "<delivery-1@slotwise.test>", "Date": "Mon, 07 Jan 2030 09:00:00 +0000"}
    message = build_message(**original_headers)
    for _ in range(2):
        SesMailer().send(message)
    received_message = message_from_string(ses.sent_messages[1].raw_data, policy=policy.default)
    assert {name: received_message.get_all(f"X-Original-{name}") for name in original_headers} == {
        name: [original_headers[name]] for name in original_headers
    }


def test_ses_rejects_unverified_sender(ses):
    error_text, retryable = get_mail_error(SesMailer().send, build_message())
    assert "jobs@slotwise.test" in error_text
    assert not retryable


@pytest.mark.parametrize(
    ("status", "code", "ses_message", "expected", "expected_retryable"),
    [
        (429, "TooManyRequestsException", "Maximum sending rate exceeded.", "rate exceeded", True),
        (400, "LimitExceededException", "Daily quota.", "Daily quota", True),
        (500, "InternalFailure", "", "InternalFailure", True),
        (None, None, None, "did not answer", True),
        (400, "MessageRejected", "Email address is not verified.", "sandbox", False),
        (400, "SendingPausedException", "Sending is paused.", "paused", False),
    ],
)
def test_ses_error_is_reported_without_resending(
    ses, monkeypatch, status, code, ses_message, expected, expected_retryable
):
    requests = []

    def send_error_response(stubber, request, **_):
        requests.append(request)
        if status is None:
            raise ReadTimeoutError(endpoint_url=request.url)
        body = MockRawResponse(json.dumps({"message": ses_message}))
        return AWSResponse(request.url, status, {"x-amzn-errortype": code}, body)

    monkeypatch.setattr(BotocoreStubber, "__call__", send_error_response)
    error_text, retryable = get_mail_error(SesMailer().send, build_message())
    assert expected in error_text
    assert retryable == expected_retryable
    assert len(requests) == 1
