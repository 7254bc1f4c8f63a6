"""Validates user input into a model, or reports violations that give the field, the value and the remedy."""

import difflib
import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any, get_args

from pydantic import ValidationError as PydanticValidationError
from pydantic_core import ErrorDetails

from chalicelib.domain.common.errors import FieldViolation, ValidationError
from chalicelib.domain.common.json_documents import Document, apply_merge_patch
from chalicelib.domain.common.model import InputContext, Model
from chalicelib.domain.security.credentials import mask_field_value
from chalicelib.domain.security.redaction import MASK

_MAX_VIOLATION_COUNT = 20
_MAX_QUOTED_LENGTH = 120
_USERINFO_PATTERN = re.compile(r"(?<=//).*@", re.DOTALL)
_MESSAGE_BY_ERROR_TYPE = {
    "missing": "is required; send a value for it",
    "string_type": "is not text; put it in quotes",
    "bool_type": "is not true or false; write one of those, without quotes",
    "bool_parsing": "is not true or false; write one of those",
    "int_type": "is not a whole number; write one, without quotes",
    "int_parsing": "is not a whole number; write one",
    "int_parsing_size": "is too large; write a smaller number",
    "float_type": "is not a number; write one, without quotes",
    "dict_type": "is not an object; send its fields inside {{ and }}",
    "model_type": "is not an object; send its fields inside {{ and }}",
    "list_type": "is not a list; put the values inside [ and ]",
    "literal_error": "is not known; use {expected}",
    "enum": "is not known; use {expected}",
    "string_too_short": "is empty; give it a value",
    "string_too_long": "is too long; use at most {max_length} characters",
    "too_long": "has too many entries; use at most {max_length}",
    "greater_than_equal": "is too small; use at least {ge}",
    "less_than_equal": "is too large; use at most {le}",
}


def validate_document[M: Model](
    model: type[M], document: Document, *, strict: bool = True, stored: Document | None = None
) -> M:
    """Return `document` as a `model`, or raise `ValidationError`. Query strings hold only text, so they need
    `strict=False`.

    A string that is unchanged from `stored` is exempt from the `validate_on_input` rules.
    """
    context = InputContext()
    while True:
        try:
            return model.model_validate(document, strict=strict, by_name=False, context=context)
        except PydanticValidationError as error:
            errors = error.errors()
        if (non_null_fields := _remove_null_fields(model, document)) != document:
            return validate_document(model, non_null_fields, strict=strict, stored=stored)
        if (converted := _convert_integral_floats(document, errors)) is not None:
            return validate_document(model, converted, strict=strict, stored=stored)
        new_errors = [details for details in errors if not is_unchanged_value(stored, details["loc"], details["input"])]
        if (
            new_errors
            or (exempt_values := context.exempt_values.union(details["input"] for details in errors))
            == context.exempt_values
        ):
            raise ValidationError(
                *(_to_violation(model, details) for details in (new_errors or errors)[:_MAX_VIOLATION_COUNT])
            )
        context = InputContext(exempt_values)


def is_unchanged_value(stored: Any, path: Sequence[str | int], text: Any) -> bool:
    """Return True if `stored` already holds `text` at `path`. A list matches at any index.

    Such text is exempt from input rules, because a stricter rule would otherwise block every edit of an old record.
    """
    if not path:
        return isinstance(text, str) and stored == text
    if isinstance(stored, list):
        return any(is_unchanged_value(member, path[1:], text) for member in stored)
    return isinstance(stored, dict) and is_unchanged_value(stored.get(path[0]), path[1:], text)


def _convert_integral_floats(document: Document, errors: Sequence[ErrorDetails]) -> Document | None:
    """Return a copy of `document` with `3` for each `3.0` that an integer field rejected, or None if there is none.

    JSON has one number type, and many encoders write every number with a fraction.
    """
    float_errors = [
        details
        for details in errors
        if details["type"] == "int_type" and isinstance(details["input"], float) and details["input"].is_integer()
    ]
    if not float_errors:
        return None
    converted = deepcopy(document)
    for details in float_errors:
        *parent_path, key = details["loc"]
        parent: Any = converted
        for segment in parent_path:
            parent = parent[segment]
        parent[key] = int(details["input"])
    return converted


