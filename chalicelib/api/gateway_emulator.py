"""Emulates API Gateway on the local backend: matches the route and builds the Lambda event."""

import base64
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qs

from chalice.app import Chalice

from chalicelib.api.problem_details import build_error_response, build_problem_response
from chalicelib.api.route import API_PREFIX
from chalicelib.api.routes import ROUTES
from chalicelib.domain.common.errors import RequestError
from chalicelib.domain.common.json_documents import MAX_REQUEST_BYTES


class GatewayEmulator:
    def __init__(self, app: Chalice) -> None:
        self._app = app
        self._patterns = {
            path: re.compile(re.sub(r"\\{(\w+)\\}", r"(?P<\1>[^/]+)", re.escape(path))) for path in app.routes
        }
        self._upload_routes = [route for route in ROUTES if route.max_body_bytes > MAX_REQUEST_BYTES]

    def __call__(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | RequestError
    ) -> dict[str, Any]:
        """Handle one request and return the Lambda response.

        `target` is the path and query, still percent-encoded. `body` is the request body, or the error that prevented
        reading it.
        """
        if isinstance(body, RequestError):
            return build_error_response(body).to_dict()
        event = self.build_event(method, target, headers, body)
        if event is None:
            return build_problem_response(404, "There is no such route; GET /v1/openapi.json lists them.").to_dict()
        if method not in (methods := self._app.routes[event["resource"]]):
            response = build_problem_response(405, f"This route takes {', '.join(methods)}.")
            response.headers["Allow"] = ", ".join(methods)
            return response.to_dict()
        return self._app(event, None)

    def get_max_body_bytes(self, path: str) -> int:
        limits = (
            route.max_body_bytes
            for route in self._upload_routes
            if self._patterns[API_PREFIX + route.path].fullmatch(path)
        )
        return max(limits, default=MAX_REQUEST_BYTES)

    def build_event(self, method: str, target: str, headers: Mapping[str, str], body: bytes) -> dict[str, Any] | None:
        path, _, query = target.partition("?")
        for resource, pattern in self._patterns.items():
            if match := pattern.fullmatch(path):
                return {
                    "resource": resource,
                    "path": path,
                    "requestContext": {"resourcePath": resource, "httpMethod": method},
                    "pathParameters": match.groupdict() or None,
                    "multiValueQueryStringParameters": parse_qs(query, keep_blank_values=True) or None,
                    "headers": dict(headers),
                    "stageVariables": None,
                    "body": base64.b64encode(body).decode(),
                    "isBase64Encoded": True,
                }
        return None
