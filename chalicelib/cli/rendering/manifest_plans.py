"""Requests the plan for a manifest, prints it, and applies its steps in batches."""

import json
import os
from collections import Counter
from collections.abc import Iterator

from chalicelib.cli.client.http_client import CliClient
from chalicelib.cli.errors import CommandError
from chalicelib.cli.rendering.terminal import print_note, show_progress
from chalicelib.cli.rendering.text import Document, escape_unprintable

_MAX_BATCH_STEPS = 250
_MAX_BATCH_BYTES = 1024 * 1024
_MAX_ROUTINE_LINES = 100
_ACTION_SYMBOLS = {"create": "+", "change": "~", "delete": "-"}


class ApplyStoppedError(CommandError):
    """Applying ended early. `applied_steps` lists the steps that the server confirmed."""

    def __init__(self, message: str, applied_steps: list[Document], problems: list[Document]) -> None:
        super().__init__(message)
        self.applied_steps, self.problems = applied_steps, problems


def request_plan(
    client: CliClient, text: str, apply_options: Document, *, prune: bool = False
) -> tuple[Document, Document]:
    """Return the plan for the manifest `text`, and the options with which to apply it.

    Only the environment variables that a secret requires are sent to the server.
    """
    variables: dict[str, str] = {}
    with show_progress() as update_progress:
        update_progress("Checking")
        while True:
            response = client.call(
                "POST", "/files/plan", apply_options | {"text": text, "prune": prune, "variables": variables}
            )
            available_variables = {
                name: os.environ[name]
                for name in response["missingVariables"]
                if os.environ.get(name) and (f"${{{name}}}" in text or name.startswith("SLOTWISE_SECRET_"))
            }
            if available_variables.keys() <= variables.keys():
                return response, apply_options | {"fileId": response["fileId"], "variables": variables}
            variables |= available_variables


def apply_steps(
    client: CliClient, steps: list[Document], apply_options: Document, source: str | None
) -> list[Document]:
    applied_steps: list[Document] = []
    with show_progress() as update_progress:
        for batch in _batch_steps(steps):
            update_progress(f"Applied {len(applied_steps):,} of {len(steps):,}")
            try:
                response = client.call("POST", "/files/apply", apply_options | {"steps": batch})
            except CommandError as error:
                outcome = (
                    f"Applied {len(applied_steps):,} of {len(steps):,} changes, "
                    f"and perhaps some of the next {len(batch):,}"
                )
                raise ApplyStoppedError(
                    f"{error} {outcome}; running this again does the rest.", applied_steps, []
                ) from None
            applied_steps += response["steps"]
            if response["problems"]:
                print_problems(response["problems"], source)
                outcome = f"Stopped after {len(applied_steps):,} of {len(steps):,} changes"
                raise ApplyStoppedError(f"{outcome}; --dry-run shows the rest.", applied_steps, response["problems"])
    return applied_steps


def print_problems(problems: list[Document], source: str | None) -> None:
    """Print `problems` to stderr.

    If `source` is None, omit line numbers, because they refer to no file that the user has.
    """
    for problem in problems:
        location = source and problem["line"] and f"{source}, line {problem['line']}"
        print_note(": ".join(filter(None, [location, problem["entry"], problem["field"], problem["message"]])))


def print_steps(steps: list[Document]) -> None:
    """Print `steps`. Creates and changes without notes are only counted after the first `_MAX_ROUTINE_LINES`."""
    routine_count = 0
    for step in steps:
        notes = [f"switches off {_describe_schedule(auto_pause)}" for auto_pause in step["switchesOff"]]
        notes += [f"takes over {_describe_schedule(auto_pause)}" for auto_pause in step["takesOver"]] + step["notes"]
        if not notes and step["action"] != "delete" and (routine_count := routine_count + 1) > _MAX_ROUTINE_LINES:
            continue
        subject = "settings" if step["kind"] == "settings" else f"{step['kind']} {step['name']}"
        fields = f" ({', '.join(step['fields'])})" if step["fields"] else ""
        print(escape_unprintable(f"{_ACTION_SYMBOLS[step['action']]} {step['action']} {subject}{fields}"))
        for message in notes:
            print(escape_unprintable(f"    {message}"))
    if routine_count > _MAX_ROUTINE_LINES:
        print(f"and {routine_count - _MAX_ROUTINE_LINES:,} more; --json lists all")


def count_actions(steps: list[Document]) -> dict[str, int]:
    actions = Counter(step["action"] for step in steps)
    return {action: actions[action] for action in _ACTION_SYMBOLS}


def _describe_schedule(auto_pause: Document) -> str:
    description = (
        f"{auto_pause['author']}'s schedule of {auto_pause['job']}"
        if auto_pause["job"]
        else "a schedule that you may not view"
    )
    return f"{description} ({auto_pause['code']})"


def _batch_steps(steps: list[Document]) -> Iterator[list[Document]]:
    batch: list[Document] = []
    batch_bytes = 0
    for step in steps:
        if len(batch) == _MAX_BATCH_STEPS or batch_bytes > _MAX_BATCH_BYTES:
            yield batch
            batch, batch_bytes = [], 0
        batch.append(
            {name: step[name] for name in ("kind", "name", "action", "line", "body", "revision", "fingerprint")}
        )
        batch_bytes += len(json.dumps(step["body"]))
    if batch:
        yield batch
