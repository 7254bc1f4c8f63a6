"""Converts a request to a call of its route's service, and the result to a response."""

import re
from dataclasses import replace
from typing import Any, get_origin
from urllib.parse import quote, unquote

from chalice.app import Request, Response

from chalicelib.access.authentication import authenticate_user
from chalicelib.api.problem_details import COMMON_HEADERS
from chalicelib.api.route import Route
from chalicelib.domain.common.json_documents import Document, parse_request_body
from chalicelib.domain.common.model import Model
from chalicelib.domain.common.number_literals import restore_literals
from chalicelib.domain.common.validation import create_field_error, validate_document
from chalicelib.engine.runtime import Runtime
from chalicelib.services.common.request_context import IdempotentReplay, RequestContext
from chalicelib.services.common.revisions import RevisionedView
from chalicelib.services.resources.datasources import FileDownload
from chalicelib.services.system.audit import TextDownload
from chalicelib.services.system.metrics import PrometheusText


class _BodyRevision(Model):
    revision: int | None = None


def dispatch_request(runtime: Runtime, route: Route, request: Request) -> Response:
    scheme, _, token = request.headers.get("authorization", "").strip().partition(" ")
    bearer = token.strip() if scheme.lower() == "bearer" else None
    path_parameters = {name: unquote(value) for name, value in (request.uri_params or {}).items()}
    arguments: dict[str, Any] = {"runtime": runtime, "bearer": bearer, **path_parameters}
    if "context" in route.type_hints:
        user = authenticate_user(runtime.repository, bearer, runtime.clock.now())
        arguments["context"] = RequestContext(
            runtime, user, _parse_if_match(request), route.path.format_map(path_parameters)
        )
    # Unknown parameters and fields are rejected: ignoring `dryRun` on a delete would perform the deletion.
    if route.query_model or (request.query_params and "context" in route.type_hints):
        arguments["query"] = _parse_query(route.query_model or Model, request)
    if route.method != "GET":
        raw_body = request.raw_body
        document = parse_request_body(
            raw_body if isinstance(raw_body, bytes) else raw_body.encode(), route.max_body_bytes
        )
        if route.method == "PATCH" and "revision" in document:
            # A document that was read and is sent back whole would otherwise revert every edit made in between.
            revision = validate_document(_BodyRevision, {"revision": document.pop("revision")}).revision
            if "if-match" not in request.headers:
                arguments["context"] = replace(arguments["context"], if_match=revision)
        arguments["body"] = document if route.has_patch_body else validate_document(route.body_model or Model, document)
    response = _build_response(
        route, route.service(**{name: arguments[name] for name in route.type_hints if name != "return"})
    )
    # A browser script can neither follow a redirect to S3 nor read its location.
    if "Location" in response.headers and request.headers.get("prefer") == "link":
        response.status_code = 204
    return response


def _parse_if_match(request: Request) -> int | None:
    header = request.headers.get("if-match", "*").strip()
    if match := re.fullmatch(r'(?:W/)?"?([0-9]{1,15})"?', header):
        return int(match[1])
    if header != "*":
        raise create_field_error(
            "If-Match", ascii(header)[1:-1], "is not a revision; send the resource's `revision`, such as 3"
        )
    return None


def _parse_query(model: type[Model], request: Request) -> Model:
    repeatable_names = {field.alias for field in model.model_fields.values() if get_origin(field.annotation) is list}
    parameters: Document = {}
    for name in request.query_params or ():
        assert request.query_params
        values = request.query_params.getlist(name)
        if name not in repeatable_names and len(values) > 1:
            raise create_field_error(name, values[-1], "is given more than once; give it once")
        parameters[name] = values if name in repeatable_names else values[0]
    return validate_document(model, parameters, strict=False)


def _build_response(
    route: Route, result: Model | IdempotentReplay[Model] | TextDownload | PrometheusText | FileDownload | None
) -> Response:
    headers: dict[str, Any] = dict(COMMON_HEADERS)
    if result is None:
        return Response("", headers, route.status)
    if isinstance(result, FileDownload):
        if isinstance(result.location, str):
            return Response("", headers | {"Location": result.location}, 302)
        attachment = f"attachment; filename*=UTF-8''{quote(result.name, safe='')}"
        file_headers = {"Content-Type": result.content_type, "Content-Disposition": attachment}
        return Response("", headers | file_headers | {"X-Sendfile": str(result.location)})
    if isinstance(result, PrometheusText):
        return Response(str(result), headers | {"Content-Type": result.content_type})
    if isinstance(result, TextDownload):
        headers |= {"Next-Page-Token": result.next_page_token} if result.next_page_token else {}
        return Response(result.text, headers | {"Content-Type": result.content_type})
    model, status = (result.value, 200) if isinstance(result, IdempotentReplay) else (result, route.status)
    if isinstance(model, RevisionedView):
        headers["ETag"] = f'"{model.revision}"'
    return Response(restore_literals(model.model_dump_json()), headers | {"Content-Type": "application/json"}, status)
