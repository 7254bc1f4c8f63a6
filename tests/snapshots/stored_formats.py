"""Renders the keys and JSON bodies of stored records, the schemas of both stores, and the lines of a backup."""

import json

from chalicelib.aws.dynamodb import schema
from chalicelib.domain.jobs.search_index import ScheduleKey
from chalicelib.domain.runs.states import RunState
from chalicelib.local.sqlite.migrations import MIGRATIONS
from chalicelib.services.backups.archive import BackupHeader, BackupLine, EndLine
from chalicelib.store import index_partitions
from chalicelib.store.record_mapping import _RECORD_LOCATORS
from tests.snapshots.type_shapes import build_sample, format_sections, list_json_paths


def render_stored_records() -> str:
    """Return a section for each record type, titled with the key under which a sample of it is stored."""
    sections = {}
    for model, locate_record in _RECORD_LOCATORS.items():
        location = locate_record(build_sample(model))
        title = json.dumps(location.record_key.key)
        assert title not in sections, f"Two record types have the key {title}"
        # The search text is read by position, so it depends on the declaration order of the fields in it.
        sections[title] = [
            f"index key: {json.dumps(location.index_key)}",
            f"search text: {json.dumps(location.search_text)}",
            *list_json_paths(model),
        ]
    return format_sections(
        dict(sorted(sections.items())) | {"schedule in the search text": list_json_paths(ScheduleKey)}
    )


def render_storage_schemas() -> str:
    partitions = [value for name, value in vars(index_partitions).items() if name.isupper() and isinstance(value, str)]
    attributes = [value for name, value in vars(schema).items() if name.isupper() and isinstance(value, str)]
    return format_sections(
        {
            "index partitions": sorted([*partitions, *map(index_partitions.get_ended_partition, RunState)]),
            "DynamoDB attributes and index": sorted(value for value in attributes if value.isalpha()),
            "DynamoDB table": json.dumps(
                [schema.TABLE_DEFINITION, schema.TIME_TO_LIVE], indent=1, sort_keys=True
            ).splitlines(),
            "SQLite migrations": [" ".join(statement.split()) for migration in MIGRATIONS for statement in migration],
        }
    )


def render_backup_format() -> str:
    return format_sections({"lines": list_json_paths(BackupHeader | BackupLine | EndLine)})
