"""The ports for outgoing mail."""

from collections.abc import Mapping, Sequence
from email.message import EmailMessage
from email.utils import getaddresses
from typing import NamedTuple, Protocol


class RecipientError(NamedTuple):
    """The SMTP reply with which a server refused one recipient. A 4xx reply is `temporary`."""

    reply: str
    temporary: bool


class MailError(Exception):
    """Sending mail failed. The message states the cause and is suitable for users."""

    def __init__(self, message: str, *, retryable: bool, recipient_errors: Mapping[str, RecipientError] = {}) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.recipient_errors = recipient_errors


class SmtpServer(NamedTuple):
    url: str
    """`smtp://user@host:587` (STARTTLS), `smtps://user@host:465`, or `smtp+plain://host:25` (no TLS, no login)."""
    password: str | None


class Mailer(Protocol):
    """The backend's built-in mail service."""

    def send(self, message: EmailMessage) -> None: ...


class SmtpSender(Protocol):
    def send(
        self, server: SmtpServer, message: EmailMessage, recipients: Sequence[str] | None = None
    ) -> dict[str, RecipientError]:
        """Send `message` to `recipients`, by default its To and Cc, and return the error of each refused address.

        Raise `MailError` if no recipient was reached.
        """

    def verify_connection(self, server: SmtpServer) -> None:
        """Connect and log in to `server` without sending mail."""


def list_recipients(message: EmailMessage) -> list[str]:
    name_address_pairs = getaddresses([*message.get_all(name, []) for name in ("To", "Cc")])
    return list(dict.fromkeys(address for _, address in name_address_pairs if address))
