"""Formats values as text that is safe to print on a terminal."""

import re
from datetime import datetime
from typing import Any

from chalicelib.domain.common.number_literals import dump_json, get_literal

Document = dict[str, Any]

# Matches control characters, line and paragraph separators, bidirectional overrides and lone surrogates.
_UNSAFE_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_unprintable(text: str, keep: str = "") -> str:
    """Replace each character of `text` that a terminal would interpret with its JSON escape, except those in `keep`."""
    return _UNSAFE_PATTERN.sub(lambda match: match[0] if match[0] in keep else _escape_character(match[0]), text)


def _escape_character(character: str) -> str:
    return {"\n": r"\n", "\r": r"\r", "\t": r"\t"}.get(character, rf"\u{ord(character):04x}")


def format_local_time(instant: str, time_format: str = "%Y-%m-%d %H:%M:%S") -> str:
    return datetime.fromisoformat(instant).astimezone().strftime(time_format)


def format_value(value: Any) -> str:
    match value:
        case None | []:
            return ""
        case bool():
            return "yes" if value else "no"
        case {"code": str(code), "message": str(message)}:
            return escape_unprintable(f"{code}: {message}")
        case list() if all(isinstance(element, str) and not get_literal(element) for element in value):
            return escape_unprintable(", ".join(value))
    return escape_unprintable(
        (get_literal(value) or value) if isinstance(value, str) else dump_json(value, ensure_ascii=False)
    )
