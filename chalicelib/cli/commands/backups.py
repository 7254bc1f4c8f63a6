"""The `slotwise backup` and `slotwise restore` commands.

They import the engine lazily, because that takes most of a second.
"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from chalicelib.cli.commands.server import StackName, select_location
from chalicelib.cli.offline.data_directory import DataDirectory
lazy from chalicelib.cli.offline import backups


def create_backup(
    file: Annotated[Path, Argument(help="A new file.")], data: DataDirectory = None, stack: StackName = None
) -> None:
    backups.save_backup(select_location(stack, data), file)


def restore_backup(
    file: Annotated[Path, Argument(help="A backup.")], data: DataDirectory = None, stack: StackName = None
) -> None:
    backups.load_backup(select_location(stack, data), file)
