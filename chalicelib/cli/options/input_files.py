"""Reads and identifies the input files of commands."""

import codecs
import re
import socket
import subprocess
import sys
from pathlib import Path

from chalicelib.cli.errors import CommandError

STDIN = Path("-")


class InputFileError(CommandError, ValueError):
    """An input file cannot be read or decoded.

    It is a `ValueError` so that it is reported against the flag that named the file.
    """


def read_text(file_name: str | Path) -> str:
    """Return the text of `file_name`, or of stdin for "-".

    Windows editors write a byte order mark, and PowerShell's `>` writes UTF-16, so both are accepted.
    """
    path = _expand_home(file_name)
    try:
        content = sys.stdin.buffer.read() if path == STDIN else path.read_bytes()
    except OSError as error:
        raise InputFileError(f"{describe_path(path)} cannot be read: {error.strerror}.") from None
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    if "\0" in content[:4].decode(encoding, "ignore"):
        raise InputFileError(
            f"{describe_path(path)} is UTF-16 without a byte order mark, or not text; save it as UTF-8."
        )
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise InputFileError(f"{describe_path(path)}, line {line_number}, is not UTF-8; save it as UTF-8.") from None


def describe_path(path: Path) -> str:
    return "Standard input" if path == STDIN else str(path)


def get_file_id(path: Path) -> str | None:
    """Return an id for `path` that is equal in every clone of its repository and differs between files that only share
    a name.

    Return None if `path` is not a regular file.
    """
    if path == STDIN or not (path := _expand_home(path).resolve()).is_file():
        return None
    if origin_url := _run_git(path.parent, "config", "--get", "remote.origin.url"):
        # Remove the scheme and user information, which differ between users and may contain a token.
        repository = re.sub(r"^(\w+://)?([^/]*@)?|(\.git)?/*$", "", origin_url)
        repository = re.sub(r":(\d+/)?", "/", repository, count=1)
        return f"{repository}:{_run_git(path.parent, 'rev-parse', '--show-prefix')}{path.name}"
    return f"{socket.gethostname()}:{path}"


def _expand_home(file_name: str | Path) -> Path:
    """Expand a leading `~/` in `file_name`, which a shell does not expand after `=`."""
    return Path(file_name).expanduser() if str(file_name).startswith("~/") else Path(file_name)


def _run_git(directory: Path, *arguments: str) -> str:
    try:
        return subprocess.run(["git", *arguments], cwd=directory, capture_output=True, text=True).stdout.strip()
    except OSError:
        return ""
