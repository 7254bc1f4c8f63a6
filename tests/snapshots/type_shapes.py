"""Describes the JSON form of a Python type by its keys and values, and builds sample values of a type."""

import json
import zlib
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime, timedelta
from enum import Enum
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, JsonValue
from pydantic.fields import FieldInfo

_SCALAR_NAMES = {
    NoneType: "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    Path: "string",
    bytes: "binary",
    datetime: "date-time",
    date: "date",
    timedelta: "duration",
}
_ARRAY_TYPES = (list, tuple, set, frozenset)

SAMPLE_TIME = datetime(2030, 1, 7, 9, tzinfo=UTC)


def format_sections(sections: Mapping[str, list[str]]) -> str:
    return "\n".join(f"[{title}]\n" + "".join(f"{line}\n" for line in lines) for title, lines in sections.items())


def list_json_paths(annotation: Any) -> list[str]:
    """Return one sorted line for each path in the JSON form of `annotation`, with the values that it may have."""
    values_by_path: dict[str, set[str]] = {}
    for path, value in _iterate_leaves(annotation, "$"):
        values_by_path.setdefault(path, set()).add(value)
    return [f"{path}: {' | '.join(sorted(values))}" for path, values in sorted(values_by_path.items())]


def _iterate_leaves(annotation: Any, path: str) -> Iterator[tuple[str, str]]:
    annotation = _unwrap_annotation(annotation)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is Any:
        yield path, "any"
    elif origin is Union:
        for option in arguments:
            yield from _iterate_leaves(option, path + _get_discriminator(option))
    elif origin is Literal or _is_subclass(annotation, Enum):
        for value in arguments or annotation:
            yield path, json.dumps(value.value if isinstance(value, Enum) else value)
    elif origin is dict:
        key_values = sorted(value for _, value in _iterate_leaves(arguments[0], ""))
        yield from _iterate_leaves(arguments[1], f"{path}{{{' | '.join(key_values)}}}")
    elif children := _get_children(annotation):
        for suffix, child in children.items():
            yield from _iterate_leaves(child, path + suffix)
    else:
        yield path, _get_scalar_name(annotation)


def _get_children(annotation: Any) -> dict[str, Any]:
    """Return the types inside an array or object by path suffix. A named tuple is serialized as an array."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is tuple and ... not in arguments:
        return {f"[{index}]": item for index, item in enumerate(arguments)}
    if origin in _ARRAY_TYPES:
        return {"[]": arguments[0]}
    if _is_subclass(annotation, tuple):
        return {f"[{index}]": item for index, item in enumerate(get_type_hints(annotation).values())}
    if _is_subclass(annotation, BaseModel):
        fields = _get_fields(annotation).items()
        return {f".{_get_json_key(name, field)}": field.annotation for name, field in fields if not field.exclude}
    return {}


def _get_scalar_name(annotation: Any) -> str:
    if _is_subclass(annotation, BaseModel):
        return "{}"
    for scalar_type, name in _SCALAR_NAMES.items():
        if _is_subclass(annotation, scalar_type):
            return name
    raise TypeError(f"The JSON form of {annotation!r} is unknown; add it to _SCALAR_NAMES or _get_children")


def _get_discriminator(option: Any) -> str:
    """Return a path suffix that tells the models of a union apart, from their `kind` or `type` literal."""
    if _is_subclass(option := _unwrap_annotation(option), BaseModel):
        for name, field in _get_fields(option).items():
            if _get_json_key(name, field) in {"kind", "type"} and get_origin(field.annotation) is Literal:
                return f"<{','.join(sorted(get_args(field.annotation)))}>"
    return ""


def _get_fields(model: type[BaseModel]) -> dict[str, FieldInfo]:
    model.model_rebuild()  # With `defer_build`, forward references are unresolved until the first build.
    return model.model_fields


def _get_json_key(name: str, field: FieldInfo) -> str:
    written_key, read_key = field.serialization_alias or name, field.validation_alias or name
    return written_key if written_key == read_key else f"{written_key} (read as {read_key})"


def _unwrap_annotation(annotation: Any) -> Any:
    if annotation is JsonValue:
        return Any
    if isinstance(annotation, TypeAliasType):
        return _unwrap_annotation(annotation.__value__)
    return _unwrap_annotation(get_args(annotation)[0]) if get_origin(annotation) is Annotated else annotation


def _is_subclass(annotation: Any, base: type) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, base)


def build_sample(annotation: Any, key: str = "") -> Any:
    """Return an unvalidated value of `annotation`. Each scalar derives from its JSON `key`, so fields differ."""
    annotation = _unwrap_annotation(annotation)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Union:
        return build_sample(next(option for option in arguments if option is not NoneType), key)
    if origin is Literal or _is_subclass(annotation, Enum):
        return next(iter(arguments or annotation))
    if origin is dict:
        return {build_sample(arguments[0], "key"): build_sample(arguments[1], key)}
    if origin in _ARRAY_TYPES:
        return origin()
    if _is_subclass(annotation, BaseModel):
        fields = _get_fields(annotation).items()
        return annotation.model_construct(
            **{name: build_sample(field.annotation, _get_json_key(name, field)) for name, field in fields}
        )
    number = zlib.crc32(key.encode()) % 1000
    return {str: f"<{key}>", int: number, bool: True, datetime: SAMPLE_TIME + timedelta(minutes=number)}.get(annotation)
