"""The `slotwise apply` and `slotwise export` commands."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from chalicelib.cli.client.http_client import CliClient, create_client
from chalicelib.cli.errors import CommandError
from chalicelib.cli.options.input_files import describe_path, get_file_id, read_text
from chalicelib.cli.rendering import manifest_plans
from chalicelib.cli.rendering.output import Json, print_json
from chalicelib.cli.rendering.terminal import print_note, show_progress
from chalicelib.cli.rendering.text import Document


def apply_manifest(
    file: Annotated[Path, Argument(metavar="FILE", help="YAML or JSON; - is standard input.")],
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan and change nothing.")] = False,
    prune: Annotated[bool, Option("--prune", help="Delete what this file created and no longer lists.")] = False,
    take_over: Annotated[
        bool, Option("--take-over", help="Become the author of others' schedules that would switch off.")
    ] = False,
    as_json: Json = False,
) -> None:
    text, client = read_text(file), create_client()
    plan, apply_options = manifest_plans.request_plan(
        client, text, {"fileId": get_file_id(file), "takeOver": take_over}, prune=prune
    )
    steps, problems = plan["steps"], plan["problems"]
    is_blocked = not take_over and any(step["switchesOff"] for step in steps)
    should_apply = not (dry_run or problems or is_blocked)
    manifest_plans.print_problems(problems, describe_path(file))
    if not as_json:
        manifest_plans.print_steps(steps)
    for message in plan["notes"]:
        print_note(message)
    if should_apply:
        applied_steps = _apply_steps(client, plan, apply_options, describe_path(file), as_json=as_json)
        # A step is missing from `applied_steps` if another user made the same change after the plan.
        steps, plan = applied_steps, plan | {"unchanged": plan["unchanged"] + len(steps) - len(applied_steps)}
    if as_json:
        _print_json_result(plan, steps, applied=should_apply)
    elif not problems:
        print(_format_summary(manifest_plans.count_actions(steps), plan["unchanged"], should_apply))
    if problems:
        missing_variables = ", ".join(plan["missingVariables"])
        raise CommandError(
            "Nothing was changed." + (f" Set these variables: {missing_variables}" if missing_variables else "")
        )
    if is_blocked and not dry_run:
        raise CommandError("Nothing was changed, as others' schedules would switch off; --take-over makes them yours.")


def export_manifest(
    folder: Annotated[str | None, Option(help="Only the jobs in this folder and below it.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of YAML.")] = False,
) -> None:
    client, pages = create_client(), list[Document]()
    with show_progress() as update_progress:
        while not pages or pages[-1]["nextPageToken"]:
            page_token = pages[-1]["nextPageToken"] if pages else None
            pages.append(client.get("/files/export", {"folder": folder, "pageSize": 1000, "pageToken": page_token}))
            update_progress(f"Exported {sum(len(page['content']['jobs']) for page in pages):,} jobs so far")
    jobs = [*page["content"]["jobs"] for page in pages]
    if folder and not jobs:
        print_note(f"There is no job in {folder!r}; `slotwise folders` lists those that you may view.")
    # Print only after the last page: a truncated file that is later applied with --prune would delete the missing jobs.
    if as_json:
        print_json(pages[0]["content"] | {"jobs": jobs})
    else:
        sys.stdout.buffer.write("".join(page["text"] for page in pages).encode())


def _apply_steps(
    client: CliClient, plan: Document, apply_options: Document, source: str, *, as_json: bool
) -> list[Document]:
    """Return the steps that were applied. If applying stops early, print those before the error is raised."""
    try:
        return manifest_plans.apply_steps(client, plan["steps"], apply_options, source)
    except manifest_plans.ApplyStoppedError as error:
        if as_json:
            _print_json_result(plan | {"problems": error.problems}, error.applied_steps, applied=False)
        elif error.applied_steps:
            print("Only these steps are confirmed as applied:")
            manifest_plans.print_steps(error.applied_steps)
        raise


def _print_json_result(plan: Document, steps: list[Document], *, applied: bool) -> None:
    # A step's body may contain a literal secret from the file, and this output is often stored in CI logs.
    redacted_steps = [{name: value for name, value in step.items() if name != "body"} for step in steps]
    print_json(plan | {"steps": redacted_steps, "applied": applied})


def _format_summary(counts_by_action: dict[str, int], unchanged_count: int, applied: bool) -> str:
    parts = [
        f"{count:,} {action}d" if applied else f"{count:,} to {action}" for action, count in counts_by_action.items()
    ]
    return f"{', '.join(parts)}, {unchanged_count:,} unchanged."
