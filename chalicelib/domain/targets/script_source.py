"""Reads the text of a script: its line endings, its byte order mark and its `#!` line."""

import re

_SHEBANG_PATTERN = re.compile(r"\s*#![ \t]*(\S+)[ \t]*(.*)")


def normalize_source(code: str) -> str:
    """Return `code` with LF line endings and no byte order mark. A shell reads either as part of a command."""
    return code.removeprefix("\ufeff").replace("\r\n", "\n")


def parse_shebang(code: str) -> list[str]:
    """Return the interpreter and arguments of the `#!` line, or an empty list if `code` does not begin with one.

    Blank lines may precede it, as they often do in pasted code. Arguments are split at whitespace, except for
    those of `env -S`, which has quoting rules of its own.
    """
    if not (shebang := _SHEBANG_PATTERN.match(code)):
        return []
    interpreter, arguments = shebang[1], shebang[2].strip()
    return [interpreter, *([arguments] if arguments.startswith("-S") else arguments.split())]
