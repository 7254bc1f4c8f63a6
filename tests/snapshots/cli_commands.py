"""Renders the CLI's commands with their arguments and flags, without help texts."""

import json
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from typer.main import get_command

from chalicelib.cli.main import COMMANDS, build_app
from tests.snapshots.type_shapes import format_sections


def render_cli_commands() -> str:
    sections = {}
    for name in COMMANDS:
        sections.update(_iterate_commands(f"slotwise {name}", get_command(build_app(name)).commands[name]))
    return format_sections(dict(sorted(sections.items())))


def _iterate_commands(path: str, command: Any) -> Iterator[tuple[str, list[str]]]:
    arguments = [
        _format_parameter(parameter) for parameter in command.params if parameter.param_type_name == "argument"
    ]
    options = [_format_parameter(parameter) for parameter in command.params if parameter.param_type_name == "option"]
    yield path, [*arguments, *sorted(options)]
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _iterate_commands(f"{path} {name}", subcommand)


def _format_parameter(parameter: Any) -> str:
    annotation = parameter.type_descriptor.annotation
    if parameter.param_type_name == "argument":
        words = [parameter.metavar or parameter.name.upper()]
    else:
        words = [*parameter.opts, *parameter.secondary_opts, *([] if annotation is bool else ["<value>"])]
    attributes = {
        "required": parameter.required,
        "repeatable": parameter.multiple or parameter.nargs == -1,
        "choices": get_args(annotation) if get_origin(annotation) is Literal else None,
        "variable": parameter.envvar,
        "default": parameter.default,
    }
    return " ".join(
        [*words, *(f"{name}={json.dumps(value, default=str)}" for name, value in attributes.items() if value)]
    )
