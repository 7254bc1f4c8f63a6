import pytest


@pytest.fixture
def author(sqlite_harness):
    return sqlite_harness.create_user("author", ("EDIT", "Sales"), email="author@example.com")


@pytest.fixture
def editor(sqlite_harness):
    return sqlite_harness.create_user("editor", ("EDIT", "Sales"), ("EDIT", "Archive"))


@pytest.fixture
def runner(sqlite_harness):
    return sqlite_harness.create_user("runner", ("RUN", "Sales"))
