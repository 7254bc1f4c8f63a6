"""Tests that serialisation neither loses a value of a stored model nor makes the model unreadable."""

from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import pytest
from pydantic import JsonValue

from chalicelib.domain.common.json_documents import MAX_NESTING_DEPTH
from chalicelib.domain.common.model import Model
from chalicelib.store.record_mapping import _RECORD_LOCATORS
from tests.support.harness import TARGET_URL


def iterate_models(*annotations):
    for annotation in annotations:
        if isinstance(annotation, type) and issubclass(annotation, Model):
            yield annotation
            yield from iterate_models(*(field.annotation for field in annotation.model_fields.values()))
        yield from iterate_models(*get_args(annotation))


def is_nullable(annotation):
    if get_origin(annotation) in {Union, UnionType, Annotated}:
        return any(map(is_nullable, get_args(annotation)))
    return any(annotation is nullable_type for nullable_type in (NoneType, Any, JsonValue))


STORED_MODELS = set(iterate_models(*_RECORD_LOCATORS))
STORED_FIELDS = {
    f"{model.__name__}.{name}": field for model in STORED_MODELS for name, field in model.model_fields.items()
}


def test_nullable_fields_default_to_none():
    defaults = {name: field.default for name, field in STORED_FIELDS.items() if is_nullable(field.annotation)}

    assert {"HttpTarget.body", "Alert.emails", "Definition.run_at"} < defaults.keys()
    assert [name for name, default in defaults.items() if default is not None] == []


def test_body_contains_exactly_the_fields_except_version():
    assert {name.partition(".")[2] for name, field in STORED_FIELDS.items() if field.exclude} == {"version"}
    assert [model for model in STORED_MODELS if model.model_computed_fields or model.__private_attributes__] == []


def test_no_record_can_have_an_empty_body():
    """The version is joined to the body's JSON text with a comma, which requires at least one field."""
    assert [
        model
        for model in _RECORD_LOCATORS
        if all(is_nullable(field.annotation) for field in model.model_fields.values())
    ] == []


def build_nested_list(depth):
    return [build_nested_list(depth - 1)] if depth else None


@pytest.mark.parametrize(
    "fields",
    [
        {"body": {"null": None, "list": [None, {"null": None}], "": "", "text": '\0\n\u2028"\\😀'}},
        {"body": [2**70, -(10**400), 1e308, 5e-324, 0.1, 1.0, True]},
        {"body": build_nested_list(MAX_NESTING_DEPTH - 2)},
        {"body": False},
        {"name": "😀" * 128, "folder": "ß" * 512, "description": "\0" * 2000, "labels": {"İ" * 64: "\n" * 256}},
        {"name": "\u0958" * 64, "folder": "\u0958" * 256},  # Normalisation doubles the length.
        {"runAt": "8999-12-31T23:59:58.5Z", "jitter": "1d", "timeRunMissedJob": "3650d"},
        {"startNoEarlierTime": "1970-01-01T01:00:00.000001+01:00", "alert": {"emails": []}},
    ],
    ids=lambda fields: "-".join(fields),
)
def test_boundary_values_round_trip_through_job_run_and_audit(sqlite_harness, fields):
    admin, body = sqlite_harness.admin, fields.get("body")
    other_fields = {name: value for name, value in fields.items() if name != "body"}
    created_job = admin.create_job(httpTarget={"url": TARGET_URL, "body": body}, **other_fields)
    run = sqlite_harness.run_job(created_job["id"])

    [listed_job] = admin.list_all("/jobs")
    assert {name: listed_job[name] for name in other_fields} == {name: created_job[name] for name in other_fields}
    assert repr(listed_job["httpTarget"]["body"]) == repr(body)
    assert run["state"] == "SUCCEEDED"
    [created] = [item["after"] for item in admin.list_all("/audit") if item["action"] == "http.create"]
    assert repr(created["httpTarget"].get("body")) == repr(body)
