"""The `slotwise runs` commands."""

import time
from collections.abc import Iterator
from typing import Annotated

from typer import Option, Typer

from chalicelib.cli.client.http_client import CliClient, build_path, create_client
from chalicelib.cli.client.polling import Wait, get_with_retry, poll_until
from chalicelib.cli.errors import CommandError
from chalicelib.cli.options.crud_commands import Id
from chalicelib.cli.options.flags import Flag, add_flags
from chalicelib.cli.rendering import run_views
from chalicelib.cli.rendering.output import DEFAULT_LIMIT, Json, Limit, print_json, print_list, print_result
from chalicelib.cli.rendering.terminal import print_note
from chalicelib.cli.rendering.text import Document, escape_unprintable, format_value

app = Typer()

EXTERNAL_ID_FLAG = Flag("--external-id ID", "externalId", "An idempotency key: the same id starts no second run.")


@app.command("list")
@add_flags(Flag("--state STATE...", "state", "Such as FAILED; may be repeated.", str.upper))
def list_runs(
    fields: Document,
    job: Annotated[str | None, Option(metavar="NAME", help="Only this job's runs.")] = None,
    limit: Limit = DEFAULT_LIMIT,
    as_json: Json = False,
) -> None:
    """List runs, newest first."""
    path = "/runs" if job is None else build_path("jobs", job, "runs")
    empty_message = (
        "No runs yet. `slotwise jobs list` shows when the next are due, and `slotwise jobs run NAME` starts one."
    )
    print_list(path, fields, run_views.COLUMNS, limit, as_json, empty_message=empty_message)


@app.command("show")
def show_run(run_id: Id, as_json: Json = False) -> None:
    """Show a run, its attempts, and a group's cells."""
    run_views.print_run(create_client().get(build_path("runs", run_id)), as_json)


@app.command("log")
def print_run_log(
    run_id: Id,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep printing until the run has ended.")] = False,
    as_json: Json = False,
) -> None:
    """Print a run's output."""
    texts = []
    for page in _iter_log_pages(create_client(), run_id, follow):
        if as_json:
            texts.append(page["text"])
        else:
            print(escape_unprintable(page["text"].replace("\r\n", "\n"), keep="\n\t"), end="", flush=True)
    if as_json:
        print_json(page | {"text": "".join(texts)})
    elif not page["nextOffset"]:
        print_note(f"The run ({page['state']}) has no output.")


def _iter_log_pages(client: CliClient, run_id: str, follow: bool) -> Iterator[Document]:
    path, interval_seconds = build_path("runs", run_id, "log"), 0.1
    page = client.get(path)
    while True:
        yield page
        if page["complete"] or not (follow or page["text"]):
            return
        if follow:
            time.sleep(interval_seconds := 0.1 if page["text"] else min(interval_seconds * 1.5, 2))
        page = get_with_retry(client, path, {"offset": page["nextOffset"]})


@app.command("cancel")
def cancel_run(run_id: Id, as_json: Json = False) -> None:
    """Cancel a run."""
    run = create_client().call("POST", build_path("runs", run_id, "cancel"))
    print_result(run, as_json, f"{'Cancelled' if run['endTime'] else 'Stopping'} run {run['id']} of {run['job']}.")


@app.command("rerun")
@add_flags(Flag("--from-failed-step", "fromFailedStep", "Group: keep the cells that succeeded."), EXTERNAL_ID_FLAG)
def rerun_slot(run_id: Id, fields: Document, wait: Wait = False, as_json: Json = False) -> None:
    """Run the same slot again, with your permissions."""
    client = create_client()
    print_started_run(client, client.call("POST", build_path("runs", run_id, "rerun"), fields), wait, as_json)


def print_started_run(client: CliClient, run: Document, wait: bool, as_json: bool) -> None:
    title = f"Run {run['id']} of {run['job']}"
    if not wait:
        print_result(run, as_json, f"{title} is {run['state']}.")
        return
    print_note(f"Waiting for run {run['id']}.")
    run = poll_until(client, build_path("runs", run["id"]), lambda run: bool(run["endTime"]))
    print_result(
        run,
        as_json,
        f"{title} {run['state']}"
        + (f" after {duration}." if (duration := run_views.format_elapsed_time(run)) else "."),
    )
    if run["state"] != "SUCCEEDED":
        raise CommandError(format_value(run["reason"]) or run["state"])
    if run["reason"]:
        print_note(format_value(run["reason"]))
