import fcntl

from chalicelib.ports.support.file_locks import hold_lock, is_locked


def test_file_is_locked_only_while_lock_is_held(tmp_path):
    path = tmp_path / "lock"
    assert not is_locked(path)
    with hold_lock(path):
        assert is_locked(path)
    assert not is_locked(path)


def test_concurrent_probe_is_not_reported_as_holder(tmp_path):
    with (tmp_path / "lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        assert not is_locked(tmp_path / "lock")
