"""Resolves variables in a manifest's secrets.

`${NAME}` is expanded only in secret fields, so code and other text are unchanged.
"""

import re
from collections.abc import Mapping
from typing import Any

from chalicelib.domain.common import ids
from chalicelib.domain.common.errors import FieldViolation, ValidationError
from chalicelib.domain.common.json_documents import Document
from chalicelib.domain.manifests.managed_resources import ResourceKind
from chalicelib.domain.security.credential_text import Encoding
from chalicelib.domain.security.credentials import replace_credentials
from chalicelib.domain.security.redaction import MASK

VARIABLE_REFERENCE_PATTERN = re.compile(r"\$(\$?)\{(\w+)\}", re.ASCII)

STORED_VALUE_SENTINEL = "<the stored value>"
"""Replaces a mask in a connection or an environment, because their models reject masks."""


class UnsetVariableError(ValidationError):
    """Required variables are not set. The `value` of each violation is the name of a variable."""


def resolve_variables(kind: ResourceKind, body: Document, variables: Mapping[str, str]) -> Document:
    """Return `body` with `variables` substituted. A mask keeps the stored value, unless its secret variable is set."""
    violations = list[FieldViolation]()

    def resolve_secret(field: str, value: Any, encoding: Encoding = Encoding.PLAIN) -> Any:
        if value == MASK:
            secret_value = variables.get(_get_field_variable_name(kind, str(body.get("name")), field))
            return encoding.encode(secret_value) if secret_value else MASK if kind == "job" else STORED_VALUE_SENTINEL
        if not isinstance(value, str):
            return value
        names = [
            name for escaped, name in VARIABLE_REFERENCE_PATTERN.findall(value) if not (escaped or variables.get(name))
        ]
        violations.extend(
            FieldViolation(field, f"needs the variable {name}, which is empty or not set; set it", name)
            for name in names
        )
        return VARIABLE_REFERENCE_PATTERN.sub(
            lambda match: match[0][1:] if match[1] else encoding.encode(variables.get(match[2], "")), value
        )

    match kind, body:
        case "connection", {"secret": secret}:
            body = body | {"secret": resolve_secret("secret", secret)}
        case "environment", {"secrets": dict(secrets)}:
            body = body | {"secrets": {key: resolve_secret(f"secrets.{key}", value) for key, value in secrets.items()}}
        case "job", _:
            body = replace_credentials(
                body, lambda credential: resolve_secret(credential.field, credential.value, credential.encoding)
            )
    if violations:
        raise UnsetVariableError(*violations)
    return body


def escape_references(job: Document) -> Document:
    """Return the job body `job` such that `resolve_variables` leaves each `${NAME}` in its credentials as text."""
    return replace_credentials(
        job,
        lambda credential: (
            VARIABLE_REFERENCE_PATTERN.sub(r"$\g<0>", credential.value)
            if isinstance(credential.value, str)
            else credential.value
        ),
    )


def create_masked_value_error(kind: ResourceKind, name: str, fields: list[str], cause: str) -> UnsetVariableError:
    variables = {field: _get_field_variable_name(kind, name, field) for field in fields}
    return UnsetVariableError(
        *(
            FieldViolation(field, f"is masked, but {cause}; set the variable {variable}", variable)
            for field, variable in variables.items()
        )
    )


def build_secret_variable_name(kind: ResourceKind, name: str, key: str) -> str:
    """Return the variable that supplies a masked secret.

    A digest separates names that would collide, such as `a-b` and `A b`.
    """
    is_simple_name = re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name)
    parts = [kind, name if is_simple_name else f"{name}_{ids.compute_digest(name)[:6]}", key]
    return "SLOTWISE_SECRET_" + "__".join(re.sub(r"[^A-Z0-9]+", "_", part.upper()).strip("_") for part in parts)


def _get_field_variable_name(kind: ResourceKind, name: str, field: str) -> str:
    return build_secret_variable_name(kind, name, field.split(".", 1)[-1].removeprefix("headers."))
