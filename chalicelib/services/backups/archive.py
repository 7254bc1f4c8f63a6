"""Reads and writes backup archives: gzip-compressed JSON lines. docs/operations.md describes the format."""

import gzip
import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import IO, Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter

from chalicelib.domain.common.errors import ConflictError
from chalicelib.domain.common.model import Model
from chalicelib.ports.store import IndexKey, Item, Key, Put
from chalicelib.store.record_mapping import FORMAT_VERSION

ARCHIVE_VERSION = 1
CHUNK_BYTES = 512 * 1024
_MAX_LINE_BYTES = 4 * 1024**2  # An item has at most 400 KB, which escaping can make a few times longer.
_UNCOMPRESSED_PREFIX = b'{"type":"slotwise-backup"'


def _reject_dot_segments(key: str) -> str:
    if {".", ".."} & set(key.split("/")):
        raise ValueError("is not a file's key")
    return key


class BackupHeader(Model):
    type: Literal["slotwise-backup"] = "slotwise-backup"
    version: int
    format: int
    id: str
    time: datetime
    one_machine: bool


class ItemLine(Model):
    type: Literal["item"] = "item"
    key: Key
    version: str
    format: int
    body: str
    mark: IndexKey | None = None
    expires: int | None = None
    gist: str | None = None

    @classmethod
    def from_put(cls, put: Put) -> Self:
        return cls(**put.item._asdict(), mark=put.index_key, expires=put.expire_time, gist=put.search_text)

    @property
    def put(self) -> Put:
        return Put(Item(self.key, self.version, self.format, self.body), None, self.mark, self.expires, self.gist)


class SecretLine(Model):
    type: Literal["secret"] = "secret"
    id: str = Field(pattern="^[A-Za-z0-9]+$")
    value: str


class ChunkLine(Model):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    type: Literal["file"] = "file"
    key: Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]+(/[A-Za-z0-9_.-]+)*$"), AfterValidator(_reject_dot_segments)]
    data: bytes
    last: bool


class EndLine(Model):
    type: Literal["end"] = "end"
    lines: int


BackupLine = ItemLine | SecretLine | ChunkLine


@contextmanager
def open_writer(file: IO[bytes], header: BackupHeader) -> Iterator[Callable[[BackupLine], None]]:
    line_count = 0

    def write_line(line: BackupHeader | BackupLine | EndLine) -> None:
        nonlocal line_count
        gzip_file.write(line.model_dump_json(exclude_none=True).encode() + b"\n")
        line_count += 1

    # The lowest level is several times faster than the default, and tables are compressed already.
    with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as gzip_file:
        write_line(header)
        yield write_line
        write_line(EndLine(lines=line_count))


def verify_archive(file: IO[bytes]) -> BackupHeader:
    """Read all of `file` and return its header, so that nothing is restored from an archive that later proves
    corrupt.
    """
    file.seek(0)
    if file.read(len(_UNCOMPRESSED_PREFIX)) == _UNCOMPRESSED_PREFIX:
        raise ConflictError(
            "The backup has been unpacked, as some browsers do to a download; `gzip` it, and give that."
        )
    file.seek(0)
    header = _read_header(gzip.GzipFile("", "rb", fileobj=file))
    for _ in read_lines(file):
        pass
    return header


def read_lines(file: IO[bytes]) -> Iterator[BackupLine]:
    file.seek(0)
    gzip_file = gzip.GzipFile("", "rb", fileobj=file)
    _read_header(gzip_file)
    parse_line = TypeAdapter[BackupLine | EndLine](
        Annotated[BackupLine | EndLine, Field(discriminator="type")]
    ).validate_json
    line_count = 1
    try:
        while not isinstance(line := parse_line(gzip_file.readline(_MAX_LINE_BYTES)), EndLine):
            yield line
            line_count += 1
        # Reading to EOF makes gzip verify its checksum.
        is_complete = line.lines == line_count and not gzip_file.read(1)
    except ValueError, EOFError, zlib.error, gzip.BadGzipFile:
        is_complete = False  # The cause is omitted because it would quote the line, which may hold a secret.
    if not is_complete:
        raise ConflictError(
            f"The backup is truncated or damaged after line {line_count:,}; copy it again, or use another."
        )


def _read_header(gzip_file: gzip.GzipFile) -> BackupHeader:
    try:
        header_fields = json.loads(text := gzip_file.readline(_MAX_LINE_BYTES))
        if header_fields["type"] == BackupHeader.model_fields["type"].default:
            if header_fields["version"] > ARCHIVE_VERSION or header_fields["format"] > FORMAT_VERSION:
                raise ConflictError("The backup was made by a later release of Slotwise; upgrade this one.")
            return BackupHeader.model_validate_json(text)
    except ValueError, LookupError, TypeError, RecursionError, EOFError, zlib.error, gzip.BadGzipFile:
        pass
    raise ConflictError("The file does not begin as a Slotwise backup; give one that `slotwise backup` wrote.")
