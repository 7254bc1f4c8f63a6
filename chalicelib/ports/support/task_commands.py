"""Command construction, validation and log truncation that the task runners of both backends share."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from chalicelib.domain.common.names import VARIABLE_NAME_PATTERN
from chalicelib.domain.targets.script_source import normalize_source, parse_shebang
from chalicelib.ports.tasks import LOG_HEAD_BYTES, LOG_TAIL_BYTES, Script, TaskLaunchError

DATA_TASK_MODULE = "chalicelib.wiring.task"

DEFAULT_VARIABLES = {"LANG": "C.UTF-8", "PYTHONUNBUFFERED": "1"}

LOG_TRUNCATION_NOTICE = b"\n[The log is too long, so its middle was left out.]\n"

BACKGROUND_NOTICE = (
    "[The script exited, so Slotwise terminated its background processes: %s. "
    "To let them finish, wait for them in the script or set waitForBackground.]"
)
"""The last log line of a script whose background processes were terminated.

`%s` is replaced with process names only, because their arguments could contain secrets.
"""

BACKGROUND_GRACE_SECONDS = 1
"""The time that background processes have to exit before termination, so that a `tee` can flush its output."""

DEFAULT_SHELL = "/bin/sh"
DISABLED_SHELLS = ("nologin", "false")
"""An account with one of these login shells gets `DEFAULT_SHELL` as `SHELL`, which `flock -c` and `ssh` execute."""

_INTERPRETERS = {"python": ("python3", "main.py"), "r": ("Rscript", "main.R"), "shell": (DEFAULT_SHELL, "main.sh")}


class Program(NamedTuple):
    command: list[str]
    filename: str | None = None
    """If set, `content` is written to a file of this name, whose path becomes the last argument of `command`."""
    content: str = ""
    use_account_home: bool = False
    wait_for_background: bool = False


def build_program(script: Script) -> Program:
    base_program = Program([], use_account_home=script.use_account_home, wait_for_background=script.wait_for_background)
    if script.command:
        return base_program._replace(command=script.command)
    if script.language is None or script.code is None:
        raise TaskLaunchError("The script has nothing to run; give it a language with code, or a command")
    interpreter, filename = _INTERPRETERS[script.language]
    code = normalize_source(script.code)
    return base_program._replace(command=parse_shebang(code) or [interpreter], filename=filename, content=code)


def validate_program(program: Program, variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        if not VARIABLE_NAME_PATTERN.fullmatch(name):
            raise TaskLaunchError(f"{name!r} cannot name a variable; use letters, digits and '_', and no digit first")
        _validate_text(f"The variable {name}", value)
    _validate_text("The command", "".join(program.command))
    _validate_text("The code", program.content)


def _validate_text(description: str, text: str) -> None:
    if re.search("[\0\ud800-\udfff]", text):
        raise TaskLaunchError(
            f"{description} holds a NUL or half of a surrogate pair, which no process can take; remove it"
        )


def validate_task_id(task_id: str) -> str:
    if not re.fullmatch(r"[\w-]{1,80}", task_id, re.ASCII):
        raise ValueError(f"{task_id!r} is not a task's id, which has at most 80 letters, digits, '-' and '_'")
    return task_id


def truncate_log(log: bytes, *, has_ended: bool) -> bytes:
    """Return the head of `log` while the task runs, and its head and tail after the task has ended.

    The middle of `log` may already be missing, provided that it has the full head and more than `LOG_TAIL_BYTES` after
    it.
    """
    if not has_ended:
        return log[:LOG_HEAD_BYTES]
    return (
        log
        if len(log) <= LOG_HEAD_BYTES + LOG_TAIL_BYTES
        else log[:LOG_HEAD_BYTES] + LOG_TRUNCATION_NOTICE + log[-LOG_TAIL_BYTES:]
    )
