"""The `slotwise jobs` commands."""

from typing import Annotated

from typer import Option, Typer

from chalicelib.cli.client.http_client import CliClient, build_path, create_client
from chalicelib.cli.client.polling import Wait
from chalicelib.cli.commands.deliveries import print_test_delivery
from chalicelib.cli.commands.runs import EXTERNAL_ID_FLAG, print_started_run
from chalicelib.cli.commands.webhooks import KEEP_OLD_KEY_FLAG
from chalicelib.cli.errors import CommandError, InvalidFieldsError
from chalicelib.cli.options import job_flags
from chalicelib.cli.options.crud_commands import (
    RENAME_FLAG,
    CrudCommands,
    Name,
    NewName,
    Revision,
    add_name,
    require_changes,
)
from chalicelib.cli.options.flags import Flag, add_flags, add_generic_flags
from chalicelib.cli.options.target_flags import NO_TARGET_MESSAGE, get_target_keys, resolve_target_fields
from chalicelib.cli.rendering.job_views import COLUMNS, describe_schedule, is_auto_paused, order_job_fields
from chalicelib.cli.rendering.output import Json, format_fields, print_document, print_result
from chalicelib.cli.rendering.terminal import Yes, can_prompt, print_note, require_confirmation
from chalicelib.cli.rendering.text import Document, escape_unprintable

app = Typer()

DryRun = Annotated[bool, Option("--dry-run", help="Validate the change and print its effects without saving.")]


@app.command("create")
@add_flags(*add_generic_flags([*job_flags.JOB, *job_flags.CREATE_ONLY]))
def create_job(fields: Document, name: NewName = None, as_json: Json = False) -> None:
    """Create a job."""
    body = add_name(name, resolve_target_fields(fields))
    try:
        _print_job_result("Created", create_client().call("POST", "/jobs", body), as_json)
    except (
        InvalidFieldsError
    ) as error:  # Check after the request, because the API reports a misspelled target in a --file as such.
        if "httpTarget" in dict(error.field_errors) and not get_target_keys(body):
            raise CommandError(NO_TARGET_MESSAGE) from None
        raise


CrudCommands(app, "jobs", COLUMNS).add_list(
    *job_flags.FILTERS, empty_message="No jobs yet. Try `slotwise jobs create NAME --url URL --schedule CRON`."
)


@app.command("show")
def show_job(name: Name, as_json: Json = False) -> None:
    """Show a job, by name or id."""
    print_document(order_job_fields(create_client().get(build_path("jobs", name))), as_json)


