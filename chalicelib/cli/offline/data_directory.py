"""Selects the data directory for the commands that open the store directly: backup, restore and admin-token."""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from chalicelib.cli.client import server_discovery
from chalicelib.cli.client.http_client import normalize_url
from chalicelib.cli.errors import CommandError

DataDirectory = Annotated[
    Path | None, Option("--data", metavar="DIR", help="The data directory.", show_default="that of your server")
]


def select_data_directory(directory: Path | None) -> Path:
    """Return `directory`, or else the data directory of the installation that the API commands use.

    Raise `CommandError` if that is ambiguous or not on this machine, because a guess could back up the wrong
    installation.
    """
    if directory:
        return server_discovery.resolve_data_directory(directory)
    url, configured_directory = (os.environ.get(name, "").strip() for name in ("SLOTWISE_URL", "SLOTWISE_DATA"))
    if configured_directory and not url:
        return server_discovery.resolve_data_directory(Path(configured_directory))

    running_directories = {
        registration.data
        for registration in server_discovery.list_running_servers()
        if not url or registration.url == normalize_url(url)
    }
    if len(running_directories) == 1:
        return Path(running_directories.pop())
    default_directory = server_discovery.resolve_data_directory(None)
    if running_directories:
        problem = f"You are running servers on {' and '.join(sorted(running_directories))}"
    elif url:
        problem = "SLOTWISE_URL is set, and is not the URL of a server that you are running on this machine"
    elif (last_directory := server_discovery.read_last_data_directory()) not in {None, default_directory}:
        problem = f"No server is running, and the last one used {last_directory}, not the default {default_directory}"
    else:
        return default_directory
    raise CommandError(f"{problem}. Name the installation with --data DIR or --stack NAME.")
