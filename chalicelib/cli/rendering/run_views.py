"""Formats runs and their attempts for display."""

from datetime import datetime

from chalicelib.cli.rendering.output import print_document
from chalicelib.cli.rendering.tables import TableColumn, build_time_formatter, print_table
from chalicelib.cli.rendering.text import Document, format_local_time, format_value


def format_elapsed_time(resource: Document) -> str | None:
    if not (resource["startTime"] and resource["endTime"]):
        return None
    seconds = (
        datetime.fromisoformat(resource["endTime"]) - datetime.fromisoformat(resource["startTime"])
    ).total_seconds()
    return f"{seconds:.2f}s" if seconds < 60 else f"{seconds // 60:.0f}m{seconds % 60 // 1:02.0f}s"


def _format_status(attempt: Document) -> int | str | None:
    return attempt.get("status") if attempt.get("exitCode") is None else f"exit {attempt['exitCode']}"


COLUMNS = [
    TableColumn("ID", "id", unbreakable=True),
    TableColumn("JOB", "job", wraps=True),
    TableColumn("SCHEDULED", build_time_formatter("scheduledTime")),
    TableColumn("STATE", "state"),
    TableColumn("REASON", lambda run: run["reason"] and run["reason"]["code"], optional=True),
    TableColumn("TOOK", format_elapsed_time, optional=True),
    TableColumn("TRIGGER", "trigger", optional=True),
    TableColumn("RUN AS", "runAs", optional=True),
]
_ATTEMPT_COLUMNS = [
    TableColumn("ATTEMPT", "number"),
    TableColumn("STARTED", build_time_formatter("startTime")),
    TableColumn("TOOK", format_elapsed_time),
    TableColumn("OUTCOME", "outcome"),
    TableColumn("STATUS", _format_status),
    TableColumn("REASON", "reason", wraps=True),
]
_CELL_COLUMNS = [
    TableColumn("STEP", "step"),
    TableColumn("CELL", "label", wraps=True),
    TableColumn("STATE", "state"),
    TableColumn("RUN", "runId", unbreakable=True),
]


def print_run(run: Document, as_json: bool) -> None:
    print_with_attempts(run if as_json else run | {"steps": None, "waitsFor": _describe_wait_reason(run)}, as_json)
    if (cells := _get_cells(run)) and not as_json:
        print()
        print_table(_CELL_COLUMNS, cells)


def print_with_attempts(resource: Document, as_json: bool) -> None:
    print_document(resource if as_json else resource | {"attempts": None}, as_json)
    if resource["attempts"] and not as_json:
        print()
        print_table(
            _ATTEMPT_COLUMNS, [attempt | {"number": number} for number, attempt in enumerate(resource["attempts"], 1)]
        )


def _get_cells(run: Document) -> list[Document]:
    return [cell | {"step": number} for number, step in enumerate(run["steps"] or [], 1) for cell in step]


def _describe_wait_reason(run: Document) -> str | None:
    if run["endTime"]:
        return None
    if active_cells := [cell for cell in _get_cells(run) if cell["state"] in ("QUEUED", "RUNNING", "RETRYING")]:
        return f"step {active_cells[0]['step']}: {format_value([cell['label'] for cell in active_cells])}"
    if run["state"] == "RETRYING":
        return f"attempt {len(run['attempts']) + 1}, at {format_local_time(run['nextAttemptTime'])}"
    if run["state"] == "QUEUED":
        return run["reason"]["message"] if run["reason"] else "a worker"
    return None
