"""Outgoing mail through an SMTP server."""

import smtplib
import ssl
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import parseaddr
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from chalicelib.domain.security.redaction import redact_password
from chalicelib.ports.mail import MailError, RecipientError, SmtpServer, list_recipients
from chalicelib.ports.support.tls import disable_strict_x509

_DEFAULT_PORTS = {"smtp": 587, "smtps": 465, "smtp+plain": 25}
_INVALID_URL_MESSAGE = (
    "The mail server's URL is not valid; "
    "use smtp://user@host:587 (STARTTLS), smtps://user@host:465 (TLS) or smtp+plain://host:25"
)


class _SmtpEndpoint(NamedTuple):
    scheme: str
    host: str
    port: int
    user: str
    password: str

    @property
    def auth_plain_token(self) -> str:
        return b64encode(f"\0{self.user}\0{self.password}".encode()).decode()


class SmtpClient:
    def __init__(self, tls: ssl.SSLContext | None = None, *, timeout: float = 20) -> None:
        """Create a client that waits at most `timeout` seconds for each reply of the server."""
        self._tls_context = tls
        self._timeout_seconds = timeout

    def send(
        self, server: SmtpServer, message: EmailMessage, recipients: Sequence[str] | None = None
    ) -> dict[str, RecipientError]:
        sender = parseaddr(message.get("From", ""))[1]
        recipients = list_recipients(message) if recipients is None else recipients
        if not sender or not recipients:
            raise MailError("A mail needs a sender and at least one recipient", retryable=False)
        needs_utf8 = not "".join([sender, *recipients, *list_recipients(message)]).isascii()
        # Avoid `send_message`, which changes a line that begins with "From " to ">From ".
        content = message.as_bytes(policy=SMTP.clone(cte_type="7bit", utf8=needs_utf8))
        endpoint = _parse_endpoint(server)
        with self._open_session(endpoint, recipients) as session:
            if needs_utf8:
                _require_extension(session, "SMTPUTF8", "so it takes only ASCII addresses")
            options = ["SMTPUTF8", "BODY=8BITMIME"] if needs_utf8 else []
            return _build_recipient_errors(session.sendmail(sender, recipients, content, options), endpoint)

    def verify_connection(self, server: SmtpServer) -> None:
        with self._open_session(_parse_endpoint(server)):
            pass

    @contextmanager
    def _open_session(self, endpoint: _SmtpEndpoint, recipients: Sequence[str] = ()) -> Iterator[smtplib.SMTP]:
        try:
            with closing(self._connect(endpoint)) as session:
                session.ehlo_or_helo_if_needed()
                if endpoint.scheme == "smtp" and (endpoint.user or session.has_extn("STARTTLS") or _is_remote(session)):
                    _require_extension(
                        session, "STARTTLS", "so nothing was sent; use smtps://, or smtp+plain:// to go without"
                    )
                    session.starttls(context=self._get_tls_context())
                    session.ehlo_or_helo_if_needed()
                if endpoint.user:
                    _log_in(session, endpoint)
                yield session
                # The mail has been accepted, so a failed QUIT must not cause a resend.
                with suppress(OSError):
                    session.quit()
        except (OSError, ValueError) as error:
            # Do not chain the error, because the server's reply may contain the password.
            raise _translate_error(error, endpoint, recipients) from None

    def _connect(self, endpoint: _SmtpEndpoint) -> smtplib.SMTP:
        if endpoint.scheme == "smtps":
            return smtplib.SMTP_SSL(
                endpoint.host, endpoint.port, timeout=self._timeout_seconds, context=self._get_tls_context()
            )
        return smtplib.SMTP(endpoint.host, endpoint.port, timeout=self._timeout_seconds)

    def _get_tls_context(self) -> ssl.SSLContext:
        # smtplib's default context verifies nothing. Loading the root certificates is slow, so it is deferred until
        # first use.
        self._tls_context = self._tls_context or disable_strict_x509(ssl.create_default_context())
        return self._tls_context


def _parse_endpoint(server: SmtpServer) -> _SmtpEndpoint:
    try:
        url = urlsplit(server.url)
        port = url.port or _DEFAULT_PORTS.get(url.scheme, 0)
    except ValueError:
        raise MailError(_INVALID_URL_MESSAGE, retryable=False) from None
    if url.scheme not in _DEFAULT_PORTS or not url.hostname:
        problem = _INVALID_URL_MESSAGE
    elif url.password is not None:
        problem = "The mail server's URL holds a password; give it as the connection's secret instead"
    elif url.scheme == "smtp+plain" and (url.username or server.password):
        problem = "smtp+plain:// would send the login unencrypted; use smtp:// or smtps://, or remove the login"
    elif bool(url.username) != bool(server.password):
        problem = "A login needs both a user in the URL, as in smtp://user@host, and the connection's secret"
    else:
        return _SmtpEndpoint(url.scheme, url.hostname, port, unquote(url.username or ""), server.password or "")
    raise MailError(problem, retryable=False)


