"""Passes code and variables to a container that has only `sh`, through an ECS environment file.

Container overrides would be visible in the console and in CloudTrail, and hold only 8,192 characters. An environment
file has one line for each variable and no escape syntax, so text is split into chunks that are escaped for `printf %b`.
"""

import re
import shlex

from chalicelib.aws.tasks.container_script import build_runner
from chalicelib.ports.support.task_commands import DEFAULT_VARIABLES, Program, validate_program
from chalicelib.ports.tasks import TaskLaunchError

ENTRY_POINT = ["sh", "-c"]
COMMAND = ['eval "${SLOTWISE_START:?}"']

START_FAILURE_PREFIX = "Slotwise could not start the task: "
START_FAILURE_EXIT_CODE = 127
"""This exit code, with a log that begins with `START_FAILURE_PREFIX`, means that the task's command never ran."""

_CHUNK_LENGTH = 8000  # In characters of at most 5 bytes each after escaping. The ECS agent reads lines of up to 64 KB.
_MAX_FILE_BYTES = 120 * 1024  # Users report that Fargate fails to start a container with over 124 KB of variables.

_UNSAFE_PATTERN = re.compile(r"[\\\x00-\x08\n-\x1f\x7f]|\A\s|\s\Z")
_SHORT_ESCAPES = {"\\": r"\\", "\n": r"\n", "\r": r"\r"}


def build_environment_file(program: Program, variables: dict[str, str]) -> bytes:
    validate_program(program, variables)
    code_variables = _split_into_variables("SLOTWISE_CODE", program.content)
    setup_variables = _split_into_variables(
        "SLOTWISE_SETUP", "\n".join(_build_setup_script(program, code_variables, DEFAULT_VARIABLES | variables))
    )
    start_command = (
        f'set -- "$({_build_print_command(setup_variables)})"; '
        f'unset SLOTWISE_START {" ".join(setup_variables)}; eval "$1"'
    )
    content = "".join(
        f"{name}={value}\n"
        for name, value in {"SLOTWISE_START": start_command, **setup_variables, **code_variables}.items()
    )
    if (size_bytes := len(content.encode())) > _MAX_FILE_BYTES:
        raise TaskLaunchError(
            f"Its code and variables come to {size_bytes:,} bytes, and Fargate takes {_MAX_FILE_BYTES:,}; "
            "move some of the code into the image"
        )
    return content.encode()


def _build_setup_script(program: Program, code_variables: dict[str, str], variables: dict[str, str]) -> list[str]:
    """Return the lines of the setup script.

    It stores the command in `$@`, so that no task variable can collide with it.
    """
    lines = [
        f"refuse() {{ printf '%s\\n' \"{START_FAILURE_PREFIX}$1\"; exit {START_FAILURE_EXIT_CODE}; }}",
        f"set -- {shlex.join(program.command)}",
    ]
    if program.filename:
        path = f'"${{TMPDIR:-/tmp}}/{program.filename}"'
        lines += [
            f"({_build_print_command(code_variables)} >{path}) 2>/dev/null || refuse {path}' cannot be written'",
            f'set -- "$@" {path}',
        ]
    setup_lines = [
        *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
        'command -v -- "$1" >/dev/null || refuse "\'$1\' is not in the image"',
    ]
    return [*lines, *(f"unset {name}" for name in code_variables), *build_runner(program, setup_lines)]


def _split_into_variables(name: str, text: str) -> dict[str, str]:
    offsets = range(0, len(text), _CHUNK_LENGTH)
    return {
        f"{name}_{index}": _UNSAFE_PATTERN.sub(_escape_match, text[offset : offset + _CHUNK_LENGTH])
        for index, offset in enumerate(offsets)
    }


def _escape_match(match: re.Match[str]) -> str:
    return _SHORT_ESCAPES.get(match[0]) or "".join(f"\\0{byte:03o}" for byte in match[0].encode())


def _build_print_command(chunk_variables: dict[str, str]) -> str:
    return " ".join(["printf %b", *(f'"${name}"' for name in chunk_variables)])
