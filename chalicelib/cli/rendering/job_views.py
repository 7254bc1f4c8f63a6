"""Formats jobs for display."""

from chalicelib.cli.rendering.tables import TableColumn, build_time_formatter
from chalicelib.cli.rendering.text import Document, format_local_time, format_value

_LEADING_FIELDS = (
    "name",
    "description",
    "state",
    "pauseReason",
    "failing",
    "schedule",
    "scheduleDescription",
    "nextRunTime",
)


def _format_state(job: Document) -> str:
    """Return the job's state.

    Append the reason code of an automatic pause, to distinguish it from a pause by a user.
    """
    return f"{job['state']} ({job['pauseReason']['code']})" if is_auto_paused(job) else str(job["state"])


COLUMNS = [
    TableColumn("NAME", "name", wraps=True),
    TableColumn("STATE", _format_state, wraps=True),
    TableColumn("SCHEDULE", lambda job: job["schedule"] or ("once" if job["runAt"] else "on request"), wraps=True),
    TableColumn("NEXT RUN", build_time_formatter("nextRunTime")),
    TableColumn("LAST RUN", lambda job: job["lastAttempt"] and job["lastAttempt"]["state"]),
    TableColumn("KIND", "kind", optional=True),
    TableColumn("AUTHOR", "author", optional=True),
    TableColumn("FOLDER", "folder", wraps=True, optional=True),
]


def is_auto_paused(job: Document) -> bool:
    return bool(job["pauseReason"]) and job["pauseReason"]["code"] != "by-user"


def order_job_fields(job: Document) -> Document:
    return {name: job[name] for name in (*_LEADING_FIELDS, "author", "lastAttempt")} | job


def describe_schedule(job: Document) -> str:
    """Return one sentence that states when `job` runs, or why it is paused."""
    if job["nextRunTime"]:
        zone = f" ({job['timeZone']})" if job["timeZone"] else ""
        next_run_time = format_local_time(job["nextRunTime"], "%Y-%m-%d %H:%M:%S %Z")
        return f"{job['scheduleDescription']}{zone}, as {job['author']}; next run {next_run_time}."
    if job["pauseReason"]:
        return f"It is {job['state']} ({format_value(job['pauseReason']).removesuffix('.')})."
    return f"{job['scheduleDescription']}."
