"""Finds and replaces the credentials in a document: a job, a part of one, an audit item's values or a webhook."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from pydantic_core import to_json

from chalicelib.domain.common.json_text import is_json_text, transform_json_text
from chalicelib.domain.security.credential_names import CREDENTIAL_KEYWORDS, is_credential_container, is_credential_name
from chalicelib.domain.security.credential_text import (
    PLACEHOLDER_PATTERN,
    SHELL_DIRECTORY_VARIABLES,
    Encoding,
    TextSpan,
    find_shell_spans,
    find_text_spans,
)
from chalicelib.domain.security.redaction import DROPPED, MASK

type Path = tuple[str | int, ...]

CREDENTIAL_FIELDS: dict[str, tuple[str, ...]] = {
    "httpTarget": ("url", "headers", "body"),
    "awsTarget": ("parameters",),
    "scriptTarget": ("env", "command", "code"),
    "datasourceTarget": (),
    "sqlScriptTarget": (),
    "flowTarget": (),
    "emailTarget": (),
    "flowGroupTarget": (),
}
"""For each kind of target: its own fields that may hold a literal credential. A group's cells are visited as jobs."""

_ORDINARY_NAMES = {"env": SHELL_DIRECTORY_VARIABLES, "parameters": {"Key", "Keys", "KeyId", "SecretId"}}
"""By field: names that hold a credential elsewhere, but there mean a directory or the identifier of an AWS resource."""

_NAME_MEMBERS = frozenset({"name", "key", "parameterkey", "parametername"})
_VALUE_MEMBERS = frozenset({"value", "parametervalue"})
_NON_SECRET_PATTERN = re.compile(rf"\s*|true|false|yes|no|on|off|none|null|{PLACEHOLDER_PATTERN}", re.IGNORECASE)
_INDICATORS = tuple(
    text.lower() for text in (*CREDENTIAL_KEYWORDS, MASK, DROPPED, "hook", "telegram", "mysql", "mariadb", "curl")
)
_MIN_PREFILTERED_LENGTH = 16
"""A smaller list or object is traversed about as fast as it is serialized and searched."""

_MAX_PATH_LENGTH = 64
"""Text at a deeper path is not parsed as JSON, which bounds the recursion into JSON that is nested in strings."""


class Credential(NamedTuple):
    path: Path
    value: Any
    """The string or number as it is written, which may be `MASK` or `DROPPED`."""
    encoding: Encoding
    list_element: Any
    """The innermost enclosing object that is an element of a list, such as a group's cell."""

    @property
    def field(self) -> str:
        return ".".join(map(str, self.path))

    @property
    def contains_mask(self) -> bool:
        """Whether the value contains `MASK`, even next to other text, where the mask represents no stored value."""
        return MASK in str(self.value)


type CredentialReplacer = Callable[[Credential], Any]


def replace_credentials(document: dict[str, Any], replace: CredentialReplacer) -> dict[str, Any]:
    """Return a copy of `document` in which each credential has the value that `replace` returns for it.

    `document` need not be valid. Credentials are visited in document order.
    """
    return _replace_in_parent(document, (), None, replace)


def find_credentials(document: dict[str, Any]) -> list[Credential]:
    credentials: list[Credential] = []

    def collect_credential(credential: Credential) -> Any:
        credentials.append(credential)
        return credential.value

    replace_credentials(document, collect_credential)
    return credentials


