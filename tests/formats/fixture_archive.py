"""Reads and writes format fixtures: a backend's exact stored data, zipped with the API's responses."""

import json
import shutil
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import Mock, patch

import boto3

from chalicelib.aws import clients
from tests.formats.fixture_builder import SNAPSHOT_TIME
from tests.support.backends import open_backend_driver, patch_handler_runtime
from tests.support.harness import Harness

FIXTURE_DIRECTORY = Path(__file__).with_name("fixtures")
BACKENDS_BY_KIND = {"folder": "sqlite", "table": "moto"}

_BUCKET = "slotwise-files"


def mock_smtp(harness):
    """Replace the SMTP sender, so that alerts do not connect to the mail server named in the fixture."""
    harness.replace_ports(smtp=Mock(**{"send.return_value": []}))


def export_data_directory(work_directory, output_directory):
    """Copy the data directory except `tasks`, which holds temporary files of ended processes and local paths."""
    for name in "secrets", "blobs":
        shutil.copytree(work_directory / "data" / name, output_directory / "data" / name)
    with closing(sqlite3.connect(work_directory / "data/slotwise.db")) as database:
        database.execute("VACUUM INTO ?", [str(output_directory / "data/slotwise.db")])


def export_aws_data(_, output_directory):
    """Export the table, secrets and files. The queue is omitted, so the tick must resend its messages."""
    pages = clients.get_dynamodb().client.get_paginator("scan").paginate(TableName="slotwise")
    write_json(output_directory / "table.json", list(pages.search("Items")))
    pages = (
        clients.get_ssm()
        .get_paginator("get_parameters_by_path")
        .paginate(Path="/slotwise", Recursive=True, WithDecryption=True)
    )
    write_json(
        output_directory / "parameters.json",
        {parameter["Name"]: parameter["Value"] for parameter in pages.search("Parameters")},
    )
    for file in boto3.resource("s3").Bucket(_BUCKET).objects.all():
        if not file.key.startswith("tasks/"):
            (output_directory / "bucket" / file.key).parent.mkdir(parents=True, exist_ok=True)
            (output_directory / "bucket" / file.key).write_bytes(file.get()["Body"].read())


def _import_aws_data(directory):
    for item in read_json(directory / "table.json"):
        clients.get_dynamodb().client.put_item(TableName="slotwise", Item=item)
    for name, value in read_json(directory / "parameters.json").items():
        clients.get_ssm().put_parameter(Name=name, Value=value, Type="SecureString")
    bucket = boto3.resource("s3").Bucket(_BUCKET)
    for file in filter(Path.is_file, (directory / "bucket").rglob("*")):
        bucket.put_object(Key=file.relative_to(directory / "bucket").as_posix(), Body=file.read_bytes())


def get_fixture_kind(fixture):
    return fixture.stem.rpartition("-")[2]


@contextmanager
def open_fixture(fixture, directory):
    """Open `fixture` with the current code at its snapshot time, and yield the harness and the recorded data."""
    shutil.unpack_archive(fixture, directory)
    recorded = read_json(directory / "recorded.json")
    with (
        open_backend_driver(BACKENDS_BY_KIND[get_fixture_kind(fixture)], directory) as backend,
        patch_handler_runtime(lambda: harness.runtime),
    ):
        if backend.name == "moto":
            _import_aws_data(directory)
        with patch("tests.support.harness.create_admin_token", return_value=recorded["admin"]):
            harness = Harness(backend)
        mock_smtp(harness)
        harness.set_time(SNAPSHOT_TIME)
        yield harness, recorded


def read_json(file):
    return json.loads(file.read_text("utf-8"))


def write_json(file, value):
    file.write_text(json.dumps(value, indent=1, ensure_ascii=False), "utf-8")
