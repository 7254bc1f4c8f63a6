"""The `slotwise backfill` commands."""

from typing import Annotated

from typer import Argument, Typer

from chalicelib.cli.client.http_client import CliClient, build_path, create_client
from chalicelib.cli.client.polling import Wait, poll_until
from chalicelib.cli.errors import CommandError
from chalicelib.cli.options.crud_commands import Id
from chalicelib.cli.options.flags import Flag, add_flags, parse_integer
from chalicelib.cli.rendering.output import DEFAULT_LIMIT, Json, Limit, print_document, print_list, print_result
from chalicelib.cli.rendering.tables import TableColumn, build_time_formatter
from chalicelib.cli.rendering.terminal import print_note
from chalicelib.cli.rendering.text import Document, format_local_time, format_value

app = Typer()

JobName = Annotated[str, Argument(metavar="JOB", show_default=False)]


def _format_progress(backfill: Document) -> str:
    counts_by_state = backfill["ended"]
    outcomes = ", ".join(f"{count:,} {state.lower()}" for state, count in sorted(counts_by_state.items()))
    return f"{sum(counts_by_state.values()):,} of {len(backfill['slots']):,} ended" + (
        f" ({outcomes})" if counts_by_state else ""
    )


_COLUMNS = [
    TableColumn("ID", "id", unbreakable=True),
    TableColumn("STARTED", build_time_formatter("createTime")),
    TableColumn("STATE", "state"),
    TableColumn("PROGRESS", _format_progress, wraps=True),
    TableColumn("RUN AS", "runAs", optional=True),
]


@app.command("start")
@add_flags(
    Flag("--from TIME", "from", "The start of the range, such as 2025-01-01T00:00:00Z."),
    Flag("--to TIME", "to", "The end of the range. Both bounds are inclusive."),
    Flag("--dry-run", "dryRun", "Only list the slots that would run."),
    Flag("--max-runs N", "maxRuns", "Reject a range with more slots; 100 by default.", parse_integer),
    Flag("--concurrency N", "concurrency", "The maximum number of concurrent runs; 1 by default.", parse_integer),
    Flag("--include-succeeded", "includeSucceeded", "Also run the slots that have succeeded."),
)
def start_backfill(job: JobName, fields: Document, wait: Wait = False, as_json: Json = False) -> None:
    """Run a job's past slots, oldest first, with your permissions."""
    client = create_client()
    backfill = client.call("POST", build_path("jobs", job, "backfill"), fields)
    if not backfill["slots"]:
        print_note("No slot is left to run. Future, closed, in-progress and succeeded slots are left out.")
    for warning in backfill["warnings"]:
        print_note(warning)
    if backfill["id"] is None:
        print_result(backfill, as_json, f"Slots of {backfill['job']} that would run: {len(backfill['slots']):,}")
        for slot in () if as_json else backfill["slots"]:
            print(format_local_time(slot, "%a %Y-%m-%d %H:%M %Z"))
    elif wait:
        _wait_for_backfill(client, backfill["id"], as_json)
    else:
        _print_backfill(backfill, as_json)


@app.command("list")
def list_backfills(job: JobName, limit: Limit = DEFAULT_LIMIT, as_json: Json = False) -> None:
    """List a job's backfills, newest first."""
    print_list(
        build_path("jobs", job, "backfills"), {}, _COLUMNS, limit, as_json, empty_message="The job has no backfills."
    )


@app.command("show")
def show_backfill(backfill_id: Id, as_json: Json = False) -> None:
    """Show a backfill."""
    backfill = create_client().get(build_path("backfills", backfill_id))
    slots = backfill["slots"]
    summary = {"slots": slots and f"{slots[0]} to {slots[-1]}", "ended": None, "progress": _format_progress(backfill)}
    print_document(backfill if as_json else backfill | summary, as_json)


@app.command("progress")
def show_backfill_progress(backfill_id: Id, wait: Wait = False, as_json: Json = False) -> None:
    """Show a backfill's progress."""
    if wait:
        _wait_for_backfill(create_client(), backfill_id, as_json)
    else:
        _print_backfill(create_client().get(build_path("backfills", backfill_id)), as_json)


@app.command("cancel")
def cancel_backfill(backfill_id: Id, as_json: Json = False) -> None:
    """Cancel a backfill and its unfinished runs."""
    _print_backfill(create_client().call("POST", build_path("backfills", backfill_id, "cancel")), as_json)


def _print_backfill(backfill: Document, as_json: bool) -> None:
    state = "stopping" if backfill["state"] == "RUNNING" and backfill["reason"] else backfill["state"]
    print_result(backfill, as_json, f"{backfill['id']} of {backfill['job']} is {state}: {_format_progress(backfill)}.")


def _wait_for_backfill(client: CliClient, backfill_id: str, as_json: bool) -> None:
    print_note(f"Waiting for {backfill_id}.")
    backfill = poll_until(
        client, build_path("backfills", backfill_id), lambda latest: latest["state"] != "RUNNING", _format_progress
    )
    _print_backfill(backfill, as_json)
    if backfill["reason"] or backfill["ended"].keys() - {"SUCCEEDED"}:
        raise CommandError(
            format_value(backfill["reason"]) or "Not every slot succeeded; `slotwise runs list` says why."
        )
