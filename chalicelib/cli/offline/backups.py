"""The file handling and output of `slotwise backup` and `slotwise restore`."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from chalicelib.cli.errors import CommandError
from chalicelib.cli.offline.server import translate_errors
from chalicelib.cli.options.input_files import STDIN
from chalicelib.cli.rendering.terminal import print_note, show_progress
from chalicelib.ports.errors import UnavailableError
from chalicelib.ports.support.atomic_writes import OWNER_ONLY_MODE, open_atomically
from chalicelib.services.backups import archive
from chalicelib.services.backups.backup import create_backup
from chalicelib.services.backups.references import BackupSummary
from chalicelib.services.backups.restore import restore_backup
from chalicelib.wiring.backends import open_backend
from chalicelib.wiring.locations import Location


def save_backup(location: Location, path: Path) -> None:
    with _track_backup_progress(path) as report_progress:
        if location.is_missing():
            raise CommandError(f"{location} holds no installation that you may read; give --data DIR or --stack NAME.")
        if os.path.lexists(path):
            raise CommandError(f"{path} exists; give a new name, or remove it first.")
        with open_backend(location) as backend, open_atomically(path, mode=OWNER_ONLY_MODE, sync=True) as file:
            summary = create_backup(backend.runtime, backend.scan_items, file, report_progress)
    print_note(f"Saved {summary} of {location} in {path}.")
    print_note("It holds every secret unencrypted, so only you can read it. Keep it that way wherever you copy it.")
    if not backend.has_snapshot_scan:
        print_note("A stack is not read at one moment: an edit that was made meanwhile may be in it only in part.")
    _print_summary_notes(summary)


def load_backup(location: Location, path: Path) -> None:
    with _track_backup_progress(path) as report_progress, path.open("rb") as file:
        if not file.seekable():
            raise CommandError(f"{path} is a pipe, but a backup is checked before it is restored; give a file.")
        header = archive.verify_archive(file)
        with open_backend(location) as backend:
            try:
                summary = restore_backup(backend.runtime, backend.scan_items, file, header, report_progress)
            except UnavailableError as error:
                raise CommandError(f"The restore stopped ({error}). Run the same command again to go on.") from error
    print_note(f"Restored {summary} to {location}.")
    _print_summary_notes(summary)


def _print_summary_notes(summary: BackupSummary) -> None:
    for message in summary.notes:
        print_note(f"- {message}")


@contextmanager
def _track_backup_progress(path: Path) -> Iterator[Callable[[BackupSummary], None]]:
    if path == STDIN:
        raise CommandError("A backup is checked as a whole, so it cannot go through a pipe; give a file in place of -.")
    try:
        with translate_errors(), show_progress() as update_progress:
            yield lambda summary: update_progress(str(summary)) if summary.item_count % 200 == 0 else None
    except OSError as error:
        raise CommandError(f"Cannot use {path}: {error.strerror or error}.") from error
