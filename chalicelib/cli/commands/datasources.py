"""The `slotwise datasources` commands."""

import sys
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import Annotated, BinaryIO, Literal

from typer import Option, Typer

from chalicelib.cli.client.http_client import build_path, create_client
from chalicelib.cli.errors import CommandError
from chalicelib.cli.options.crud_commands import CrudCommands, Name
from chalicelib.cli.options.flags import Flag
from chalicelib.cli.rendering.output import DEFAULT_LIMIT, Json, Limit, print_document, print_list
from chalicelib.cli.rendering.tables import TableColumn, build_time_formatter, print_table
from chalicelib.cli.rendering.terminal import print_note, show_progress
from chalicelib.cli.rendering.text import escape_unprintable
from chalicelib.ports.support.atomic_writes import open_atomically

app = Typer()

_COLUMNS = [
    TableColumn("NAME", "name", wraps=True),
    TableColumn("ROWS", lambda datasource: "no data yet" if datasource["rows"] is None else f"{datasource['rows']:,}"),
    TableColumn("REFRESHED", build_time_formatter("refreshTime")),
    TableColumn("FOLDER", "folder", wraps=True, optional=True),
    TableColumn("JOB", "job", wraps=True, optional=True),
]

_crud_commands = CrudCommands(app, "datasources", _COLUMNS)
_crud_commands.add_list(
    Flag("--folder PATH", "folder", "This folder and all below it."),
    empty_message="No datasources yet. Try `slotwise jobs create NAME --connection CONNECTION --query SQL`.",
)
_crud_commands.add_delete()


@app.command("show")
def show_datasource(name: Name, as_json: Json = False) -> None:
    """Show a datasource's refresh time and columns."""
    datasource = create_client().get(build_path("datasources", name))
    print_document(datasource if as_json else datasource | {"columns": None}, as_json)
    if datasource["columns"] and not as_json:
        print()
        print_table(
            [TableColumn("COLUMN", "name", wraps=True), TableColumn("TYPE", "type", wraps=True)], datasource["columns"]
        )


@app.command("rows")
def print_rows(name: Name, limit: Limit = DEFAULT_LIMIT, as_json: Json = False) -> None:
    """Print a datasource's rows."""

    def build_columns(row: dict[str, object]) -> list[TableColumn]:
        return [TableColumn(escape_unprintable(title), itemgetter(title), wraps=True) for title in row]

    print_list(
        build_path("datasources", name, "rows"), {}, build_columns, limit, as_json, empty_message=f"{name} has no rows."
    )


@app.command("download")
def download_datasource(
    name: Name,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="NAME.FORMAT by default; - is stdout.")
    ] = None,
    form: Annotated[
        Literal["parquet", "csv"] | None, Option("--format", help="csv for a FILE that ends in .csv, else parquet.")
    ] = None,
) -> None:
    """Save a datasource as Parquet or CSV."""
    form = form or ("csv" if output and output.suffix.lower() == ".csv" else "parquet")
    file = output or Path(f"{name}.{form}")
    if output is None and file.exists():
        raise CommandError(f"{file} exists; name it with --output to replace it.")
    chunks = create_client().stream_file(build_path("datasources", name, "download"), {"format": form})
    if str(file) != "-":
        print_note(f"Saved {file} ({_save_file(chunks, file):,} bytes).")
    elif sys.stdout.isatty():
        raise CommandError("A download does not go to a terminal; redirect it, or use `slotwise datasources rows`.")
    else:
        _write_chunks(chunks, sys.stdout.buffer)


def _save_file(chunks: Iterator[bytes], file: Path) -> int:
    """Write `chunks` to `file` and return the byte count. An interrupted download leaves a regular file unchanged."""
    try:
        is_special_file = file.exists() and not file.is_file()  # A rename would replace the pipe or device itself.
        with file.open("wb") if is_special_file else open_atomically(file.resolve()) as stream:
            return _write_chunks(chunks, stream)
    except OSError as error:
        raise CommandError(f"Cannot write {file}: {error.strerror}. Choose another --output.") from error


def _write_chunks(chunks: Iterator[bytes], stream: BinaryIO) -> int:
    byte_count = 0
    with show_progress() as update_progress:
        for chunk in chunks:
            byte_count += stream.write(chunk)
            update_progress(f"Downloaded {byte_count / 1e6:,.0f} MB so far")
    return byte_count
