"""Replaces values in JSON text and leaves every other character as it was written."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from chalicelib.domain.security.credential_text import PLACEHOLDER_PATTERN

MAX_DEPTH = 32

_DECODER = json.JSONDecoder(strict=False)
_TOKEN_PATTERN = re.compile(
    rf"""(?P<string>"(?:[^"\\]|\\.)*+"?)(?P<colon>\s*:)?|{PLACEHOLDER_PATTERN}|(?P<number>-?[0-9][0-9.eE+-]*)|[{{}}\[\]]""",
    re.DOTALL,
)


def is_json_text(text: str) -> bool:
    """Return True if `text` starts like a JSON object or array that contains a string."""
    return re.match(r'[\s\[]*(?:\{\s*"|(?<=\[)\s*")', text) is not None


def transform_json_text(text: str, transform: Callable[[Any], Any]) -> str:
    """Return `text` with the strings and numbers that `transform` changes in its parsed value.

    `transform` must keep the value's structure. Parsing is lenient, because an unquoted placeholder or a trailing
    comma makes `text` invalid JSON without making its credentials less secret.
    """
    value, ranges = _parse_leniently(text)
    if (transformed := transform(value)) == value:
        return text
    pieces, position = [], 0
    for old, new, (start, end) in zip(_iterate_scalars(value), _iterate_scalars(transformed), ranges, strict=True):
        if new != old:
            pieces += [text[position:start], json.dumps(new, ensure_ascii=False)]
            position = end
    return "".join([*pieces, text[position:]])


def _parse_leniently(text: str) -> tuple[Any, list[tuple[int, int]]]:
    """Return the parsed value, and the range in `text` of each of its strings and numbers."""
    documents: list[Any] = []
    stack: list[Any] = [documents]
    ranges, name = [], ""
    for token in _TOKEN_PATTERN.finditer(text):
        if token["colon"]:
            name = _parse_scalar(token["string"])
        elif token[0] in {"}", "]"}:
            del stack[max(len(stack) - 1, 1) :]
        elif token[0] in {"{", "["}:
            container: Any = {} if token[0] == "{" else []
            stack.append(_add_member(stack[-1], name, container) if len(stack) <= MAX_DEPTH else stack[-1])
        elif token["string"] or token["number"]:
            _add_member(stack[-1], name, _parse_scalar(token[0]))
            ranges.append(token.span())
    return documents[0] if len(documents) == 1 else documents, ranges


def _add_member(parent: Any, name: str, value: Any) -> Any:
    if isinstance(parent, list):
        parent.append(value)
    else:
        while name in parent:  # Every scalar needs a member of its own, even if the text repeats a name.
            name = f"{len(parent)} {name}"
        parent[name] = value
    return value


def _parse_scalar(token: str) -> Any:
    if token.startswith('"') and "\\" not in token:
        return token.strip('"')
    try:
        return _DECODER.decode(token)
    except ValueError:
        return token.strip('"')


def _iterate_scalars(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _iterate_scalars(member)
    else:
        yield value
