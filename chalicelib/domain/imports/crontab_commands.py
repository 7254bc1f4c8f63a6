"""Converts the command of a crontab line into the shell script that does what Debian's cron does with it."""

import re
import shlex
from collections.abc import Mapping

from chalicelib.domain.security.credentials import mask_credentials

_DEFAULT_SHELLS = {"", "/bin/sh", "/usr/bin/sh"}
_BOURNE_SHELL_PATTERN = re.compile(r"/(?:\S*/)?(?:a|ba|da|k|z)?sh")

_COMMAND_PATTERN = re.compile(r"((?:[^\\%]|\\.?)*+)(?:%(.*))?", re.DOTALL)


def split_command(command: str) -> tuple[str, str | None]:
    """Return the text before the first unescaped `%`, and the standard input after it, or None without one.

    In the input, each later `%` is a line break. `\\\\%` is `%` in both parts; a doubled backslash is halved only in
    the first.
    """
    parts = _COMMAND_PATTERN.fullmatch(command)
    assert parts
    input_text = parts[2] and re.sub(r"(?<!\\)%", "\n", parts[2]).replace(r"\%", "%")
    return re.sub(r"\\([%\\])", r"\1", parts[1]), input_text


def build_script(command: str, settings: Mapping[str, str], *, has_shebang: bool = True) -> str:
    """Return the shell code for `command` below the crontab's `settings`.

    If `has_shebang` is false, every SHELL but the default is started with `exec`.
    """
    code, input_text = split_command(command)
    shell, lines = settings.get("SHELL", ""), []
    if has_shebang and _BOURNE_SHELL_PATTERN.fullmatch(shell) and shell not in _DEFAULT_SHELLS:
        lines.append(f"#!{shell}")
    elif shell not in _DEFAULT_SHELLS:  # Such a shell could not parse the lines that are added below.
        code = f"exec {shlex.quote(shell)} -c {shlex.quote(code)}"
    if input_text:
        input_lines = input_text.removesuffix("\n").split("\n")  # cron adds a final line break only if there is none.
        delimiter = "END"
        while delimiter in input_lines:
            delimiter += "_"
        lines += [f"exec <<'{delimiter}'", *input_lines, delimiter]
    if "HOME" in settings:
        lines.append('cd "$HOME" || exit')
    return "\n".join([*lines, code])


def mask_command(command: str) -> str:
    """Return `command` with its literal credentials masked."""
    masked: str = mask_credentials({"scriptTarget": {"command": command}})["scriptTarget"]["command"]
    return masked
