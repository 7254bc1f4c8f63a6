import pytest

from chalicelib.local.files.vault import FileVault
from chalicelib.ports.vault import VaultUnavailableError


def test_secret_files_are_private(tmp_path):
    tmp_path.chmod(0o755)
    FileVault(tmp_path).put("a1", "one")
    assert [path.stat().st_mode & 0o777 for path in (tmp_path, *tmp_path.iterdir())] == [0o700, 0o600]


@pytest.mark.parametrize("secret_id", ["", "..", "../a", "a.b"])
def test_secret_id_cannot_be_path(tmp_path, secret_id):
    with pytest.raises(ValueError, match="letters and digits"):
        FileVault(tmp_path).get(secret_id)


def test_failed_write_is_reported_and_leaves_no_temporary_file(tmp_path):
    (tmp_path / "a1").mkdir()
    with pytest.raises(VaultUnavailableError, match="Is a directory"):
        FileVault(tmp_path).put("a1", "one")
    assert [path.name for path in tmp_path.iterdir()] == ["a1"]
