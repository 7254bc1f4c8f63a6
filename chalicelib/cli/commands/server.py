"""The `slotwise serve` and `slotwise admin-token` commands, which open a data directory or a stack.

They import the engine lazily, because that takes most of a second.
"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from chalicelib.cli.client.server_discovery import resolve_data_directory
from chalicelib.cli.errors import CommandError
from chalicelib.cli.offline.data_directory import DataDirectory, select_data_directory
from chalicelib.wiring.locations import LocalLocation, Location, StackLocation
lazy from chalicelib.cli.offline import server

ServeDataDirectory = Annotated[
    Path | None,
    Option(envvar="SLOTWISE_DATA", metavar="DIR", help="The data directory.", show_default="~/.local/share/slotwise"),
]
StackName = Annotated[str | None, Option(metavar="NAME", help="A stack on AWS, instead of a data directory.")]


def start_server(
    data: ServeDataDirectory = None,
    stack: StackName = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port; 0 picks a free one.")] = 8700,
    role: Annotated[Literal["all", "api", "orchestrator"], Option(help="Serve the API, run jobs, or both.")] = "all",
    demo: Annotated[bool, Option("--demo", help="Add sample jobs in Sample/Flows, on a sample database.")] = False,
) -> None:
    if stack_name := _validate_stack_option(stack, data):
        if demo:
            raise CommandError("--demo reads a file on this machine, so it does not go with --stack; leave one out.")
        server.run_stack_server(stack_name, host, port, role)
    else:
        server.run_local_server(resolve_data_directory(data), host, port, role, demo=demo)


def print_admin_token(data: DataDirectory = None, stack: StackName = None) -> None:
    print(server.issue_admin_token(select_location(stack, data)))


def select_location(stack: str | None, data_directory: Path | None) -> Location:
    if stack_name := _validate_stack_option(stack, data_directory):
        return StackLocation(stack_name)
    return LocalLocation(select_data_directory(data_directory))


def _validate_stack_option(stack: str | None, data_directory: Path | None) -> str | None:
    if stack == "":
        raise CommandError("--stack is empty; give the stack's name.")
    if stack and data_directory:
        raise CommandError(
            f"--stack does not go with the data directory {data_directory}; leave out --data, and unset SLOTWISE_DATA."
        )
    return stack
