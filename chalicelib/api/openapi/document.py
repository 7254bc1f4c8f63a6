"""Generates the OpenAPI document from the route table and the models."""

import json
from functools import cache
from typing import Any, get_args, get_origin

from pydantic.json_schema import JsonSchemaMode, models_json_schema

from chalicelib.api import problem_details
from chalicelib.api.openapi.schemas import (
    SCHEMA_REF_PREFIX,
    ApiSchemaGenerator,
    build_patch_schema,
    normalize_mode_suffixes,
    remove_null_option,
    resolve_reference,
)
from chalicelib.api.route import Route
from chalicelib.api.routes import ROUTES
from chalicelib.domain.common.json_documents import Document
from chalicelib.domain.common.model import Model
from chalicelib.services.common.request_context import IdempotentReplay
from chalicelib.services.common.revisions import RevisionedView
from chalicelib.services.resources.datasources import FileDownload
from chalicelib.services.system.audit import TextDownload
from chalicelib.services.system.metrics import PrometheusText

_SchemaRefs = dict[tuple[Any, JsonSchemaMode], Document]


@cache
def build_openapi_document() -> str:
    models: list[tuple[type[Model], JsonSchemaMode]] = [(problem_details.ProblemDetails, "serialization")]
    for route in ROUTES:
        models += [(route.body_model, "validation")] if route.body_model else []
        models += [
            (model, "serialization")
            for model in _get_response_models(route).values()
            if model not in {None, TextDownload, PrometheusText, FileDownload}
        ]
    refs, root_schema = models_json_schema(
        list(dict.fromkeys(models)), ref_template=SCHEMA_REF_PREFIX + "{model}", schema_generator=ApiSchemaGenerator
    )
    schemas: Document = root_schema["$defs"]
    paths: dict[str, Document] = {}
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _build_operation(route, refs, schemas)
    # Drop unreferenced schemas: a model that is only the basis of a merge patch is not part of the API.
    text = json.dumps([paths, schemas])
    schemas = {name: schema for name, schema in schemas.items() if f'"{SCHEMA_REF_PREFIX}{name}"' in text}
    paths["/openapi.json"] = {
        "get": {"operationId": "getOpenApi", "security": [], "responses": {"200": {"description": "This document"}}}
    }
    document = {
        "openapi": "3.1.0",
        "info": {"title": "Slotwise", "version": "1"},
        "servers": [{"url": ".", "description": "Where this document was fetched from"}],
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}},
    }
    return normalize_mode_suffixes(json.dumps(document))


def _get_response_models(route: Route) -> dict[int, Any]:
    return_type = route.type_hints["return"]
    if any(get_origin(option) is IdempotentReplay for option in get_args(return_type)):
        return dict.fromkeys((route.status, 200), get_args(return_type)[0])
    return {route.status: None if return_type is type(None) else return_type}


def _build_operation(route: Route, refs: _SchemaRefs, schemas: Document) -> Document:
    problem_content = {problem_details.MEDIA_TYPE: {"schema": refs[problem_details.ProblemDetails, "serialization"]}}
    operation: Document = {
        "operationId": route.operation_id,
        "summary": route.summary,
        "tags": [route.path.split("/")[1]],
        "parameters": _build_parameters(route),
        "responses": {
            **{
                str(status): _build_response(route, status, model, refs)
                for status, model in _get_response_models(route).items()
            },
            "default": {"description": "Refused or unavailable; the detail says why", "content": problem_content},
        },
    }
    if route.body_model:
        schema = refs[route.body_model, "validation"]
        schema = build_patch_schema(schema, schemas) if route.has_patch_body else schema
        media_type = "application/merge-patch+json" if route.method == "PATCH" else "application/json"
        operation["requestBody"] = {
            "required": "required" in resolve_reference(schema, schemas),
            "content": {media_type: {"schema": schema}},
        }
    return operation if {"context", "bearer"} & route.type_hints.keys() else operation | {"security": []}


def _build_parameters(route: Route) -> list[Document]:
    string_schema = {"type": "string"}
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": string_schema} for name in route.path_parameters
    ]
    if route.query_model:
        fields = route.query_model.model_json_schema(
            ref_template=SCHEMA_REF_PREFIX + "{model}", schema_generator=ApiSchemaGenerator
        )["properties"]
        parameters += [
            {"name": name, "in": "query", "schema": remove_null_option(field)} for name, field in fields.items()
        ]
    if route.is_conditional:
        description = "The `revision` that the caller has read. If the resource has another, the response is 412."
        parameters.append({"name": "If-Match", "in": "header", "description": description, "schema": string_schema})
    return parameters


def _build_response(route: Route, status: int, model: Any, refs: _SchemaRefs) -> Document:
    if model is None:
        return {"description": "Done"}
    if model is FileDownload:
        media_types = ("application/vnd.apache.parquet", "text/csv")
        return {
            "description": "The file; on AWS, after a redirect",
            "content": {media_type: {} for media_type in media_types},
        }
    if model is PrometheusText:
        return {"description": "The metrics", "content": {"text/plain": {"schema": {"type": "string"}}}}
    if model is TextDownload:
        text_content = {"schema": {"type": "string"}}
        headers = {
            "Next-Page-Token": text_content | {"description": "The `pageToken` of the next page, if there is one"}
        }
        return {
            "description": "A page",
            "headers": headers,
            "content": {"text/csv": text_content, "application/jsonl": text_content},
        }
    description = "Done" if status == route.status else "It was done before, and this is the result"
    response = {"description": description, "content": {"application/json": {"schema": refs[model, "serialization"]}}}
    if issubclass(model, RevisionedView):
        response["headers"] = {"ETag": {"description": "The `revision`, in quotes", "schema": {"type": "string"}}}
    return response
