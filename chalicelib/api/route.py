"""Defines a route. The signature of its service declares the request and response types."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from chalicelib.domain.common.json_documents import MAX_REQUEST_BYTES
from chalicelib.domain.common.model import Model

API_PREFIX = "/v1"

_CONDITIONAL_PATH_PATTERN = re.compile(
    r"/jobs/{name}(?!/test).*|.*/rerun|/settings"
    r"|/(calendars|connections|environments|users|webhooks)/{name}(/signing-key)?"
)


@dataclass(frozen=True)
class Route:
    """One API operation and the service function that implements it.

    The service's parameters are bound by name: `context`, or `runtime` if it needs no user; `bearer`; `body`; `query`;
    and the path parameters. A `body` of type `Annotated[Document, SomeModel]` is a merge patch of that model.
    """

    method: str
    path: str
    service: Callable[..., Any]
    operation_id: str
    """The `operationId` in OpenAPI. Generated clients name their methods after it, so it must not change."""
    summary: str
    status: int = 200
    max_body_bytes: int = MAX_REQUEST_BYTES

    @cached_property
    def type_hints(self) -> dict[str, Any]:
        return get_type_hints(self.service, include_extras=True)

    @property
    def path_parameters(self) -> list[str]:
        return re.findall(r"{(\w+)}", self.path)

    @property
    def is_conditional(self) -> bool:
        """Return True if the route's service compares `If-Match` with the revision of a resource."""
        return self.method != "GET" and bool(_CONDITIONAL_PATH_PATTERN.fullmatch(self.path))

    @property
    def has_patch_body(self) -> bool:
        return get_origin(self.type_hints.get("body")) is Annotated

    @property
    def body_model(self) -> type[Model] | None:
        model: type[Model] | None = (
            get_args(self.type_hints["body"])[1] if self.has_patch_body else self.type_hints.get("body")
        )
        return model

    @property
    def query_model(self) -> type[Model] | None:
        return self.type_hints.get("query")
