"""The `slotwise audit` command."""

import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time
from typing import Annotated, Literal

from typer import Option

from chalicelib.cli.client.http_client import create_client
from chalicelib.cli.options.flags import Flag, add_flags
from chalicelib.cli.rendering.output import DEFAULT_LIMIT, Json, Limit, print_list
from chalicelib.cli.rendering.tables import TableColumn, build_time_formatter
from chalicelib.cli.rendering.terminal import show_progress
from chalicelib.cli.rendering.text import Document, escape_unprintable


def _build_time_parser(default_time: time) -> Callable[[str], str]:
    """Return a parser for times as tables print them: in the local time zone unless the text has a UTC offset.

    A date without a time is combined with `default_time`.
    """

    def parse_time(text: str) -> str:
        with suppress(ValueError):
            text = datetime.combine(date.fromisoformat(text), default_time).isoformat()
        try:
            return datetime.fromisoformat(text).astimezone(UTC).isoformat()
        except ValueError, OverflowError:
            raise ValueError(f"{text!r} is not a time; write 2030-01-31 or '2030-01-31 09:00'") from None

    return parse_time


def _format_detail(item: Document) -> str:
    before, after = item["before"] or {}, item["after"] or {}
    details = [item["change"], after.get("state"), item["reason"] and item["reason"]["code"]]
    return ", ".join(filter(None, details) if any(details) else after if before else ())


_COLUMNS = [
    TableColumn("TIME", build_time_formatter("time")),
    TableColumn("ACTOR", "actor", wraps=True),
    TableColumn("ACTION", "action"),
    TableColumn("ON", lambda item: item["job"] or item["subject"], wraps=True),
    TableColumn("DETAIL", _format_detail, wraps=True),
]


@add_flags(
    Flag("--job NAME", "job", "Only this job's audit items, including its finished runs."),
    Flag("--actor USER", "actor", "Only this user's actions."),
    Flag("--action ACTION", "action", "Such as http.schedule or grant.create."),
    Flag("--from TIME", "from", "From this date or time, local unless it has an offset.", _build_time_parser(time.min)),
    Flag("--to TIME", "to", "Up to and including this date or time.", _build_time_parser(time.max)),
)
def show_audit_log(
    fields: Document,
    export: Annotated[
        Literal["jsonl", "csv"] | None, Option(help="Write every matching item to stdout, ignoring --limit.")
    ] = None,
    limit: Limit = DEFAULT_LIMIT,
    as_json: Json = False,
) -> None:
    if export:
        _export_audit_log(fields | {"format": export, "pageSize": 1000})
    else:
        print_list(
            "/audit", fields, _COLUMNS, limit, as_json, empty_message="The audit log holds nothing that you may view."
        )


def _export_audit_log(query: Document) -> None:
    byte_count = 0
    with show_progress() as update_progress:
        for page in create_client().download_pages("/audit/export", query):
            if sys.stdout.isatty():
                print(escape_unprintable(page.decode().replace("\r\n", "\n"), keep="\n"), end="")
            else:
                byte_count += sys.stdout.buffer.write(page)
                update_progress(f"Exported {byte_count // 1024:,} KiB so far")
