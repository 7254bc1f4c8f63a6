import pytest

from chalicelib.domain.common.model import Record


class Sample(Record):
    name: str
    due_time: int | None = None


def test_copy_with_replaces_only_given_fields():
    original = Sample(name="first", version="1")

    assert original.copy_with(due_time=5) == Sample(name="first", due_time=5, version="1")
    assert original.due_time is None


@pytest.mark.parametrize("unknown_name", ["due_tiem", "dueTime", "copy_with"])
def test_copy_with_rejects_unknown_field_name(unknown_name):
    with pytest.raises(TypeError, match=f"Sample has no field named {unknown_name}$"):
        Sample(name="first").copy_with(name="second", **{unknown_name: 5})
