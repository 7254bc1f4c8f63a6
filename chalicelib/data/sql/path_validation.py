"""Prevents database connections from opening files in the data directory."""

import os
from pathlib import Path

from chalicelib.data.errors import NonRetryableDataError


def require_outside_directory(path: Path, forbidden_directory: Path | None, description: str) -> Path:
    """Return `path` with symlinks resolved, or raise if it is in `forbidden_directory`.

    Callers must open the returned path.
    """
    real_path = Path(os.path.realpath(path))
    if forbidden_directory and any(
        _is_same_file(ancestor, forbidden_directory) for ancestor in (real_path, *real_path.parents)
    ):
        raise NonRetryableDataError(
            f"{description} leads into Slotwise's data directory, which SQL may not open; keep the file elsewhere"
        )
    return real_path


def _is_same_file(path: Path, other_path: Path) -> bool:
    # Compare by inode, because a mount or a case-insensitive file system gives a directory a second path.
    try:
        return path.samefile(other_path)
    except OSError:
        return False
