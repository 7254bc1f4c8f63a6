"""Published schema names and titles come from `SCHEMA_NAMES`, never from class names."""

from enum import StrEnum

from chalicelib.api.openapi.schema_names import SCHEMA_NAMES
from chalicelib.api.openapi.schemas import ApiSchemaGenerator
from chalicelib.domain.common.model import Model


def test_schema_contains_published_names_instead_of_class_names(monkeypatch):
    class InternalEnum(StrEnum):
        FIRST = "first"

    class InternalModel(Model):
        state: InternalEnum

    class Response(Model):
        item: InternalModel

    monkeypatch.setitem(SCHEMA_NAMES, InternalEnum, "State")
    monkeypatch.setitem(SCHEMA_NAMES, InternalModel, "Item")

    schema = Response.model_json_schema(schema_generator=ApiSchemaGenerator)

    assert schema["$defs"].keys() == {"Item", "State"}
    assert "Internal" not in str(schema)
