"""Runs a real SMTP server on loopback."""

import asyncio
import ssl
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from email import message_from_bytes, policy
from urllib.parse import quote

import trustme
from aiosmtpd.smtp import SMTP, AuthResult

SCHEMES = {"starttls": "smtp", "tls": "smtps", "plain": "smtp+plain"}


@dataclass
class RecordingSmtpServer:
    tls: ssl.SSLContext
    """A client context that trusts this server."""
    login: tuple | None
    url: str = ""
    messages: list = field(default_factory=list)
    recipients: list = field(default_factory=list)
    """The envelope's recipients, one list for each of `messages`."""
    replies: dict = field(default_factory=dict)
    """Error replies such as `"550 No"`, keyed by recipient address or by `AUTH`, `DATA` or `QUIT`."""

    async def handle_RCPT(self, server, session, envelope, address, options):
        if self.login and not session.authenticated:
            return "530 Authentication required"
        if address not in self.replies:
            envelope.rcpt_tos.append(address)
        return self.replies.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        if "DATA" not in self.replies:
            self.recipients.append(envelope.rcpt_tos)
            self.messages.append(message_from_bytes(envelope.content.replace(b"\r\n", b"\n"), policy=policy.default))
        return self.replies.get("DATA", "250 OK")

    async def handle_QUIT(self, server, session, envelope):
        return self.replies.get("QUIT", "221 Bye")


@contextmanager
def run_smtp_server(mode="starttls", *, login=None, authority=None, **options):
    """Run an SMTP server. `mode` is `starttls`, `tls` or `plain`, `login` is the required `(user, password)`, and
    `options` go to aiosmtpd.
    """
    authority = authority or trustme.CA()
    server_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(server_tls)
    mail_server = RecordingSmtpServer(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), login)
    authority.configure_trust(mail_server.tls)

    def authenticate_client(server, session, envelope, mechanism, credentials):
        is_accepted = (credentials.login.decode(), credentials.password.decode()) == login
        return AuthResult(
            success=is_accepted, handled=False, message=None if is_accepted else mail_server.replies.get("AUTH")
        )

    def create_protocol():
        return SMTP(
            mail_server,
            hostname="mail.test",
            tls_context=server_tls if mode == "starttls" else None,
            require_starttls=mode == "starttls",
            authenticator=authenticate_client,
            auth_require_tls=mode != "tls",  # aiosmtpd recognises only STARTTLS as TLS.
            **options,
        )

    with _run_listener(create_protocol, server_tls if mode == "tls" else None) as port:
        user = f"{quote(login[0], safe='')}@" if login else ""
        mail_server.url = f"{SCHEMES[mode]}://{user}127.0.0.1:{port}"
        yield mail_server


@contextmanager
def _run_listener(protocol_factory, tls):
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    loop = runner.get_loop()
    listener = loop.run_until_complete(loop.create_server(protocol_factory, "127.0.0.1", 0, ssl=tls))
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield listener.sockets[0].getsockname()[1]
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        listener.close()
        runner.close()
