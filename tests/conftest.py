import gc
import os

import pytest
from hypothesis import settings

os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
)
for name in [name for name in os.environ if name.startswith("SLOTWISE_") or name == "AWS_PROFILE"]:
    del os.environ[name]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

pytest.register_assert_rewrite("tests.support")


def pytest_collection_finish():
    """Freeze the millions of objects that moto, botocore and the tests create, so that garbage collection skips
    them.
    """
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


def pytest_collection_modifyitems(items):
    """Run the slowest test directories first, so that the xdist workers finish at about the same time."""
    slow_directories = ("tests/processes", "tests/console", "tests/infra", "tests/targets", "tests/cli")
    items.sort(key=lambda item: not item.nodeid.startswith(slow_directories))


@pytest.fixture(params=["sqlite", "moto"])
def harness(request, tmp_path):
    from tests.support.harness import open_harness

    with open_harness(request.param, tmp_path) as test_harness:
        yield test_harness


@pytest.fixture
def sqlite_harness(tmp_path):
    """A SQLite-only harness, for tests that do not depend on the adapters or need more records than moto stores
    quickly.
    """
    from tests.support.harness import open_harness

    with open_harness("sqlite", tmp_path) as test_harness:
        yield test_harness
