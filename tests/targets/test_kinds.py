"""Every registered kind of target is in every table that has an entry for each kind."""

import re
from pathlib import Path

import pytest

import chalicelib
from chalicelib.api.openapi.schema_names import SCHEMA_NAMES
from chalicelib.cli.options.target_flags import TARGET_FLAGS
from chalicelib.domain.security.credentials import CREDENTIAL_FIELDS
from chalicelib.domain.targets.base import Target
from chalicelib.domain.targets.kinds import TARGET_CLASSES, TargetFields
from chalicelib.services.jobs.search import JobQuery
from chalicelib.targets.registry import CALL_BUILDERS, STEP_BUILDERS

PACKAGE_DIRECTORY = Path(chalicelib.__file__).parent
KINDS = {target_class.kind for target_class in TARGET_CLASSES}
CLASSES_BY_FIELD = dict(zip(TargetFields().to_document(), TARGET_CLASSES, strict=True))


def list_subclasses(base):
    return [*(subclass, *list_subclasses(subclass)) for subclass in base.__subclasses__()]


def test_every_target_class_is_registered_under_the_field_named_after_its_kind():
    target_classes = [subclass for subclass in list_subclasses(Target) if hasattr(subclass, "kind")]
    expected = {f"{target_class.kind}_target": target_class for target_class in target_classes}
    assert dict(zip(TargetFields.model_fields, TARGET_CLASSES, strict=True)) == expected


def test_every_kind_has_the_builder_that_matches_has_steps():
    step_kinds = {target_class.kind for target_class in TARGET_CLASSES if target_class.has_steps}
    assert set(STEP_BUILDERS) == step_kinds
    assert set(CALL_BUILDERS) == KINDS - step_kinds


def test_every_kind_that_launches_tasks_has_a_task_pool():
    pooled_kinds = {target_class.kind for target_class in TARGET_CLASSES if target_class.task_pool}
    assert pooled_kinds == set(STEP_BUILDERS) - {"flow_group"}  # A group only creates child runs.


def test_search_filter_accepts_every_kind():
    assert {JobQuery(kind=kind).kind for kind in KINDS} == KINDS


def test_every_kind_declares_its_credential_fields():
    assert CREDENTIAL_FIELDS.keys() == CLASSES_BY_FIELD.keys()
    for field, target_class in CLASSES_BY_FIELD.items():
        assert set(CREDENTIAL_FIELDS[field]) <= {info.alias for info in target_class.model_fields.values()}


def test_every_kind_has_an_openapi_schema_name():
    assert set(TARGET_CLASSES) <= SCHEMA_NAMES.keys()


def test_every_kind_has_cli_flags():
    assert {flag.field.partition(".")[0] for flag in TARGET_FLAGS} - {"*Target"} == CLASSES_BY_FIELD.keys()


@pytest.mark.parametrize(
    ("path", "table_name"),
    [("core/words.js", "KINDS"), ("jobs/target-fields.js", "TARGET_FIELDS"), ("jobs/target-views.js", "VIEWS")],
)
def test_every_kind_is_in_console_table(path, table_name):
    source = (PACKAGE_DIRECTORY / "console" / path).read_text()
    [table] = re.findall(rf"const {table_name} = \{{(.*?)^\}};", source, re.DOTALL | re.MULTILINE)
    assert set(re.findall(r"^  (\w+)", table, re.MULTILINE)) == KINDS


def test_every_kind_is_in_the_manual():
    manual = (PACKAGE_DIRECTORY.parent / "docs/jobs.md").read_text()
    assert set(re.findall(r"`(\w+Target)`", manual)) == CLASSES_BY_FIELD.keys()
