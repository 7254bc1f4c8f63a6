import pytest

from chalicelib.ports.support.atomic_writes import OWNER_ONLY_MODE, open_atomically


@pytest.fixture
def path(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    return tmp_path / "file"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_file_is_replaced_only_when_block_ends(path):
    with open_atomically(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert read_files(path.parent) == {"file": b"new"}


def test_interrupted_write_keeps_old_content_and_leaves_no_temporary_file(path):
    with pytest.raises(KeyboardInterrupt), open_atomically(path):
        raise KeyboardInterrupt
    assert read_files(path.parent) == {"file": b"old"}


def test_temporary_file_has_mode_before_first_write(path):
    with open_atomically(path, mode=OWNER_ONLY_MODE):
        [temporary_path] = set(path.parent.iterdir()) - {path}
        assert temporary_path.stat().st_mode & 0o777 == 0o600
