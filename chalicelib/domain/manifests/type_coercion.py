"""Coerces each unquoted scalar to its field's type, so that `no`, `05:30` and `1.10` remain strings in a string
field.
"""

import math
import re
from collections.abc import Iterator, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from pydantic import JsonValue

from chalicelib.domain.common.json_documents import MAX_NESTING_DEPTH
from chalicelib.domain.common.model import Model
from chalicelib.domain.common.number_literals import parse_decimal
from chalicelib.domain.manifests.parsing import PlainScalar, YamlList, YamlMap

JSON_NUMBER_PATTERN = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][+-]?[0-9]+)?\Z")
"""Matches a JSON number. A scalar with a leading zero or a colon is a string."""

_MAX_ENTRY_DEPTH = MAX_NESTING_DEPTH - 3
"""The request that applies an entry nests that entry three levels deep."""

_NULLS = {"", "~", "null", "Null", "NULL"}
_JSON_BOOLEANS = {"true": True, "false": False}
_YAML_BOOLEANS = _JSON_BOOLEANS | {"yes": True, "no": False, "on": True, "off": False}


class ScalarSchema(NamedTuple):
    booleans: Mapping[str, bool]
    allows_numbers: bool
    fields: Mapping[str, ScalarSchema] = {}
    members: ScalarSchema | None = None


_UNTYPED_SCHEMA = ScalarSchema(_JSON_BOOLEANS, allows_numbers=True)


@cache
def get_scalar_schema(model: type[Model]) -> ScalarSchema:
    fields = {field.alias or name: _build_schema(field.annotation) for name, field in model.model_fields.items()}
    return ScalarSchema({}, allows_numbers=False, fields=fields)


def coerce_scalars(tree: Any, schema: ScalarSchema, remaining_depth: int = _MAX_ENTRY_DEPTH) -> Any:
    """Return `tree` as JSON values, omitting null fields. Raise `RecursionError` if aliases nest it too deeply."""
    node_type = type(tree)
    if node_type is PlainScalar:
        return _coerce_scalar(str(tree), schema)
    if node_type is not YamlMap and node_type is not YamlList:
        return tree
    if not remaining_depth:
        raise RecursionError
    members, fields = schema.members or _UNTYPED_SCHEMA, schema.fields
    if node_type is YamlList:
        return [coerce_scalars(item, members, remaining_depth - 1) for item in tree]
    return {
        name: value
        for name, item in tree.items()
        if (value := coerce_scalars(item, fields.get(name, members), remaining_depth - 1)) is not None
        or name not in fields
    }


def _coerce_scalar(scalar: str, schema: ScalarSchema) -> Any:
    if scalar in _NULLS:
        return None
    if schema.allows_numbers and (number := JSON_NUMBER_PATTERN.match(scalar)):
        value = float(scalar) if number.lastindex else int(scalar)
        if not math.isfinite(value):
            return scalar
        return parse_decimal(scalar) if number.lastindex and schema is _UNTYPED_SCHEMA else value
    return schema.booleans.get(scalar.lower(), scalar) if schema.booleans else scalar


def _build_schema(annotation: Any) -> ScalarSchema:
    options = [option for option in _iterate_union_members(annotation) if option is not NoneType]
    if JsonValue in options:
        return _UNTYPED_SCHEMA
    if model := next((option for option in options if isinstance(option, type) and issubclass(option, Model)), None):
        return get_scalar_schema(model)
    members = next(
        (_build_schema(get_args(option)[-1]) for option in options if get_origin(option) in {list, dict}), None
    )
    return ScalarSchema(_YAML_BOOLEANS if bool in options else {}, int in options or float in options, members=members)


def _iterate_union_members(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Annotated:
        yield from _iterate_union_members(get_args(annotation)[0])
    elif get_origin(annotation) in {Union, UnionType}:
        for option in get_args(annotation):
            yield from _iterate_union_members(option)
    else:
        yield annotation
