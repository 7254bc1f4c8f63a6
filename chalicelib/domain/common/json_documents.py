"""Parses JSON documents within size and depth limits, and applies merge patches (RFC 7396)."""

import json
import math
from collections.abc import Callable
from typing import Any

from pydantic_core import from_json

from chalicelib.domain.common.errors import FieldViolation, PayloadTooLargeError, ValidationError
from chalicelib.domain.common.number_literals import convert_exponents_to_floats, convert_to_floats, parse_document

Document = dict[str, Any]

MAX_REQUEST_BYTES = 256 * 1024
MAX_UPLOAD_BYTES = 5 * 1024 * 1024
"""The limit for routes that accept a file.

On AWS, a file with many quotes can exceed Lambda's 6 MB once it is escaped.
"""
MAX_NESTING_DEPTH = 32


def create_size_error(max_bytes: int) -> PayloadTooLargeError:
    return PayloadTooLargeError(f"The request body is larger than {max_bytes // 1024:,} KiB; send less.")


def _create_depth_error() -> ValidationError:
    return ValidationError(FieldViolation("body", f"is nested too deeply; use at most {MAX_NESTING_DEPTH} levels"))


def parse_request_body(body: bytes, max_bytes: int = MAX_REQUEST_BYTES) -> Document:
    if len(body) > max_bytes:
        raise create_size_error(max_bytes)
    try:
        document = from_json(body.decode("utf-8-sig"), allow_inf_nan=False) if body.strip() else {}
    except ValueError as error:
        if "recursion limit" in str(error):
            raise _create_depth_error() from None
        raise ValidationError(FieldViolation("body", f"is not JSON in UTF-8 ({error}); send a JSON object")) from None
    if not isinstance(document, dict):
        raise ValidationError(FieldViolation("body", "is not a JSON object; send the fields inside { and }"))
    _validate_limits(document, MAX_NESTING_DEPTH)
    if b"Target" in body:  # Only a job's target can hold numbers whose spelling matters.
        document = parse_document(body.decode("utf-8-sig"))
    return document


def _validate_limits(value: Any, remaining_depth: int) -> None:
    if isinstance(value, float) and not math.isfinite(value):
        raise ValidationError(FieldViolation("body", "holds a number too large to keep; send it as a string"))
    if isinstance(value, dict | list):
        if not remaining_depth:
            raise _create_depth_error()
        for member in value.values() if isinstance(value, dict) else value:
            _validate_limits(member, remaining_depth - 1)


def to_canonical_json(value: Any) -> str:
    """Return text that is equal for equal JSON values. Python's `==` would treat `true` and `1` as equal."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def apply_merge_patch(target: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = apply_merge_patch(merged.get(name), value)
    return merged


def get_changed_fields(patch: Document, current: Document, *, is_round_trip: bool | None = None) -> Document:
    """Return `patch` without the values that repeat `current`, such as masks and filled-in defaults.

    A patch with an `id` is a document that was read and sent back. JavaScript and jq reformat its numbers (`2.0` as
    `2`, `10.50` as `10.5`), so its numbers are compared by value. In any other patch they are compared as literals.
    """
    is_round_trip = "id" in patch if is_round_trip is None else is_round_trip
    changes = {}
    for name, value in patch.items():
        if isinstance(value, dict) and isinstance(current.get(name), dict):
            if nested_changes := get_changed_fields(value, current[name], is_round_trip=is_round_trip):
                changes[name] = nested_changes
        elif name not in current or not (
            to_canonical_json(value) == to_canonical_json(current[name])
            or (
                is_round_trip
                and _is_equal_by_value(convert_exponents_to_floats(value), convert_to_floats(current[name]))
            )
        ):
            changes[name] = value
    return changes


def _is_equal_by_value(left: Any, right: Any) -> bool:
    """Compare two JSON values, ignoring the format of numbers: JavaScript and jq send `2.0` back as `2`."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(
            _is_equal_by_value(value, right[name]) for name, value in left.items()
        )
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_is_equal_by_value, left, right, strict=True))
    return bool(left == right) and isinstance(left, bool) == isinstance(right, bool)


def diff_documents(before: Document, after: Document) -> tuple[Document, Document]:
    """Return `before` and `after`, each reduced to the fields that differ."""
    names = [
        name for name in before | after if to_canonical_json(before.get(name)) != to_canonical_json(after.get(name))
    ]
    return {name: before.get(name) for name in names}, {name: after.get(name) for name in names}


def map_strings(value: Any, transform: Callable[[str], str]) -> Any:
    """Apply `transform` to every string in the JSON value `value`, except for member names."""
    if isinstance(value, dict):
        return {name: map_strings(member, transform) for name, member in value.items()}
    if isinstance(value, list):
        return [map_strings(member, transform) for member in value]
    return transform(value) if isinstance(value, str) else value