@app.command("update")
@add_flags(*add_generic_flags([*job_flags.JOB, RENAME_FLAG]))
def update_job(
    name: Name,
    fields: Document,
    revision: Revision = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Change the given fields of a job.

    Asks for confirmation if the change would pause a schedule or drop a credential.
    """
    client, patch = create_client(), require_changes(fields)
    job = client.get(build_path("jobs", name))
    patch = resolve_target_fields(patch, job)
    # A file written by `jobs show --json` contains the revision on which the user's edit is based.
    revision = patch.get("revision", job["revision"]) if revision is None else revision
    path = build_path("jobs", job["id"])
    if dry_run or not yes:
        dry_run_result = client.call("PATCH", path, patch, query={"dryRun": "true"}, revision=revision)
        has_side_effects = _print_side_effects(dry_run_result, "Would switch off", "Would drop")
        if dry_run:
            print_result(dry_run_result, as_json, "The edit is valid. This was a dry run, so nothing was changed.")
            return
        if has_side_effects:
            require_confirmation("Go on?")
    edited_job = client.call("PATCH", path, patch, revision=revision)
    _print_side_effects(edited_job, "Switched off", "Dropped")
    _print_job_result(
        "Updated" if edited_job["revision"] != job["revision"] else "Nothing was new in", edited_job, as_json
    )


@app.command("run")
@add_flags(Flag("--development", "development", "Flow: read a sample, and publish nothing."), EXTERNAL_ID_FLAG)
def run_job(name: Name, fields: Document, wait: Wait = False, revision: Revision = None, as_json: Json = False) -> None:
    """Run a job now, with your permissions."""
    client = create_client()
    print_started_run(
        client, client.call("POST", build_path("jobs", name, "run"), fields, revision=revision), wait, as_json
    )


@app.command("pause")
@add_flags(Flag("--reason TEXT", "reason", "Shown with the job."))
def pause_job(name: Name, fields: Document, revision: Revision = None, as_json: Json = False) -> None:
    """Stop a job's schedule until it is resumed."""
    job = create_client().call("POST", build_path("jobs", name, "pause"), fields, revision=revision)
    print_result(job, as_json, f"Paused {job['name']}.")


@app.command("resume")
@add_flags(*add_generic_flags(job_flags.SCHEDULE))
def resume_job(
    name: Name, fields: Document, revision: Revision = None, yes: Yes = False, as_json: Json = False
) -> None:
    """Resume a paused or finished job."""
    client = create_client()
    revision = revision if yes else _confirm_resume(client, name, revision)
    _print_job_result(
        "Resumed", client.call("POST", build_path("jobs", name, "resume"), fields, revision=revision), as_json
    )


@app.command("delete")
def delete_job(name: Name, revision: Revision = None, yes: Yes = False, as_json: Json = False) -> None:
    """Delete a job and keep its history."""
    client = create_client()
    if not yes and can_prompt():
        job = client.get(build_path("jobs", name))
        print_note(f"{job['name']}: {describe_schedule(job)}")
        require_confirmation("Delete it?")
        name, revision = job["id"], job["revision"] if revision is None else revision
    job = client.call("DELETE", build_path("jobs", name), revision=revision)
    print_result(job, as_json, f"Deleted {job['name']}. Its runs stay in the history.")


@app.command("erase")
def erase_job(name: Name, yes: Yes = False) -> None:
    """Erase a deleted job's definition, also from the audit log. For administrators."""
    if not yes and can_prompt():
        require_confirmation(f"Erase the definition of the deleted job {name} permanently?")
    create_client().call("POST", build_path("jobs", name, "erase"))
    print(escape_unprintable(f"Erased the definition of {name}. Its runs stay in the history."))


@app.command("schedule")
@add_flags(*add_generic_flags(job_flags.SCHEDULE))
def schedule_job(
    name: Name, fields: Document, revision: Revision = None, yes: Yes = False, as_json: Json = False
) -> None:
    """Set a job's schedule and become its author."""
    client = create_client()
    revision = revision if yes else _confirm_resume(client, name, revision)
    _print_job_result(
        "Scheduled", client.call("PUT", build_path("jobs", name, "schedule"), fields, revision=revision), as_json
    )


@app.command("unschedule")
def unschedule_job(name: Name, revision: Revision = None, as_json: Json = False) -> None:
    """Remove a job's schedule, so that it runs only on request."""
    _print_job_result(
        "Unscheduled", create_client().call("DELETE", build_path("jobs", name, "schedule"), revision=revision), as_json
    )


@app.command("signing-key")
@add_flags(KEEP_OLD_KEY_FLAG)
def show_signing_key(
    name: Name,
    fields: Document,
    rotate: Annotated[bool, Option("--rotate", help="Generate a new key.")] = False,
    revision: Revision = None,
    as_json: Json = False,
) -> None:
    """Print or rotate the key that signs a job's calls."""
    if fields and not rotate:
        raise CommandError("--keep-old-for goes with --rotate; add that to make a new key.")
    client, path = create_client(), build_path("jobs", name, "signing-key")
    key = client.call("POST", path, fields, revision=revision) if rotate else client.get(path)
    print_result(key, as_json, key["key"])


@app.command("test-alert")
def send_test_alert(name: Name, wait: Wait = False, as_json: Json = False) -> None:
    """Send a test email to a job's alert recipients."""
    client = create_client()
    print_test_delivery(client, client.call("POST", build_path("jobs", name, "test-alert")), wait, as_json)


def _print_job_result(verb: str, job: Document, as_json: bool) -> None:
    print_result(job, as_json, f"{verb} {job['name']}. {describe_schedule(job)}")


def _print_side_effects(edited_job: Document, pause_verb: str, drop_verb: str) -> bool:
    for auto_pause in edited_job["switchesOff"]:
        description = (
            f"{auto_pause['author']}'s schedule of {auto_pause['job']}"
            if auto_pause["job"]
            else "a schedule that you may not view"
        )
        print_note(f"{pause_verb} {description} ({auto_pause['code']}).")
    for field in edited_job["droppedCredentials"]:
        credential = f"credential {field}".replace("credential httpTarget.headers.", "header ")
        print_note(f"{drop_verb} the {credential}, which someone else typed; runs fail until it is set again.")
    return bool(edited_job["switchesOff"] or edited_job["droppedCredentials"])


def _confirm_resume(client: CliClient, name: str, revision: int | None) -> int | None:
    """Print an automatically paused job, ask for confirmation, and return the revision that the user confirmed.

    The resumed schedule runs with this user's permissions, so the user must see the current definition. Return
    `revision` unchanged if no confirmation is requested.
    """
    if revision is None and can_prompt() and is_auto_paused(job := client.get(build_path("jobs", name))):
        for line in format_fields(order_job_fields(job)):
            print_note(line)
        require_confirmation("Switch it on, with your rights?")
        return int(job["revision"])
    return revision
