"""Prints command results as text or as JSON."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

from typer import Option

from chalicelib.cli.client.http_client import create_client
from chalicelib.cli.rendering.tables import TableColumn, print_table
from chalicelib.cli.rendering.terminal import print_note, show_progress
from chalicelib.cli.rendering.text import Document, escape_unprintable, format_local_time, format_value
from chalicelib.domain.common.number_literals import dump_json

Json = Annotated[bool, Option("--json", help="Print the API's JSON.")]
Limit = Annotated[int, Option("--limit", "-n", min=0, metavar="N", help="The maximum number of items; 0 lists all.")]
Columns = Sequence[TableColumn] | Callable[[Document], Sequence[TableColumn]]
"""The columns of a table, or a function that derives them from the first item."""

DEFAULT_LIMIT = 50

_PAGE_SIZE = 500
_TIME_FIELD_PATTERN = re.compile(r"\w+Time|runAt|\w+\.(\w+Time|timestamp|first|last)")
_USER_FIELD_PATTERN = re.compile(r"labels\.|\w+Target\.")


def print_json(value: Any) -> None:
    print(
        escape_unprintable(dump_json(value, indent=2, ensure_ascii=sys.stdout.encoding.lower() != "utf-8"), keep="\n")
    )


def print_result(document: Document, as_json: bool, message: str) -> None:
    if as_json:
        print_json(document)
    else:
        print(escape_unprintable(message))


def print_document(document: Document, as_json: bool) -> None:
    if as_json:
        print_json(document)
    else:
        print(*format_fields(document), sep="\n")


def format_fields(document: Document) -> list[str]:
    """Return a line for each field of `document` that has a value, labelled with the dotted path that `--set`
    accepts.
    """
    lines = [
        (escape_unprintable(path), text)
        for path, value in _flatten_fields(document)
        if (text := _format_field(path, value))
    ]
    width = max((len(path) for path, _ in lines), default=0)
    return [f"{path:{width}}  {text}" for path, text in lines]


def print_list(path: str, query: Document, columns: Columns, limit: int, as_json: bool, *, empty_message: str) -> None:
    items: list[Document] = []
    # Request one item more than `limit`, to detect whether the list is truncated.
    page_size = min(limit + 1, _PAGE_SIZE) if limit else _PAGE_SIZE
    with show_progress() as update_progress:
        for page_index, page in enumerate(create_client().iter_pages(path, query | {"pageSize": page_size})):
            items += page
            if 0 < limit < len(items):
                break
            if page_index:
                update_progress(f"Found {len(items):,} so far")
    listed_items = items[: limit or None]
    if as_json:
        print_json(listed_items)
    elif listed_items:
        print_table(columns(listed_items[0]) if callable(columns) else columns, listed_items)
    else:
        print_note("Nothing matches." if query else empty_message)
    if len(listed_items) < len(items):
        print_note(f"These are the first {limit:,}; --limit 0 lists all.")


def _flatten_fields(document: Document, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in document.items():
        if isinstance(value, dict) and name != "body" and not name.lower().endswith("reason"):
            yield from _flatten_fields(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _format_field(path: str, value: Any) -> str:
    if _USER_FIELD_PATTERN.match(path):
        return format_value(dump_json(value, ensure_ascii=False) if isinstance(value, dict) else value)
    return (
        format_local_time(value, "%Y-%m-%d %H:%M:%S %Z")
        if value and _TIME_FIELD_PATTERN.fullmatch(path)
        else format_value(value)
    )
