"""Preserves the literal form of the numbers in an HTTP body or in AWS parameters, such as `10.50` or `1e3`.

A float cannot represent that form, and neither `json` nor pydantic can write a raw literal. Such a number is therefore
held and stored as a tagged string. Parsers add the tag, and serializers remove it from JSON for a user or a target.
"""

import json
import re
from typing import Any

_TAG = "\ufdd0number:"
"""U+FDD0 is a noncharacter, which Unicode reserves for a program's internal use."""

_NUMBER_PATTERN = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"
_TAGGED_VALUE_PATTERN = re.compile(rf"{_TAG}({_NUMBER_PATTERN})")
_TAGGED_JSON_PATTERN = re.compile(rf'(?<!\\)"(?:\ufdd0|\\ufdd0)number:({_NUMBER_PATTERN})"(?!:)')
_PAYLOAD_FIELDS = {("httpTarget", "body"), ("awsTarget", "parameters")}


def parse_decimal(literal: str) -> float | str:
    """Return a float if every serializer would write it back as `literal`, and otherwise the tagged literal."""
    number = float(literal)
    return number if repr(number) == literal and "e" not in literal else _TAG + literal


def get_literal(value: Any) -> str | None:
    """Return the number literal in `value` if it is a tagged string, and otherwise None."""
    match = isinstance(value, str) and _TAGGED_VALUE_PATTERN.fullmatch(value)
    return match[1] if match else None


def parse_document(text: str | bytes) -> Any:
    """Parse JSON, with tagged literals in `httpTarget.body` and `awsTarget.parameters` and floats elsewhere."""
    return _convert_literals(json.loads(text, parse_float=parse_decimal), None, _PAYLOAD_FIELDS)


def convert_to_floats(value: Any) -> Any:
    """Replace every tagged literal in the JSON value `value` with the nearest float."""
    return _convert_literals(value, None, set())


def convert_exponents_to_floats(value: Any) -> Any:
    """Replace the tagged literals that have an exponent, which each JSON library formats differently, with floats."""
    return json.loads(dump_json(value), parse_float=lambda text: (float if "e" in text else parse_decimal)(text))


def _convert_literals(value: Any, parent: str | None, exempt_fields: set[tuple[str, str]]) -> Any:
    if isinstance(value, dict):
        return {
            name: member if (parent, name) in exempt_fields else _convert_literals(member, name, exempt_fields)
            for name, member in value.items()
        }
    if isinstance(value, list):
        return [_convert_literals(member, None, exempt_fields) for member in value]
    return float(literal) if (literal := get_literal(value)) else value


def restore_literals(json_text: str) -> str:
    """Replace every tagged string in the serialized JSON `json_text` with its number literal."""
    return _TAGGED_JSON_PATTERN.sub(r"\1", json_text) if "number:" in json_text else json_text


def dump_json(value: Any, **options: Any) -> str:
    """Serialize `value` as `json.dumps` does with `options`, and write tagged literals as numbers."""
    return restore_literals(json.dumps(value, **options))
