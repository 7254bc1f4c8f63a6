"""Prints tables. On a terminal they are fitted to its width; when piped, each row is one complete line."""

import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from rich.cells import cell_len, chop_cells
from typer import style

from chalicelib.cli.rendering.text import Document, format_local_time, format_value

_COLUMN_GAP = 2
_MIN_WRAPPED_WIDTH = 16
"""The width that a wrapping column is guaranteed before an optional column is shown."""

_STATE_COLOURS = {
    **dict.fromkeys(["ENABLED", "SUCCEEDED", "DELIVERED"], "green"),
    **dict.fromkeys(["PAUSED", "RETRYING", "SKIPPED", "PENDING"], "yellow"),
    **dict.fromkeys(["FAILED", "MISSED"], "red"),
}


class TableColumn(NamedTuple):
    title: str
    source: str | Callable[[Document], Any]
    wraps: bool = False
    optional: bool = False
    """If True, the column is omitted when the terminal is too narrow.

    The rightmost optional column is omitted first.
    """
    unbreakable: bool = False
    """If True, the value is printed on a separate line when the terminal is too narrow, because a wrapped id cannot be
    copied.
    """

    def format_cell(self, item: Document) -> str:
        return format_value(item[self.source] if isinstance(self.source, str) else self.source(item)) or "-"


def build_time_formatter(field: str) -> Callable[[Document], str | None]:
    return lambda item: item[field] and format_local_time(item[field])


def print_table(columns: Sequence[TableColumn], items: Sequence[Document]) -> None:
    rows = [{column: column.title for column in columns}]
    rows += [{column: column.format_cell(item) for column in columns} for item in items]
    natural_widths = {column: max(cell_len(row[column]) for row in rows) for column in columns}
    is_terminal = sys.stdout.isatty()
    widths = _fit_columns(natural_widths, shutil.get_terminal_size().columns) if is_terminal else natural_widths
    for row in rows:
        wrapped_cells = [_wrap_text(row[column], width) for column, width in widths.items()]
        for cell_lines in zip_longest(*wrapped_cells, fillvalue=""):
            cells = (
                (_colour_state(cell_line) if is_terminal else cell_line) + " " * (width - cell_len(cell_line))
                for cell_line, width in zip(cell_lines, widths.values(), strict=True)
            )
            print((" " * _COLUMN_GAP).join(cells).rstrip())
        for column in columns:
            if column.unbreakable and column not in widths and row is not rows[0]:
                print(_style_text("  " + row[column], dim=True))


def _fit_columns(natural_widths: dict[TableColumn, int], terminal_width: int) -> dict[TableColumn, int]:
    """Return the widths of the columns that remain in the row, reduced to fit `terminal_width` where possible."""
    widths = dict(natural_widths)

    def get_min_widths() -> dict[TableColumn, int]:
        return {column: min(width, _MIN_WRAPPED_WIDTH) if column.wraps else width for column, width in widths.items()}

    def is_too_wide(column_widths: dict[TableColumn, int]) -> bool:
        return sum(column_widths.values()) + _COLUMN_GAP * (len(column_widths) - 1) > terminal_width

    if is_too_wide({column: width for column, width in get_min_widths().items() if not column.optional}):
        widths = {column: width for column, width in widths.items() if not column.unbreakable}
    for column in reversed(natural_widths):
        if column.optional and is_too_wide(get_min_widths()):
            del widths[column]
    min_widths = get_min_widths()
    while is_too_wide(widths) and (
        shrinkable_columns := [column for column in widths if widths[column] > min_widths[column]]
    ):
        widths[max(shrinkable_columns, key=widths.__getitem__)] -= 1
    return widths


def _wrap_text(text: str, width: int) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    return [*chop_cells(line, width) for line in textwrap.wrap(text, width)]


def _colour_state(text: str) -> str:
    colour = _STATE_COLOURS.get(text.partition(" ")[0])
    return _style_text(text, fg=colour) if colour else text


def _style_text(text: str, fg: str | None = None, dim: bool | None = None) -> str:
    return text if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" else style(text, fg=fg, dim=dim)
