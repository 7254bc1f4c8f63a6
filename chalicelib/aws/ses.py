"""Outgoing mail through SES."""

import copy
from email.message import EmailMessage
from email.policy import SMTP
from functools import cached_property
from typing import TYPE_CHECKING

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from chalicelib.aws.errors import format_error, get_error_code, is_transient
from chalicelib.ports.mail import MailError, list_recipients

if TYPE_CHECKING:
    from mypy_boto3_sesv2 import SESV2Client

# SendEmail has no idempotency token, so a retry after a lost response sends a duplicate. The caller decides whether to
# retry.
_CONFIG = Config(retries={"total_max_attempts": 1}, connect_timeout=5, read_timeout=20)
_OVERWRITTEN_HEADERS = (
    "Message-ID",
    "Date",
)  # SES replaces these on each send. Recipients need the originals to detect duplicates and to sort.
_UNVERIFIED_HINT = (
    "The sender must be verified in SES in this region, and so must every recipient while the account is in the "
    "SES sandbox; verify the address, or request production access"
)


class SesMailer:
    def send(self, message: EmailMessage) -> None:
        outgoing_message = copy.deepcopy(message)
        for name in filter(message.get, _OVERWRITTEN_HEADERS):
            outgoing_message[f"X-Original-{name}"] = str(message[name])
        try:
            self._client.send_email(
                Destination={"ToAddresses": list_recipients(message)},
                Content={"Raw": {"Data": outgoing_message.as_bytes(policy=SMTP.clone(cte_type="7bit"))}},
            )
        except (BotoCoreError, ClientError) as error:
            raise MailError(_describe_error(error), retryable=is_transient(error)) from error

    @cached_property
    def _client(self) -> SESV2Client:
        # Use a separate session, because boto3's default session is not thread-safe.
        return boto3.Session().client("sesv2", config=_CONFIG)


def _describe_error(error: BotoCoreError | ClientError) -> str:
    detail = format_error(error).rstrip(".")
    if not isinstance(error, ClientError):
        return f"SES did not answer: {detail}" if is_transient(error) else f"SES could not be called: {detail}"
    if is_transient(error):
        return f"SES cannot take the mail now: {detail}"
    is_unverified = get_error_code(error) == "MessageRejected" and "not verified" in detail
    return f"SES refused the mail: {detail}" + (f". {_UNVERIFIED_HINT}" if is_unverified else "")
