import pytest

from tests.alerts.smtp_connections import create_smtp_connection
from tests.support.smtp_server import run_smtp_server


@pytest.fixture
def server(sqlite_harness):
    """A local SMTP server that is configured as the installation's `mailConnection`."""
    with run_smtp_server("plain") as server:
        sqlite_harness.admin.patch("/settings", {"mailConnection": create_smtp_connection(sqlite_harness, server)})
        yield server


@pytest.fixture
def author(sqlite_harness):
    return sqlite_harness.create_user("author", ("EDIT", "Sales"), email="author@example.com")
