import pytest

from tests.support.server_processes import ServerProcessGroup, run_recording_server


@pytest.fixture
def servers(tmp_path):
    with ServerProcessGroup(tmp_path, SLOTWISE_DEAD_AFTER_SECONDS="6") as server_group:
        yield server_group


@pytest.fixture
def long_lease_servers(tmp_path):
    """Servers with the default lease duration, which outlasts the injected fault."""
    with ServerProcessGroup(tmp_path) as server_group:
        yield server_group


@pytest.fixture
def receiver():
    with run_recording_server() as http_server:
        yield http_server
