"""`backup`, `restore` and `admin-token` use the same data directory as the other commands, or fail if it is
ambiguous.
"""

import gzip

import pytest

from chalicelib.cli.client import server_discovery
from chalicelib.cli.errors import CommandError
from chalicelib.cli.offline.data_directory import select_data_directory
from tests.cli.processes import run_server, run_slotwise


@pytest.fixture
def register_server(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "share"))

    def publish_registration(name, port):
        (tmp_path / name).mkdir()
        return server_discovery.register_server(
            server_discovery.ServerRegistration(f"http://127.0.0.1:{port}", "token", str(tmp_path / name))
        )

    return publish_registration


def test_commands_use_data_directory_of_running_server(tmp_path):
    with run_server(tmp_path, "--data", "other"):
        run_slotwise(tmp_path, "jobs", "create", "job", "--url", "https://target.example")
        backup_result = run_slotwise(tmp_path, "backup", "out.gz")
        assert backup_result.code == 0, backup_result
        assert b"target.example" in gzip.decompress((tmp_path / "out.gz").read_bytes())
        assert "not empty" in run_slotwise(tmp_path, "restore", "out.gz").stderr
        token = run_slotwise(tmp_path, "admin-token").stdout.strip()
        assert run_slotwise(tmp_path, "me", SLOTWISE_TOKEN=token).code == 0
    assert not (tmp_path / ".local/share/slotwise").exists()


def test_multiple_servers_require_flag_or_variable(register_server, tmp_path, monkeypatch):
    with register_server("first", 1), register_server("second", 2):
        with pytest.raises(CommandError, match=r"first and .*second\. Name the installation"):
            select_data_directory(None)
        monkeypatch.setenv("SLOTWISE_DATA", str(tmp_path / "second"))
        assert select_data_directory(None) == tmp_path / "second"
        monkeypatch.setenv("SLOTWISE_URL", "http://127.0.0.1:1/")
        assert select_data_directory(None) == tmp_path / "first"
        monkeypatch.setenv("SLOTWISE_URL", "https://slotwise.example")
        with pytest.raises(CommandError, match="SLOTWISE_URL is set"):
            select_data_directory(None)
        assert select_data_directory(tmp_path / "third") == tmp_path / "third"


def test_default_directory_is_not_assumed_after_server_on_other_directory_stops(register_server, tmp_path):
    with register_server("other", 1):
        pass
    with pytest.raises(CommandError, match=r"the last one used .*other"):
        select_data_directory(None)
    (tmp_path / "other").rmdir()
    assert select_data_directory(None) == tmp_path / "share/slotwise"
