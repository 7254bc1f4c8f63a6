"""Renders alert events and digests as email messages."""

import re
from collections import Counter
from collections.abc import Sequence
from email.header import Header
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import format_datetime
from itertools import batched

from chalicelib.domain.alerts.deliveries import Delivery, Event
from chalicelib.domain.alerts.digests import MAX_MAILS_PER_WINDOW, QUOTA_WINDOW, DigestEntry
from chalicelib.domain.alerts.health import EventType
from chalicelib.domain.common.time_types import format_duration, format_instant
from chalicelib.domain.runs.reasons import ReasonCode

_SUPPRESSION_NOTICE = "You will not be told of further failures until it has succeeded again."
_HEADLINES = {
    EventType.FAILED: ("failed", _SUPPRESSION_NOTICE),
    EventType.MISSED: ("missed its slot", _SUPPRESSION_NOTICE),
    EventType.LATE: ("is late", _SUPPRESSION_NOTICE),
    EventType.RECOVERED: ("works again", ""),
    EventType.SWITCHED_OFF: ("was switched off", "It stays off until someone who has the rights resumes it."),
    EventType.TEST: ("has working alerts", "Someone asked for this test. Nothing is wrong."),
}
_MAX_DIGEST_LINES = 5000
"""This keeps a mail under 5 MB with the longest job names. Mail servers commonly accept 10 MB."""

_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
"""A target's output may contain control characters.

Mail servers reject a NUL, and a terminal would interpret an escape.
"""


def create_email_message(message_id: str, sender: str, to: Sequence[str], subject: str) -> EmailMessage:
    message = EmailMessage(policy=SMTP.clone(cte_type="7bit"))
    message["From"] = sender
    message["To"] = ", ".join(to)
    _set_subject(message, re.sub(r"\s+", " ", subject))
    message["Message-ID"] = f"<{message_id}@{message['From'].addresses[0].domain}>"
    message["Auto-Submitted"] = "auto-generated"
    return message


def _set_subject(message: EmailMessage, subject: str) -> None:
    if subject.isascii() and subject.isprintable() and "=?" not in subject:
        message["Subject"] = subject
    else:
        # By default the library decodes "=?...?=", which could encode a line break, and drops spaces when it folds the
        # header.
        message.set_raw("Subject", Header(subject, "utf-8", header_name="Subject").encode(maxlinelen=76))


def build_alert_message(delivery_id: str, event: Event, sender: str, to: Sequence[str]) -> EmailMessage:
    verb, advice = _get_headline(event.type, event.reason.code if event.reason else None, event.run_id)
    details = {
        "Folder": event.folder,
        "Author": event.author,
        "Slot": event.scheduled_time and format_instant(event.scheduled_time),
        "Attempts": event.attempts,
        "Run": event.run_id,
        "Link": event.link,
    }
    quoted_output = "\n".join(f"> {line}" for line in (event.output or "").splitlines())
    paragraphs = [
        f'The job "{event.job}" {verb}.',
        f"{event.reason.message} ({event.reason.code})" if event.reason else "",
        "\n".join(f"{name + ':':<10}{value}" for name, value in details.items() if value),
        quoted_output and f"The end of its output:\n{quoted_output}",
        advice,
    ]
    return _fill_message(
        create_email_message(delivery_id, sender, to, f"[Slotwise] {event.job} {verb}"), event, paragraphs
    )


def build_digest_messages(digest: Delivery, entries: Sequence[DigestEntry], sender: str) -> list[EmailMessage]:
    """Return one message for every `_MAX_DIGEST_LINES` of `entries`, in chronological order."""
    messages = []
    for index, batch in enumerate(batched(sorted(entries, key=lambda entry: entry.timestamp), _MAX_DIGEST_LINES)):
        verbs = [_get_headline(entry.type, entry.reason_code, entry.run_id)[0] for entry in batch]
        lines = [
            f'{format_instant(entry.timestamp.replace(microsecond=0))} "{entry.job}" {verb}'
            + (f" ({entry.reason_code})" if entry.reason_code else "")
            for entry, verb in zip(batch, verbs, strict=True)
        ]
        paragraphs = [
            f"After {MAX_MAILS_PER_WINDOW} alert mails in {format_duration(QUOTA_WINDOW)}, the rest are combined.",
            "\n".join(f"{verb.capitalize()}: {count:,}" for verb, count in Counter(verbs).most_common()),
            digest.event.link or "",
            "\n".join(lines),
        ]
        subject = f"[Slotwise] {len(batch):,} more alert{'s' if len(batch) > 1 else ''}"
        message = create_email_message(
            f"{digest.id}.{index}" if index else digest.id, sender, digest.pending_recipients, subject
        )
        messages.append(_fill_message(message, digest.event, paragraphs))
    return messages


def _get_headline(event_type: EventType, reason_code: ReasonCode | None, run_id: str | None) -> tuple[str, str]:
    """Return the predicate of the subject line, and the advice. A recovery without `run_id` comes from an edit."""
    if event_type is EventType.RECOVERED and run_id is None:
        return "was deleted" if reason_code is ReasonCode.DELETED else "is no longer switched off", ""
    return _HEADLINES[event_type]


def _fill_message(message: EmailMessage, event: Event, paragraphs: Sequence[str]) -> EmailMessage:
    message["Date"] = format_datetime(event.timestamp)
    message.set_content(_CONTROL_CHARACTER_PATTERN.sub("\ufffd", "\n\n".join(filter(None, paragraphs))) + "\n")
    return message
