"""The target that makes an HTTP request."""

from datetime import timedelta
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, JsonValue

from chalicelib.domain.common.json_documents import map_strings
from chalicelib.domain.common.model import validate_on_input
from chalicelib.domain.common.names import Name, WebUrl, get_origin_url
from chalicelib.domain.common.validation import create_field_error
from chalicelib.domain.jobs import placeholders
from chalicelib.domain.resources.resource_set import ResourceSet
from chalicelib.domain.security.permissions import Permission, RequiredPermission
from chalicelib.domain.targets.base import Target
from chalicelib.domain.targets.http_headers import HeaderName, HeaderValue
from chalicelib.domain.targets.requirements import TargetContext, TargetRequirements


def _normalize_method(value: Any) -> Any:
    return value.upper() if isinstance(value, str) else value


def _reject_duplicate_headers(headers: dict[str, str]) -> dict[str, str]:
    original_names: dict[str, str] = {}
    for name in headers:
        if (first_name := original_names.setdefault(name.lower(), name)) != name:
            raise ValueError(f"has both {first_name!r} and {name!r}, which are one header; keep one")
    return headers


def _validate_url_template(url: str) -> str:
    if "{" in urlsplit(url).netloc:
        raise ValueError("has a placeholder in its host; use one only in the path or the query")
    return placeholders.validate_placeholders(url)


class HttpTarget(Target):
    kind = "http"
    default_timeout = timedelta(seconds=30)
    is_batch = False
    supports_callback = True

    url: Annotated[WebUrl, validate_on_input(_validate_url_template)]
    method: Annotated[
        Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"], BeforeValidator(_normalize_method)
    ] = "POST"
    headers: Annotated[
        dict[HeaderName, Annotated[HeaderValue, validate_on_input(placeholders.validate_placeholders)]],
        validate_on_input(_reject_duplicate_headers),
    ] = Field(default={}, max_length=50)
    body: Annotated[
        JsonValue, validate_on_input(lambda body: map_strings(body, placeholders.validate_placeholders))
    ] = Field(default=None, description="Text is sent as it is, anything else as JSON.")
    connection: Name | None = None

    def get_requirements(self, context: TargetContext) -> TargetRequirements:
        return TargetRequirements(
            permissions=frozenset([RequiredPermission(Permission.CONNECT, self.connection)] if self.connection else [])
        )

    def validate_target(self, resources: ResourceSet, field: str) -> None:
        if self.connection is None:
            return
        connection = resources.require_connection(self.connection, "http", field=f"{field}.connection").spec
        if get_origin_url(self.url) != get_origin_url(connection.address):
            connection_origin = get_origin_url(connection.address)
            problem = (
                f"is outside the connection {self.connection!r}, "
                f"whose secret goes only to {connection_origin}; use that host"
            )
            raise create_field_error(f"{field}.url", self.url, problem)
