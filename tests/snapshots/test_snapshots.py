"""The current code still produces each committed snapshot."""

from difflib import unified_diff

import pytest
from pydantic import Field

from chalicelib.domain.common.model import Model
from tests.snapshots.registry import EXPECTED_DIRECTORY, RENDERERS
from tests.snapshots.type_shapes import list_json_paths


@pytest.mark.parametrize("file_name", RENDERERS)
def test_snapshot_is_unchanged(file_name):
    expected = (EXPECTED_DIRECTORY / file_name).read_text(encoding="utf-8")
    actual = RENDERERS[file_name]()

    if actual != expected:
        diff = "\n".join(unified_diff(expected.splitlines(), actual.splitlines(), "expected", "actual", lineterm=""))
        pytest.fail(
            f"{file_name} has changed. After a rename, pin the previous name with an alias or an explicit name. "
            f"After an intended change, run `python -m tests.snapshots`.\n{diff}",
            pytrace=False,
        )


def test_field_rename_changes_json_paths_unless_alias_is_pinned():
    class Original(Model):
        due_time: int

    class Renamed(Model):
        deadline: int

    class Pinned(Model):
        deadline: int = Field(alias="dueTime")

    assert list_json_paths(list[Original]) == list_json_paths(list[Pinned]) == ["$[].dueTime: integer"]
    assert list_json_paths(list[Renamed]) == ["$[].deadline: integer"]
