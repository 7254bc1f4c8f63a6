"""`python -m tests.formats [NAME]` writes the fixtures NAME-folder.zip and NAME-table.zip with the current code."""

import shutil
import sys
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import tests.conftest  # noqa: F401 - it sets the dummy AWS keys
from chalicelib.store.record_mapping import FORMAT_VERSION
from tests.formats import expected_responses, fixture_archive, fixture_builder
from tests.support.harness import open_harness


def write_fixture(name, kind, export_data):
    counter = count(1)
    with (
        TemporaryDirectory() as work_directory,
        TemporaryDirectory() as output_directory,
        # Ids, keys and tokens count up from 1, so that none can be mistaken for a real credential.
        patch("secrets.token_bytes", lambda size: next(counter).to_bytes(size)),
        open_harness(fixture_archive.BACKENDS_BY_KIND[kind], Path(work_directory)) as harness,
    ):
        fixture_archive.mock_smtp(harness)
        credentials = fixture_builder.populate_installation(harness)
        fixture_archive.write_json(
            Path(output_directory, "recorded.json"),
            credentials | {"answers": expected_responses.record_responses(harness.admin)},
        )
        export_data(Path(work_directory), Path(output_directory))
        return shutil.make_archive(str(fixture_archive.FIXTURE_DIRECTORY / f"{name}-{kind}"), "zip", output_directory)


if __name__ == "__main__":
    for kind, keep in ("folder", fixture_archive.export_data_directory), ("table", fixture_archive.export_aws_data):
        print(write_fixture(sys.argv[1] if sys.argv[1:] else f"format-{FORMAT_VERSION}", kind, keep))
