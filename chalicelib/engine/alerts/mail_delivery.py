"""Makes one attempt to send an alert mail or a digest. It blocks on the mail server."""

from collections.abc import Callable, Collection, Iterator
from email.message import EmailMessage
from functools import partial

from chalicelib.access.mail_recipients import Recipient, resolve_recipients
from chalicelib.domain.alerts.deliveries import Delivery
from chalicelib.domain.alerts.email_messages import build_alert_message, build_digest_messages
from chalicelib.domain.runs.attempts import AttemptResult
from chalicelib.domain.runs.reasons import ReasonCode
from chalicelib.domain.runs.states import AttemptOutcome
from chalicelib.domain.security.permissions import Permission
from chalicelib.engine.execution.secret_resolution import MissingSecretError, resolve_connection
from chalicelib.engine.runtime import Runtime
from chalicelib.ports.mail import MailError, SmtpServer
from chalicelib.ports.store import KeyRange
from chalicelib.ports.vault import VaultUnavailableError
from chalicelib.store import keys
from chalicelib.store.repository import Repository

type SendMessage = Callable[[EmailMessage], Collection[str]]
"""Sends a message and returns the recipients that the server refused."""

_NO_RECIPIENT = AttemptResult(
    AttemptOutcome.CANCELLED,
    ReasonCode.CANCELLED.create_reason("Each recipient is a user who is deactivated, deleted or without an address."),
)


def send_alert_mail(runtime: Runtime, delivery: Delivery) -> tuple[Delivery, AttemptResult]:
    """Return `delivery` with `to`, `reached` and `withheld` updated, and the result of the attempt."""
    recipients, folder = _resolve_recipients(runtime.repository, delivery)
    delivery = delivery.update_recipients({address: recipient.address for address, recipient in recipients.items()})
    if not delivery.pending_recipients:
        return delivery, AttemptResult(AttemptOutcome.SUCCEEDED) if delivery.reached else _NO_RECIPIENT
    viewers = {recipient.address for recipient in recipients.values() if recipient.can_view(folder)}
    try:
        sender, send_message = _find_transport(runtime, delivery.connection)
    except (MailError, MissingSecretError) as error:
        return delivery, AttemptResult.from_failure(ReasonCode.MAIL_FAILED, str(error), is_retryable=True)
    except VaultUnavailableError:
        return delivery, AttemptResult.from_failure(
            ReasonCode.MAIL_FAILED, "The mail server's secret could not be read.", is_retryable=True
        )
    errors: list[MailError] = []
    for addresses, messages in list(_build_messages(runtime.repository, delivery, sender, viewers)):
        try:
            refused_addresses = {*send_message(message) for message in messages}
        except MailError as error:
            errors.append(error)
            continue
        delivery = delivery.copy_with(
            reached=[*delivery.reached, *(address for address in addresses if address not in refused_addresses)]
        )
        if refused_addresses:
            # The refusal may be temporary, as with greylisting. A retry for only these addresses will determine that.
            errors.append(MailError(f"The server refused {', '.join(sorted(refused_addresses))}.", retryable=True))
    if not errors:
        return delivery, AttemptResult(AttemptOutcome.SUCCEEDED)
    error_message, is_retryable = " ".join(map(str, errors))[:500], any(failure.retryable for failure in errors)
    return delivery, AttemptResult.from_failure(ReasonCode.MAIL_FAILED, error_message, is_retryable=is_retryable)


def _resolve_recipients(repository: Repository, delivery: Delivery) -> tuple[dict[str, Recipient], str]:
    """Return the recipients of `delivery.unreached`, and the folder that the job is in now."""
    job = repository.get(keys.build_job_key(delivery.event.job_id)) if delivery.event.job_id else None
    author = repository.get(keys.build_user_key(job.author.id)) if job else None
    folder = job.folder if job else delivery.event.folder or ""
    # Most alerts go to the author alone, which does not require reading every user.
    if (
        author
        and author.profile.active
        and author.has_permission(Permission.VIEW, folder)
        and delivery.to == [author.profile.email]
    ):
        return {address: Recipient(address, [author]) for address in delivery.to}, folder
    return resolve_recipients(repository, delivery.pending_recipients), folder


def _build_messages(
    repository: Repository, delivery: Delivery, sender: str, viewers: set[str]
) -> Iterator[tuple[list[str], list[EmailMessage]]]:
    """Yield each group of addresses with the messages for it. Only `viewers` get the unredacted event."""
    if delivery.is_digest:
        entries = list(
            repository.query_collection(
                keys.get_digest_collection(delivery.id), KeyRange("", keys.MAX_KEY_SUFFIX, page_size=1000)
            )
        )
        yield delivery.pending_recipients, build_digest_messages(delivery, entries, sender)
        return
    for is_viewer, event in (True, delivery.event), (False, delivery.event.redact_details()):
        if addresses := [address for address in delivery.pending_recipients if (address in viewers) == is_viewer]:
            yield addresses, [build_alert_message(delivery.id, event, sender, addresses)]


def _find_transport(runtime: Runtime, connection_name: str | None) -> tuple[str, SendMessage]:
    """Return the sender's address and the send function for `connection_name`, or for the installation's sender."""
    name = connection_name or runtime.repository.get_installation().settings.mail_connection
    connection = runtime.repository.get(keys.CONNECTIONS.build_name_key(name)) if name else None
    if connection and (sender := connection.spec.from_):
        return sender, partial(
            runtime.smtp.send, SmtpServer(connection.spec.address, resolve_connection(runtime, connection).secret)
        )
    if (mail_sender := runtime.mail_sender) and not name:

        def send_message(message: EmailMessage) -> list[str]:
            mail_sender.mailer.send(message)
            return []

        return mail_sender.address, send_message
    error_message = "Its SMTP connection no longer exists." if name else "The installation has no mail sender."
    raise MailError(error_message, retryable=True)
