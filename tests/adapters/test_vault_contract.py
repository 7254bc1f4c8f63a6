import pytest

from chalicelib.aws.ssm import SsmVault
from chalicelib.local.files.vault import FileVault
from chalicelib.ports.vault import MAX_SECRET_BYTES


@pytest.fixture(params=["files", "ssm"])
def open_vault(request, tmp_path):
    if request.param == "files":
        return lambda: FileVault(tmp_path / "secrets")
    request.getfixturevalue("aws")
    return lambda: SsmVault("/slotwise/test")


@pytest.mark.parametrize(
    "value",
    ["", " a\r\nb\0 ", "{{ssm:other}}", "base64:é😀", "x" * MAX_SECRET_BYTES],
    ids=lambda value: ascii(value[:15]),
)
def test_secret_round_trips_between_instances(open_vault, value):
    open_vault().put("a1", value)
    assert open_vault().get("a1") == value


def test_missing_secret_is_not_cached(open_vault):
    vault = open_vault()
    assert vault.get("a1") is None
    open_vault().put("a1", "one")
    assert vault.get("a1") == "one"


def test_put_and_delete_are_idempotent(open_vault):
    vault = open_vault()
    vault.delete("a1")
    for secret_id in ("a1", "a1", "b2"):
        vault.put(secret_id, "one")
        assert vault.get(secret_id) == "one"
    vault.delete("a1")
    vault.delete("a1")
    assert (vault.get("a1"), vault.get("b2")) == (None, "one")


def test_size_limit_counts_bytes(open_vault):
    with pytest.raises(ValueError, match="at most 4096 bytes"):
        open_vault().put("a1", "é" * MAX_SECRET_BYTES)
