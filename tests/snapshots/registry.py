"""Maps each snapshot file to the function that renders its content from the current code.

A snapshot contains no Python class, function or module name, so a rename changes it only if it breaks a contract.
"""

from collections.abc import Callable
from pathlib import Path

from tests.snapshots.api_schemas import render_manifest_schema, render_openapi
from tests.snapshots.cli_commands import render_cli_commands
from tests.snapshots.environment_variables import render_environment_variables
from tests.snapshots.in_flight_formats import render_in_flight_formats
from tests.snapshots.stored_formats import render_backup_format, render_storage_schemas, render_stored_records

EXPECTED_DIRECTORY = Path(__file__).with_name("expected")

RENDERERS: dict[str, Callable[[], str]] = {
    "stored-records.txt": render_stored_records,
    "storage-schemas.txt": render_storage_schemas,
    "backup-format.txt": render_backup_format,
    "in-flight-formats.txt": render_in_flight_formats,
    "environment-variables.txt": render_environment_variables,
    "openapi.json": render_openapi,
    "manifest-schema.json": render_manifest_schema,
    "cli-commands.txt": render_cli_commands,
}
