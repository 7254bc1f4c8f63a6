from typer.main import get_command

from bench.suites.cli_commands import COMMAND_LINES
from chalicelib.cli.main import COMMANDS, build_app


def list_command_paths(name, command):
    subcommands = getattr(command, "commands", {})
    return [
        *list_command_paths(f"{name} {subcommand_name}", subcommand)
        for subcommand_name, subcommand in subcommands.items()
    ] or [name]


def test_benchmark_times_every_non_aws_command():
    all_paths = [*list_command_paths(name, get_command(build_app(name)).commands[name]) for name in COMMANDS]
    untimed_paths = [path for path in all_paths if not any(f"{line} ".startswith(f"{path} ") for line in COMMAND_LINES)]
    assert untimed_paths == ["import eventbridge"]
