"""Renders the files and queue message ids that one release may write and the next may read."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from chalicelib.aws.tasks.presigned_transfer import PresignedUrls, TaskPayload
from chalicelib.aws.tasks.task_files import LaunchRecord, TaskFile
from chalicelib.cli.client.server_discovery import ServerRegistration
from chalicelib.domain.alerts import deliveries
from chalicelib.domain.common import ids
from chalicelib.domain.data.task_specs import DataTaskResult, DataTaskSpec
from chalicelib.domain.schedules import backfills
from chalicelib.engine.messages import SHARD_ID_PREFIX
from chalicelib.local.files.metrics import FileMetrics
from chalicelib.local.tasks import supervisor
from chalicelib.local.tasks.file_transfer import _RESULT_FILE, LocalTransfer
from chalicelib.local.tasks.runner import _HOME_LINK
from chalicelib.ports.support.task_commands import DATA_TASK_MODULE
from chalicelib.ports.tasks import TaskExit
from tests.snapshots.type_shapes import SAMPLE_TIME, format_sections, list_json_paths


def render_in_flight_formats() -> str:
    local_file_names = [
        supervisor.LOG_FILE,
        supervisor.TAIL_FILE,
        supervisor.STOP_FILE,
        supervisor.EXIT_FILE,
        _RESULT_FILE,
        _HOME_LINK,
    ]
    return format_sections(
        {
            "task files in S3": sorted(TaskFile),
            "task files on one machine": sorted(local_file_names),
            "entry point that users' images run": [DATA_TASK_MODULE],
            "order.json in the data Lambda": list_json_paths(DataTaskSpec),
            "order.json on Fargate": list_json_paths(TaskPayload),
            "order.json on one machine": list_json_paths(LocalTransfer),
            "launch.json": list_json_paths(LaunchRecord),
            "links.json": list_json_paths(PresignedUrls),
            "report.json": list_json_paths(DataTaskResult),
            "exit.json": list_json_paths(TaskExit),
            "metrics.json": _list_metric_keys(),
            "registration of a running server": sorted(ServerRegistration._fields),
            "queue message ids": _list_message_ids(),
        }
    )


def _list_message_ids() -> list[str]:
    run_id = ids.build_slot_run_id("<job>", SAMPLE_TIME)
    cell_suffix = ids.generate_cell_id("<job>", SAMPLE_TIME).rpartition("-")[2]
    prefixes = [SHARD_ID_PREFIX, backfills.BACKFILL_ID_PREFIX, deliveries.DELIVERY_ID_PREFIX]
    return [
        run_id,
        ids.build_advance_message_id(run_id),
        ids.build_task_id(run_id, 1, 2),
        f"*-{cell_suffix}",
        *(f"{prefix}*" for prefix in prefixes),
    ]


def _list_metric_keys() -> list[str]:
    with TemporaryDirectory() as directory:
        metrics = FileMetrics(path := Path(directory, "metrics.json"))
        metrics.record_starts([0.001])
        metrics.record_delivery(delivered=True)
        metrics.record_delivery(delivered=False)
        metrics.record_tick(1.0, 1)
        metrics.get_totals()
        return sorted(json.loads(path.read_text()))
