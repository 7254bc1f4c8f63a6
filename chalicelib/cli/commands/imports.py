"""The `slotwise import` commands."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from chalicelib.cli.client.http_client import CliClient, create_client
from chalicelib.cli.errors import CommandError
from chalicelib.cli.options.input_files import describe_path, read_text
from chalicelib.cli.rendering import manifest_plans
from chalicelib.cli.rendering.output import Json, print_json
from chalicelib.cli.rendering.terminal import print_note, show_progress
from chalicelib.cli.rendering.text import Document, escape_unprintable
lazy from chalicelib.domain.security.credentials import mask_credentials
lazy from chalicelib.ports.errors import UnavailableError
lazy from chalicelib.wiring.eventbridge import read_schedules  # boto3 takes a third of a second to load.

app = Typer()

DryRun = Annotated[bool, Option("--dry-run", help="Show the jobs and create none.")]
Folder = Annotated[str, Option(help="The folder of the new jobs.", show_default="the root")]
Paused = Annotated[bool, Option("--paused/--enabled", help="Paused jobs cannot run in both schedulers.")]


@app.command("crontab", help="Create a shell job for each line of a crontab.")
def import_crontab(
    file: Annotated[Path, Argument(metavar="FILE", help="- is standard input.")],
    system: Annotated[bool, Option("--system", help="Lines name a user, as in /etc/crontab.")] = False,
    dry_run: DryRun = False,
    folder: Folder = "",
    environment: Annotated[
        str | None,
        Option(help="The environment that runs the commands.", show_default="local, or that of the line's user"),
    ] = None,
    time_zone: Annotated[str | None, Option(help="The machine's zone, for lines with no CRON_TZ.")] = None,
    paused: Paused = True,
    alerts: Annotated[bool, Option(help="Alert the addresses in MAILTO.")] = True,
    alert_connection: Annotated[str | None, Option(help="The SMTP connection for those alerts.")] = None,
    as_json: Json = False,
) -> None:
    request = {"text": read_text(file), "system": system, "environment": environment, "timeZone": time_zone}
    request |= {"folder": folder, "paused": paused, "alerts": alerts, "alertConnection": alert_connection}
    client = create_client()
    conversion = client.call("POST", "/import/crontab", request)
    if not (conversion["jobs"] or conversion["skipped"]):
        print_note(f"{describe_path(file)} has no job lines; check that it is the crontab of the right account.")
    _import_jobs(client, conversion, dry_run, as_json)


@app.command(
    "eventbridge", help="Create an AWS job for each schedule and scheduled rule that your AWS credentials can read."
)
def import_eventbridge(
    connection: Annotated[str, Option(help="The aws connection whose role makes the calls.")],
    region: Annotated[
        str | None, Option(help="The AWS region to read from.", show_default="your AWS profile's")
    ] = None,
    prefix: Annotated[str, Option(help="Only schedules and rules with this name prefix.")] = "",
    dry_run: DryRun = False,
    folder: Folder = "",
    paused: Paused = True,
    as_json: Json = False,
) -> None:
    client, sources = create_client(), dict[str, list[Document]](schedules=[], rules=[])
    with show_progress() as update_progress:
        try:
            for count, (kind, source) in enumerate(read_schedules(region, prefix), 1):
                sources[kind].append(json.loads(json.dumps(source, default=str)))
                update_progress(f"Read {count:,} schedules so far")
        except UnavailableError as error:
            raise CommandError(
                f"EventBridge cannot be read ({error}); check your AWS credentials and --region."
            ) from None
    if not any(sources.values()):
        print_note(
            "Found no schedule or scheduled rule; check --region, --prefix and which account your credentials are of."
        )
    request = {"connection": connection, "folder": folder, "paused": paused, **sources}
    _import_jobs(client, client.call("POST", "/import/eventbridge", request), dry_run, as_json)


def _import_jobs(client: CliClient, conversion: Document, dry_run: bool, as_json: bool) -> None:
    jobs, skipped = conversion["jobs"], conversion["skipped"]
    for line in _format_conversion(conversion):
        print_note(line) if as_json else print(escape_unprintable(line))
    plan, apply_options = manifest_plans.request_plan(client, json.dumps({"jobs": jobs}), {"createOnly": True})
    manifest_plans.print_problems(plan["problems"], None)
    if any(problem["field"] == "alert.emails" for problem in plan["problems"]):
        print_note("--alert-connection gives the alerts a way to be mailed, and --no-alerts imports without MAILTO.")
    if plan["problems"]:
        raise CommandError("The import would fail." if dry_run else "Nothing was imported.")
    steps = plan["steps"] if dry_run else manifest_plans.apply_steps(client, plan["steps"], apply_options, None)
    if as_json:
        print_json({"jobs": [mask_credentials(job) for job in jobs], "skipped": skipped})
    else:
        summary = f"{len(steps):,} {'to create' if dry_run else 'created'}"
        print(f"{summary}, {plan['unchanged']:,} left alone as a job has the name, {len(skipped):,} skipped.")
        if steps and not dry_run and any(job["paused"] for job in jobs):
            print("Stop each in its old place, then `slotwise jobs resume NAME`.")


def _format_conversion(conversion: Document) -> list[str]:
    jobs, differences, lines = conversion["jobs"], conversion["differences"], []
    counts = Counter(*job_differences for job_differences in differences.values())
    common_differences = [difference for difference, count in counts.items() if count == len(jobs) > 1]
    for job in jobs:
        details = [
            job.get("schedule") or job["runAt"],
            job["paused"] and "paused",
            conversion["sources"].get(job["name"]),
        ]
        lines.append(f"{job['name']}: {', '.join(filter(None, details))}")
        lines += [
            f"    {difference}" for difference in differences[job["name"]] if difference not in common_differences
        ]
    if common_differences:
        lines += [f"Each of these {len(jobs):,} jobs:", *(f"    {difference}" for difference in common_differences)]
    for skipped_entry in conversion["skipped"]:
        location = f"line {skipped_entry['line']}" if "line" in skipped_entry else skipped_entry["name"]
        lines.append(f"Skipped {location}: {skipped_entry['reason']}")
    return lines
