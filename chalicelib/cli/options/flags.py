"""Declarative flags that build a JSON request body.

A flag only maps its value to a field; the API validates the value.
"""

import inspect
import json
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import wraps
from typing import Annotated, Any, NamedTuple

from typer import BadParameter, Option
lazy from pydantic_core import from_json

from chalicelib.cli.errors import InvalidFieldsError
from chalicelib.cli.options.input_files import read_text
from chalicelib.cli.rendering.text import Document, escape_unprintable
from chalicelib.domain.common.number_literals import parse_decimal

CommandFunction = Callable[..., None]


class Flag(NamedTuple):
    usage: str
    """The flag's names and metavar, as in "--header -H NAME:VALUE". A boolean flag has no metavar, and a metavar that
    ends in "..." makes the flag repeatable.
    """
    field: str
    """The dotted path of the field that the flag sets. An empty path is the whole document."""
    help: str
    parse: Callable[[Any], Any] = lambda value: value
    is_list: bool = False
    """If True, the objects parsed from a repeated flag form a list instead of being merged into one object."""

    @property
    def names(self) -> list[str]:
        return [word for word in self.usage.split() if word.startswith("-")]

    @property
    def parameter_name(self) -> str:
        return "flag" + self.names[0].replace("-", "_").replace("/", "_")

    def build_parameter(self) -> inspect.Parameter:
        metavar = " ".join(word for word in self.usage.split() if word not in self.names)
        value_type = list[str] if metavar.endswith("...") else str if metavar else bool
        option = Option(*self.names, metavar=metavar.removesuffix("...") or None, help=self.help, show_default=False)
        annotation = Annotated[value_type | None, option]  # type: ignore[valid-type]
        return inspect.Parameter(
            self.parameter_name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
        )

    def apply_argument(self, document: Document, argument: Any) -> Document:
        try:
            values = [self.parse(item) for item in argument] if isinstance(argument, list) else [self.parse(argument)]
        except ValueError as error:
            raise BadParameter(escape_unprintable(str(error)), param_hint=self.names[0]) from error
        if isinstance(argument, list) and (self.is_list or not isinstance(values[0], dict)):
            values = [[value for value in values if value]]  # Drop empty values, so that --flag '' sets an empty list.
        for value in values:
            document = merge_documents(document, _nest_value(self.field, value))
        return document


def add_flags(*flags: Flag) -> Callable[[CommandFunction], CommandFunction]:
    """Return a decorator that replaces a command's `fields` parameter with `flags`.

    The command receives the document that the flags build as `fields`. A later flag overrides an earlier one.
    """

    def decorate_command(command: CommandFunction) -> CommandFunction:
        @wraps(command)
        def run_command(**arguments: Any) -> None:
            fields: Document = {}
            used_flags = [flag for flag in flags if arguments[flag.parameter_name] is not None]
            for flag in flags:
                if (argument := arguments.pop(flag.parameter_name)) is not None:
                    fields = flag.apply_argument(fields, argument)
            try:
                command(fields=fields, **arguments)
            except InvalidFieldsError as error:
                if not all(
                    flag.field for flag in used_flags
                ):  # A user of --file or --set wrote field paths, so report those.
                    raise
                raise InvalidFieldsError(
                    [(_get_flag_name(field, [*used_flags, *flags]), text) for field, text in error.field_errors]
                ) from None

        parameters: list[inspect.Parameter] = []
        for name, original in inspect.signature(command).parameters.items():
            parameters += (
                map(Flag.build_parameter, flags) if name == "fields" else [original.replace(kind=original.KEYWORD_ONLY)]
            )
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run_command

    return decorate_command


def _get_flag_name(field: str, flags: Sequence[Flag]) -> str:
    """Return the name of the first of `flags` that sets `field`, or `field` if none does.

    A flag that sets a whole object is skipped if that object's fields have their own flags.
    """
    for flag in flags:
        if any(other_flag.field.startswith(f"{flag.field}.") for other_flag in flags):
            continue
        if fnmatchcase(field, flag.field):
            return flag.names[0]
        if field.startswith(f"{flag.field}."):
            return f"{flag.names[0]} ({field})"
    return field


def add_generic_flags(flags: Sequence[Flag]) -> list[Flag]:
    """Return `flags` together with --file, --set and --unset, which can set fields that have no flag."""
    return [
        Flag("--file -f FILE", "", "Start from this JSON; - is stdin.", _read_json_file),
        *flags,
        Flag("--set FIELD=VALUE...", "", "Set any field, by its dotted path, to JSON or text.", _parse_assignment),
        Flag("--unset FIELD...", "", "Remove a field, or reset it to its default.", _parse_removal),
    ]


def merge_documents(base: Any, overlay: Any) -> Any:
    """Merge `overlay` into `base` recursively. Unlike a JSON merge patch, keep nulls, which the server applies."""
    if isinstance(base, dict) and isinstance(overlay, dict):
        return base | {name: merge_documents(base.get(name), value) for name, value in overlay.items()}
    return overlay


def parse_integer(text: str) -> int:
    try:
        return int(text.removesuffix(".0"))
    except ValueError:
        raise ValueError(f"{text!r} is not a whole number") from None


def build_pair_parser(separator: str) -> Callable[[str], dict[str, str]]:
    def parse_pair(text: str) -> dict[str, str]:
        name, found_separator, value = text.partition(separator)
        if not (name and found_separator):
            raise ValueError(f"write it as NAME{separator}VALUE")
        return {name: value}

    return parse_pair


def parse_json_value(text: str) -> Any:
    """Parse `text` as JSON. Unlike `json.loads`, reject a value that is nested too deeply to be merged and sent."""
    from_json(text.encode(errors="surrogateescape"))
    return json.loads(text, parse_float=parse_decimal)


def _read_json_file(file_name: str) -> Document:
    text = read_text(file_name)
    try:
        document = parse_json_value(text)
    except ValueError as error:
        raise ValueError(f"{file_name!r} is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise ValueError(f"{file_name!r} is not a JSON object; put the fields inside {{ and }}")
    return document


def _parse_assignment(text: str) -> Any:
    [(path, value)] = build_pair_parser("=")(text).items()
    if path.partition(".")[0] in ("secret", "secrets"):
        raise ValueError("other users of this machine can read a command's arguments; use --secret-stdin")
    try:
        return _nest_value(path, parse_json_value(value))
    except ValueError:
        return _nest_value(path, value)


def _parse_removal(path: str) -> Any:
    if not path:
        raise ValueError("name a field, such as labels.team")
    return _nest_value(path, None)


def _nest_value(path: str, value: Any) -> Any:
    for name in reversed(path.split(".") if path else []):
        value = {name: value}
    return value