def _is_remote(session: smtplib.SMTP) -> bool:
    """Return whether the peer address of `session` is not loopback.

    Mail to a local relay crosses no network, so it needs no TLS.
    """
    return not (session.sock and ip_address(session.sock.getpeername()[0]).is_loopback)


def _require_extension(session: smtplib.SMTP, extension: str, consequence: str) -> None:
    if not session.has_extn(extension):
        raise smtplib.SMTPNotSupportedError(f"it does not offer {extension}, {consequence}")


def _log_in(session: smtplib.SMTP, endpoint: _SmtpEndpoint) -> None:
    _require_extension(session, "AUTH", "so remove the user and the secret from the connection")
    if (endpoint.user + endpoint.password).isascii():
        session.login(endpoint.user, endpoint.password)
        return
    # smtplib supports only ASCII credentials, but AUTH PLAIN is defined on UTF-8.
    if "PLAIN" not in session.esmtp_features["auth"].upper().split():
        raise smtplib.SMTPNotSupportedError("it does not offer AUTH PLAIN, so the user and password must be ASCII")
    code, reply_text = session.docmd("AUTH", f"PLAIN {endpoint.auth_plain_token}")
    if code != 235:
        raise smtplib.SMTPAuthenticationError(code, reply_text)


def _translate_error(error: OSError | ValueError, endpoint: _SmtpEndpoint, recipients: Sequence[str]) -> MailError:
    retryable = False
    recipient_errors: dict[str, RecipientError] = {}
    match error:
        case smtplib.SMTPRecipientsRefused(recipients=rejected_replies):
            recipient_errors = _build_recipient_errors(rejected_replies, endpoint)
            retryable = any(recipient_error.temporary for recipient_error in recipient_errors.values())
            replies = "; ".join(
                f"{address}: {recipient_error.reply}" for address, recipient_error in recipient_errors.items()
            )
            problem = f"accepted no recipient ({replies})"
        case smtplib.SMTPResponseException(smtp_code=code, smtp_error=reply_text):
            retryable = _is_temporary(code)
            if isinstance(error, smtplib.SMTPDataError):  # The reply to DATA applies to every recipient.
                recipient_errors = _build_recipient_errors(dict.fromkeys(recipients, (code, reply_text)), endpoint)
            problem = f"refused {_describe_rejected_item(error)} ({_format_reply(code, reply_text, endpoint)})"
        case ssl.SSLCertVerificationError():
            problem = f"has a certificate that was not accepted: {error.verify_message}"
        case ssl.SSLError(reason="WRONG_VERSION_NUMBER" | "RECORD_LAYER_FAILURE"):
            problem = "does not begin with TLS; for STARTTLS use smtp://"
        case TimeoutError() | smtplib.SMTPServerDisconnected(__context__=TimeoutError()):
            retryable = True
            problem = "did not answer in time; check the port, and whether it needs smtps://"
        case smtplib.SMTPServerDisconnected():
            retryable = True
            problem = "dropped the connection"
        case smtplib.SMTPException():
            problem = f"cannot be used: {error}"
        case OSError():
            retryable = True
            problem = f"could not be reached: {error.strerror or type(error).__name__}"
        case _:
            problem = "cannot be used: its host name, the login or an address is malformed"
    message = f"The mail server {endpoint.host}:{endpoint.port} {problem}"
    return MailError(message, retryable=retryable, recipient_errors=recipient_errors)


def _build_recipient_errors(
    replies: Mapping[str, tuple[int, bytes | str]], endpoint: _SmtpEndpoint
) -> dict[str, RecipientError]:
    return {
        address: RecipientError(_format_reply(code, text, endpoint), _is_temporary(code))
        for address, (code, text) in replies.items()
    }


def _is_temporary(code: int) -> bool:
    return 400 <= code < 500


def _describe_rejected_item(error: smtplib.SMTPResponseException) -> str:
    match error:
        case smtplib.SMTPAuthenticationError():
            return "the user and password"
        case smtplib.SMTPSenderRefused():
            return f"the sender {error.sender}"
        case smtplib.SMTPDataError():
            return "the mail"
    return "the connection"


def _format_reply(code: int, reply_text: bytes | str, endpoint: _SmtpEndpoint) -> str:
    text = reply_text.decode(errors="replace") if isinstance(reply_text, bytes) else reply_text
    text = redact_password(text, endpoint.password, endpoint.auth_plain_token)
    return " ".join([str(code), *text.split()])[:300]
