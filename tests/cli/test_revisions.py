"""The command line makes an edit conditional on the revision that its user has read."""

import json

import pytest

from chalicelib.cli.client.http_client import create_client
from chalicelib.cli.options import crud_commands


@pytest.mark.parametrize("kind", ["calendars", "settings"])
def test_stale_file_and_stale_revision_flag_are_refused(cli, name, kind):
    names, field, values = ([name], "description", "ab") if kind == "calendars" else ([], "workerCapacity", (31, 20))
    if names:
        cli(kind, "create", name)
    original = cli.json(kind, "show", *names)
    cli(kind, "update", *names, "--file", "-", stdin=json.dumps(original | {field: values[0]}))

    stale_file = json.dumps(original | {field: values[1]})
    assert "has changed it" in cli(kind, "update", *names, "--file", "-", stdin=stale_file, exit_code=1).stderr
    update_arguments = (kind, "update", *names, "--set", f"{field}={values[1]}", "--revision")
    assert "has changed it" in cli(*update_arguments, original["revision"], exit_code=1).stderr
    assert cli.json(*update_arguments, original["revision"] + 1)[field] == values[1]


def test_delete_confirmation_does_not_cover_a_later_edit(cli, name, monkeypatch):
    cli("calendars", "create", name)
    monkeypatch.setattr(crud_commands, "can_prompt", lambda: True)
    monkeypatch.setattr(
        crud_commands,
        "require_confirmation",
        lambda _: create_client().call("PATCH", f"/calendars/{name}", {"description": "edited"}),
    )

    assert "has changed it" in cli("calendars", "delete", name, exit_code=1).stderr
    cli("calendars", "delete", name, "--yes", "--revision", 2)