def mask_credentials(document: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `document` with `MASK` for each credential. A dropped credential stays `DROPPED`."""
    return replace_credentials(document, lambda credential: DROPPED if credential.value == DROPPED else MASK)


def mask_text(text: str) -> str:
    """Return `text`, such as a URL, a form or JSON, with `MASK` for each credential in it."""
    masked: str = mask_credentials({"url": text})["url"]
    return masked


def mask_field_value(field: str, value: Any) -> Any:
    """Return the rejected scalar `value` of the dotted `field`, masked so that an error message may quote it."""
    if match := re.search(r"\.(?:headers|env)(?:\.(.*))?$", field):
        return MASK if is_credential_name(match[1] or "secret") else mask_field_value("", value)
    return mask_text(value) if isinstance(value, str) else value


def get_secret_values(credentials: Iterable[Credential]) -> list[str]:
    """Return the distinct values that a target receives for `credentials`, and so may repeat in its output."""
    return list(dict.fromkeys(*credential.encoding.decode(str(credential.value)) for credential in credentials))


def _replace_in_parent(parent: dict[str, Any], path: Path, cell: Any, replace: CredentialReplacer) -> dict[str, Any]:
    """Replace the credentials in `parent`, which is a job, a group's cell or a webhook."""
    result = dict(parent)
    for name, member in parent.items():
        if name == "url":
            result[name] = _FieldVisitor(name, replace).visit_field(member, (*path, name), cell)
        elif CREDENTIAL_FIELDS.get(name) and isinstance(member, dict):
            result[name] = member | {
                field: _FieldVisitor(field, replace).visit_field(member[field], (*path, name, field), cell)
                for field in CREDENTIAL_FIELDS[name]
                if member.get(field) and (field != "code" or member.get("language") == "shell")
            }
        elif name == "flowGroupTarget" and not path and isinstance(member, dict) and "steps" in member:
            result[name] = member | {"steps": _replace_in_cells(member["steps"], (name, "steps"), replace)}
    return result


def _replace_in_cells(value: Any, path: Path, replace: CredentialReplacer) -> Any:
    if isinstance(value, list):
        return [_replace_in_cells(member, (*path, index), replace) for index, member in enumerate(value)]
    return _replace_in_parent(value, path, value, replace) if isinstance(value, dict) else value


class _FieldVisitor:
    """Replaces the credentials in one field of a target."""

    def __init__(self, field: str, replace: CredentialReplacer) -> None:
        self._field, self._replace = field, replace
        self._ordinary_names = _ORDINARY_NAMES.get(field, ())

    def visit_field(self, value: Any, path: Path, element: Any) -> Any:
        if not _can_contain_credentials(value):
            return value
        if self._field in {"code", "command"} and isinstance(value, str):
            return self._replace_spans(value, find_shell_spans(value), path, element)
        return self._visit_value(value, path, element, is_named=False, is_contained=False)

    def _visit_value(self, value: Any, path: Path, element: Any, *, is_named: bool, is_contained: bool) -> Any:
        """Return `value` with its credentials replaced.

        `is_named` is True if the name of `value` marks a credential, and `is_contained` if an enclosing object's name
        does.
        """
        is_large = isinstance(value, dict | list) and len(value) >= _MIN_PREFILTERED_LENGTH
        if is_large and not (is_named or is_contained or _can_contain_credentials(value)):
            return value
        if isinstance(value, dict):
            is_contained = is_contained or (is_named and is_credential_container(str(path[-1])))
            return self._visit_object(value, path, element, is_contained=is_contained)
        if isinstance(value, list):
            return [
                self._visit_value(
                    member,
                    (*path, index),
                    member if isinstance(member, dict) else element,
                    is_named=is_named,
                    is_contained=is_contained or (is_named and is_credential_container(str(path[-1]))),
                )
                for index, member in enumerate(value)
            ]
        if isinstance(value, bool) or not isinstance(value, str | int | float):
            return value
        if is_named or is_contained or value in {MASK, DROPPED}:
            return self._replace_value(Credential(path, value, Encoding.PLAIN, element))
        return self._visit_text(value, path, element) if isinstance(value, str) else value

    def _visit_object(self, members: dict[str, Any], path: Path, element: Any, *, is_contained: bool) -> Any:
        name_member, value_member = _find_pair(members, self._field)
        result = {}
        for member_name, member in members.items():
            name = members[name_member] if name_member and member_name == value_member else str(member_name)
            if member_name == name_member:
                result[member_name] = member
                continue
            is_named = is_credential_name(name) and name not in self._ordinary_names
            result[member_name] = self._visit_value(
                member, (*path, name), element, is_named=is_named, is_contained=is_contained
            )
        return result

    def _visit_text(self, text: str, path: Path, element: Any) -> str:
        if len(path) < _MAX_PATH_LENGTH and '"' in text and is_json_text(text):
            return transform_json_text(
                text, lambda value: self._visit_value(value, path, element, is_named=False, is_contained=False)
            )
        if "=" in text or "://" in text:
            return self._replace_spans(text, find_text_spans(text), path, element)
        return text

    def _replace_spans(self, text: str, spans: list[TextSpan], path: Path, element: Any) -> str:
        pieces, position = [], 0
        for start, end, name, encoding in spans:
            value = self._replace_value(Credential((*path, name), text[start:end], encoding, element))
            pieces += [text[position:start], str(value)]
            position = end
        return "".join([*pieces, text[position:]])

    def _replace_value(self, credential: Credential) -> Any:
        return credential.value if _NON_SECRET_PATTERN.fullmatch(str(credential.value)) else self._replace(credential)


def _find_pair(members: dict[str, Any], field: str) -> tuple[str | None, str | None]:
    """Return the member names of an object such as `{"name": "DB_PASSWORD", "value": "..."}`, or else two Nones."""
    if field in {"headers", "env"} or len(members) > 4:
        return None, None
    labels = (name for name, value in members.items() if isinstance(value, str) and value not in {MASK, DROPPED})
    names = [name for name in labels if str(name).lower() in _NAME_MEMBERS]
    values = [name for name in members if str(name).lower() in _VALUE_MEMBERS]
    return (names[0], values[0]) if len(names) == len(values) == 1 else (None, None)


def _can_contain_credentials(value: Any) -> bool:
    """Return False if substring searches, which are many times faster than a traversal, exclude credentials in
    `value`.
    """
    text = value if isinstance(value, str) else to_json(value).decode()
    if not _has_indicator(text):
        return False
    # Rows repeat their names, so there are few distinct strings. An ordinary name such as `author` is ruled out here.
    strings = set(text.split('"'))
    names = set(filter(str.isidentifier, strings))
    return DROPPED in names or any(map(is_credential_name, names)) or _has_indicator(" ".join(strings - names))


def _has_indicator(text: str) -> bool:
    lowered = text.lower()
    return any(indicator in lowered for indicator in _INDICATORS) or ("@" in text and "://" in text)
