from contextlib import closing

import pytest

from chalicelib.aws.tasks.task_files import TaskFiles
from chalicelib.local.sqlite.database import SqliteDatabase
from tests.adapters.task_backends import build_import_spec, build_task, open_aws_backend
from tests.support.aws_mock import open_aws_mock


@pytest.fixture
def database(tmp_path):
    with closing(SqliteDatabase(tmp_path / "slotwise.db")) as database:
        yield database


@pytest.fixture
def aws():
    with open_aws_mock() as aws:
        yield aws


@pytest.fixture
def backend(aws, tmp_path):
    with open_aws_backend(aws, tmp_path) as task_backend:
        yield task_backend


@pytest.fixture
def files(backend):
    return TaskFiles(backend.blobs, "t1")


@pytest.fixture
def data_task(tmp_path):
    return build_task(build_import_spec(tmp_path), environment=None)