def _remove_null_fields(model: type[Model], value: Any) -> Any:
    """Remove null fields so that their defaults apply, as in a patch. Many clients send null for every unset field."""
    if isinstance(value, list):
        return [_remove_null_fields(model, member) for member in value]
    if not isinstance(value, dict):
        return value
    return {
        name: _remove_null_fields(field_model, member) if (field_model := _get_field_model(model, name)) else member
        for name, member in value.items()
        if member is not None or name not in get_field_names(model)
    }


def patch_model[M: Model](current: M, patch: Document) -> M:
    model, stored = type(current), current.to_document()
    return validate_document(
        model, _restore_unknown_fields(model, apply_merge_patch(stored, patch), patch), stored=stored
    )


def _restore_unknown_fields(model: type[Model], merged: Document, patch: Document) -> Document:
    """Add the unknown fields of `patch` to `merged`, so that validation rejects them.

    Merging drops those that are null.
    """
    restored = {name: None for name in patch if name not in get_field_names(model)} | merged
    for name, value in patch.items():
        if isinstance(value, dict) and (field_model := _get_field_model(model, name)):
            restored[name] = _restore_unknown_fields(field_model, merged[name], value)
    return restored


def get_field_names(model: type[Model]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def create_field_error(field: str, value: Any, problem: str) -> ValidationError:
    return ValidationError(_create_masked_violation(field, value, problem))


def _to_violation(model: type[Model], details: ErrorDetails) -> FieldViolation:
    path = details["loc"]
    context = details.get("ctx", {})
    match details["type"]:
        case "extra_forbidden":
            return FieldViolation(_format_field_path(path), _describe_unknown_field(model, path))
        case "value_error":
            problem = str(context["error"])
        case error_type:
            problem = (
                _MESSAGE_BY_ERROR_TYPE[error_type].format(**context)
                if error_type in _MESSAGE_BY_ERROR_TYPE
                else f"is refused: {details['msg']}"
            )
    # If a map's key is invalid, report the map as the field and the key as the value.
    if path[-2:] == (details["input"], "[key]"):
        return _create_quoted_violation(_format_field_path(path[:-2]), details["input"], problem)
    return _create_masked_violation(_format_field_path(path), details["input"], problem)


def _format_field_path(path: Sequence[str | int]) -> str:
    return ".".join(str(part)[:_MAX_QUOTED_LENGTH] for part in path) or "body"


def _create_masked_violation(field: str, value: Any, problem: str) -> FieldViolation:
    if isinstance(value, dict | list):  # A container may hold a secret, and `field` already identifies it.
        return FieldViolation(field, problem)
    return _create_quoted_violation(
        field, MASK if field.startswith("secret") else mask_field_value(field, value), problem
    )


def _create_quoted_violation(field: str, value: Any, problem: str) -> FieldViolation:
    # JSON parsers lose precision here, and it may have thousands of digits.
    if isinstance(value, int) and abs(value) > 2**53:
        value = str(value)
    if isinstance(value, str):
        value = _USERINFO_PATTERN.sub(f"{MASK}@", value[: 40 * _MAX_QUOTED_LENGTH])
        value = value if len(value) <= _MAX_QUOTED_LENGTH else value[:_MAX_QUOTED_LENGTH] + "…"
    quoted_value = "null" if value is None else repr(value)
    return FieldViolation(field, problem if problem.startswith(quoted_value) else f"{quoted_value} {problem}", value)


def _describe_unknown_field(model: type[Model], path: Sequence[str | int]) -> str:
    for segment in path[:-1]:
        model = _get_field_model(model, segment) or model
    field_names = get_field_names(model)
    if close_matches := difflib.get_close_matches(str(path[-1])[:_MAX_QUOTED_LENGTH], field_names, n=1, cutoff=0.6):
        return f"is not a field that can be set; did you mean {close_matches[0]!r}?"
    return (
        f"is not a field that can be set; use {', '.join(field_names)}"
        if field_names
        else "is not expected; leave it out"
    )


def _get_field_model(model: type[Model], segment: str | int) -> type[Model] | None:
    fields = dict(zip(get_field_names(model), model.model_fields.values(), strict=True))
    return next(_iterate_models(fields[segment].annotation), None) if segment in fields else None


def _iterate_models(annotation: Any) -> Iterator[type[Model]]:
    if isinstance(annotation, type) and issubclass(annotation, Model):
        yield annotation
    for argument in get_args(annotation):
        yield from _iterate_models(argument)
