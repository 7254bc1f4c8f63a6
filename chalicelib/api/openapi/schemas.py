"""Generates the models' JSON schemas in a form that suits readers of the OpenAPI document and client generators."""

import re
from datetime import timedelta
from functools import cache
from typing import Any

from pydantic import ConfigDict
from pydantic.json_schema import CoreModeRef, CoreRef, DefsRef, GenerateJsonSchema

from chalicelib.domain.common.json_documents import Document
from chalicelib.domain.common.model import Model
from chalicelib.domain.common.time_types import format_duration
from chalicelib.services.manifests.entries import Manifest
lazy from chalicelib.api.openapi.schema_names import SCHEMA_NAMES  # It imports a module that imports this one.

SCHEMA_REF_PREFIX = "#/components/schemas/"


class ApiSchemaGenerator(GenerateJsonSchema):
    def get_defs_ref(self, core_mode_ref: CoreModeRef) -> DefsRef:
        """Name the schema by `SCHEMA_NAMES`. pydantic's reference has a `path:id` for the class and each argument."""
        reference, mode = core_mode_ref
        return super().get_defs_ref((CoreRef(re.sub(r"([\w.<>]+):(\d+)", _replace_class_name, reference)), mode))

    def generate_inner(self, schema: Any) -> Document:
        """Title an enum by `SCHEMA_NAMES`. pydantic sets the title to the class name after `enum_schema` returns."""
        generated = super().generate_inner(schema)
        if schema["type"] == "enum":
            self.resolve_ref_schema(generated)["title"] = SCHEMA_NAMES[schema["cls"]]
        return generated

    def normalize_name(self, name: str) -> str:
        """Rename a generic schema such as `Page[Job]` to `JobPage`."""
        name = name.replace("Page[dict[str, Any]]", "RowPage")
        name = re.sub(r"^Page\[(\w+)\]", r"\1Page", name)
        return super().normalize_name(name)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> Document:
        """Return the model's schema without its title, which client generators would prefer to the schema's name."""
        return {key: value for key, value in super().model_schema(schema).items() if key != "title"}

    def encode_default(self, dft: Any) -> Any:
        return format_duration(dft) if isinstance(dft, timedelta) else super().encode_default(dft)


def _replace_class_name(reference: re.Match[str]) -> str:
    path, class_id = reference.groups()
    for model, name in SCHEMA_NAMES.items():
        if id(model) == int(class_id):
            return f"{name}:{class_id}"
    if path.startswith("chalicelib."):
        raise LookupError(f"{path} has no published schema name; add it to SCHEMA_NAMES")
    return reference[0]


def normalize_mode_suffixes(text: str) -> str:
    """Rewrite pydantic's mode suffixes in `text`.

    If a model's input and output differ, the schemas become `AlertInput` and `Alert`.
    """
    return re.sub(r'-Output(?=")|-(?=Input")', "", text)


def resolve_reference(reference: Document, schemas: Document) -> Document:
    schema: Document = schemas[reference["$ref"].removeprefix(SCHEMA_REF_PREFIX)]
    return schema


def remove_null_option(field: Document) -> Document:
    keywords = {key: value for key, value in field.items() if key != "anyOf" and value is not None}
    return keywords | field["anyOf"][0] if "anyOf" in field else keywords


def build_patch_schema(schema: Document, schemas: Document) -> Document:
    """Return the merge patch form of `schema`: at every depth no field is required and any may be null.

    Add new schemas to `schemas`.
    """
    if "anyOf" in schema:
        return schema | {"anyOf": [build_patch_schema(option, schemas) for option in schema["anyOf"]]}
    if isinstance(schema.get("additionalProperties"), dict):
        return schema | {"additionalProperties": _make_nullable(schema["additionalProperties"])}
    if "$ref" not in schema or "properties" not in (model := resolve_reference(schema, schemas)):
        return schema
    fields = {name: _make_nullable(build_patch_schema(field, schemas)) for name, field in model["properties"].items()}
    name = schema["$ref"].removeprefix(SCHEMA_REF_PREFIX).removeprefix("New").removesuffix("-Input") + "Patch"
    schemas[name] = {"type": "object", "properties": fields}
    return {"$ref": SCHEMA_REF_PREFIX + name}


def _make_nullable(schema: Document) -> Document:
    return {"anyOf": [{key: value for key, value in schema.items() if key != "default"}, {"type": "null"}]}


class JsonSchema(Model):
    model_config = ConfigDict(extra="allow")


@cache
def get_manifest_schema() -> JsonSchema:
    schema = Manifest.model_json_schema(schema_generator=ApiSchemaGenerator)
    return JsonSchema.model_validate({"$schema": ApiSchemaGenerator.schema_dialect, **schema})
