"""Renders the OpenAPI document and the JSON Schema of manifests, without their descriptions and summaries."""

import json
from typing import Any

from chalicelib.api.openapi.document import build_openapi_document
from chalicelib.api.openapi.schemas import get_manifest_schema


def render_openapi() -> str:
    return _format_without_prose(build_openapi_document())


def render_manifest_schema() -> str:
    return _format_without_prose(get_manifest_schema().model_dump_json())


def _format_without_prose(text: str) -> str:
    return json.dumps(json.loads(text, object_hook=_remove_prose), indent=1, sort_keys=True) + "\n"


def _remove_prose(members: dict[str, Any]) -> dict[str, Any]:
    """Remove description and summary texts. A property that is named `description` is an object, so it stays."""
    return {
        key: value
        for key, value in members.items()
        if not (key in {"description", "summary"} and isinstance(value, str))
    }
