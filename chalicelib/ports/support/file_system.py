"""Distinguishes a missing file from an inaccessible file."""

from pathlib import Path
from stat import S_ISREG


def is_file(path: Path) -> bool:
    """Return whether `path` is a regular file. Unlike `Path.is_file`, raise `OSError` if `stat` is denied or fails."""
    try:
        return S_ISREG(path.stat().st_mode)
    except FileNotFoundError, NotADirectoryError:
        return False
