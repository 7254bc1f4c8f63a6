"""Sends a mail with datasources attached."""

import re
from datetime import UTC, datetime
from email.message import EmailMessage
from email.utils import format_datetime

from chalicelib.data.errors import NonRetryableDataError
from chalicelib.data.execution_context import ExecutionContext
from chalicelib.domain.alerts.email_messages import create_email_message
from chalicelib.domain.data.task_specs import DataTaskResult, MailTaskSpec, RecipientResults
from chalicelib.ports.mail import Mailer, MailError, RecipientError, SmtpSender, SmtpServer
lazy from chalicelib.data.duckdb.connection import build_parquet_source, open_reader, translate_duckdb_errors
lazy from chalicelib.data.duckdb.serialization import iterate_csv_chunks

MAX_ATTACHMENT_BYTES = 10_000_000
"""The limit for all attachments together. After encoding it is under 14 MB, which common mail services accept."""


def send_mail(spec: MailTaskSpec, context: ExecutionContext, smtp: SmtpSender, mailer: Mailer | None) -> DataTaskResult:
    """Send the mail to the recipients that no earlier attempt reached, and fail if any is still unreached."""
    previous_results, addresses = spec.previous_results, list(dict.fromkeys([*spec.to, *spec.cc]))
    rejected = {address: reply for address, reply in previous_results.rejected.items() if address in addresses}
    pending = [
        address for address in addresses if address not in previous_results.delivered and address not in rejected
    ]
    if spec.omitted:
        context.write_log(f"Not sent to deactivated or deleted users: {', '.join(spec.omitted)}")
    try:
        errors = _send_message(spec, pending, context, smtp, mailer) if pending else {}
    except MailError as failure:
        if not failure.recipient_errors:
            raise
        # After a 421 the server closes the connection, so later addresses have no reply of their own.
        no_reply_error = RecipientError("no reply", temporary=True)
        errors = {address: failure.recipient_errors.get(address, no_reply_error) for address in pending}
    if delivered := [address for address in pending if address not in errors]:
        context.write_log(f"Sent to {', '.join(delivered)}")
    results = RecipientResults(
        delivered=[*previous_results.delivered, *delivered],
        deferred={address: error.reply for address, error in errors.items() if error.temporary},
        rejected=rejected | {address: error.reply for address, error in errors.items() if not error.temporary},
    )
    replies = "; ".join(f"{address}: {reply}" for address, reply in (results.rejected | results.deferred).items())
    if not replies:
        return DataTaskResult(recipients=results)
    reached_count = sum(address in results.delivered for address in addresses)
    message = f"The mail reached {reached_count} of {len(addresses)} recipients. The server refused {replies}"
    context.write_log(message)
    return DataTaskResult(failure=message, is_retryable=bool(results.deferred), recipients=results)


def _send_message(
    spec: MailTaskSpec, recipients: list[str], context: ExecutionContext, smtp: SmtpSender, mailer: Mailer | None
) -> dict[str, RecipientError]:
    if spec.smtp_url:
        return smtp.send(SmtpServer(spec.smtp_url, spec.password), _build_message(spec, context), recipients)
    if mailer is None:
        raise NonRetryableDataError(
            "There is nothing to send mail with; name an SMTP connection, or set mailConnection"
        )
    if {*spec.to, *spec.cc} != set(recipients):  # A `Mailer` takes its recipients from the headers.
        spec = spec.copy_with(to=recipients, cc=[])
    mailer.send(_build_message(spec, context))
    return {}


def _build_message(spec: MailTaskSpec, context: ExecutionContext) -> EmailMessage:
    message = create_email_message(spec.message_id, spec.sender, spec.to, spec.subject)
    if spec.cc:
        message["Cc"] = ", ".join(spec.cc)
    message["Date"] = format_datetime(datetime.now(UTC))
    # Without this encoding, a NUL would be sent unescaped and rejected.
    message.set_content(spec.text, cte="quoted-printable")
    remaining_bytes = MAX_ATTACHMENT_BYTES
    for name, key in spec.attachments.items():
        content = _render_csv(name, key, context, remaining_bytes)
        remaining_bytes -= len(content)
        message.add_attachment(content, "text", "csv", filename=_build_filename(name), params={"charset": "utf-8"})
    context.raise_if_stopped()
    return message


def _render_csv(name: str, key: str, context: ExecutionContext, remaining_bytes: int) -> bytes:
    content = bytearray()
    with open_reader() as connection, translate_duckdb_errors(f"The datasource {name!r} cannot be attached: "):
        for chunk in iterate_csv_chunks(connection, f"FROM {build_parquet_source(context.files[key])}"):
            context.raise_if_stopped()
            content += chunk
            if len(content) > remaining_bytes:
                raise NonRetryableDataError(
                    f"With {name!r} the attachments pass the limit of {MAX_ATTACHMENT_BYTES // 10**6} MB of CSV; "
                    "attach a smaller datasource, such as a flow's summary"
                )
    return bytes(content)


def _build_filename(name: str) -> str:
    # Replace the characters that file systems reject. That also removes "=?", which mail clients would decode.
    return (
        re.sub(r'[\\/:*?"<>|]', "_", "".join(character if character.isprintable() else "_" for character in name))
        + ".csv"
    )
