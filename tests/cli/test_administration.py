import csv
import json
import re
from datetime import datetime
from pathlib import Path

import pytest

from chalicelib.cli.main import COMMANDS
from tests.cli.processes import Terminal
from tests.support.smtp_server import run_smtp_server


@pytest.mark.parametrize(
    ("group", "create_flags", "update_flags", "field", "value"),
    [
        ("users", ["--service-account"], ["--email", "service@example.com"], "email", "service@example.com"),
        ("environments", ["--description", "tools"], ["--cpu", "512", "--memory", "1024"], "cpu", 512),
        ("connections", ["--kind", "http", "--url", "{url}"], ["--header", "X-Key"], "header", "X-Key"),
        ("webhooks", ["--url", "{url}"], ["--event", "job.missed"], "events", ["job.missed"]),
    ],
)
def test_resource_create_update_show_list_and_delete(
    cli, name, target, group, create_flags, update_flags, field, value
):
    cli(group, "create", name, *(flag.format(url=target.url) for flag in create_flags))
    cli(group, "update", name, *update_flags)
    assert cli.json(group, "show", name)[field] == value
    assert name in cli(group, "list").stdout
    cli(group, "delete", name)
    cli(group, "show", name, exit_code=1)


def test_secret_is_read_from_stdin_variable_or_prompt_but_never_arguments(cli, server, name, target):
    def get_sent_secret():
        cli("connections", "test", name)
        return target.calls[-1].headers["X-Key"]

    create_flags = ("--kind", "http", "--url", target.url, "--header", "X-Key", "--secret-stdin")
    assert "piped" not in cli("connections", "create", name, *create_flags, stdin="piped\n").stdout
    assert get_sent_secret() == "piped"
    cli("connections", "update", name, "--secret-env", "KEY", KEY="exported")
    assert get_sent_secret() == "exported"
    terminal = Terminal(server.home, "connections", "update", name, "--secret-prompt").wait_for_text("Secret:")
    assert "typed" not in terminal.wait_for_exit("typed\n").stdout
    assert get_sent_secret() == "typed"

    assert "--secret-stdin" in cli("connections", "update", name, "--set", "secret=x", exit_code=2).stderr
    assert "hunter" not in cli("connections", "update", name, "--secret-env", "hunter", exit_code=2).stderr
    target.replies = [(401, {}, b"")]
    assert "401" in cli("connections", "test", name, exit_code=1).stderr


def test_user_schedules_are_listed_and_taken_over(cli, name, target, editor_token):
    user_name = f"editor-{name}"
    cli("jobs", "create", name, "--url", target.url, "-s", "@yearly", "--folder", name, SLOTWISE_TOKEN=editor_token)
    assert re.search(r"EDIT +folder /", cli("me", SLOTWISE_TOKEN=editor_token).stdout)
    assert re.search(rf"{name} +EDIT", cli("folders", SLOTWISE_TOKEN=editor_token).stdout)
    assert [job["name"] for job in cli.json("users", "schedules", user_name)] == [name]
    assert cli.json("users", "take-over", user_name)["taken"] == [name]
    assert cli.json("jobs", "show", name)["author"] == "admin"

    [grant] = cli.json("grants", "list", "--user", user_name)
    assert f"{user_name} holds EDIT" in cli("grants", "show", grant["id"]).stdout
    cli("grants", "delete", grant["id"])
    assert cli.json("jobs", "list", SLOTWISE_TOKEN=editor_token) == []
    cli(
        "users",
        "tokens",
        "revoke",
        user_name,
        cli("users", "tokens", "list", user_name).stdout.splitlines()[1].split()[0],
    )
    cli("me", SLOTWISE_TOKEN=editor_token, exit_code=1)


def test_audit_log_is_filtered_and_exported(cli, name, target):
    job = cli.json("jobs", "create", name, "--url", target.url)
    cli("jobs", "update", name, "--description", "größer")
    day = datetime.fromisoformat(job["createTime"]).astimezone().date()
    assert re.search(rf"admin +http.update +{name} +description", cli("audit", "--job", name).stdout)
    assert len(cli.json("audit", "--job", name, "--action", "http.create", "--from", day, "--to", day)) == 1
    assert cli.json("audit", "--job", name, "--to", "2020-01-01 09:00") == []

    items = cli.json("audit", "--job", name)
    assert [json.loads(line) for line in cli("audit", "--job", name, "--export", "jsonl").stdout.splitlines()] == items
    rows = csv.DictReader(cli("audit", "--job", name, "--export", "csv").stdout.splitlines())
    assert [row["action"] for row in rows] == ["http.update", "http.create"]


def test_wait_flag_waits_for_test_alert_delivery(cli, name, target):
    with run_smtp_server("plain") as mail_server:
        cli("connections", "create", name, "--kind", "smtp", "--url", mail_server.url, "--from", "slotwise@example.com")
        cli("jobs", "create", name, "--url", target.url, "--alert", "ops@example.com", "--alert-connection", name)
        delivery = cli.json("jobs", "test-alert", name, "--wait")
    assert mail_server.recipients == [["ops@example.com"]]
    assert re.search(rf"{delivery['id']} .* DELIVERED", cli("deliveries", "list", "--job", name).stdout)
    assert "succeeded" in cli("deliveries", "show", delivery["id"]).stdout


def test_failed_webhook_test_fails_command(cli, name, target):
    target.replies = [(404, {}, b"")]
    key = cli.json("webhooks", "create", name, "--url", target.url)["signingKey"]
    assert cli.json("webhooks", "rotate-key", name)["key"] != key
    assert "404" in cli("webhooks", "test", name, "--wait", exit_code=1).stderr
    cli("webhooks", "delete", name)


def test_list_setting_is_replaced_and_cleared(cli):
    cli("settings", "update", "--allowed-mail-domain", "example.com", "--allowed-mail-domain", "example.org")
    assert re.search(r"allowedMailDomains +example.com, example.org", cli("settings", "show").stdout)
    assert cli.json("settings", "update", "--allowed-mail-domain", "")["allowedMailDomains"] == []


def test_preview_shows_schedule_and_local_time_zones(server):
    arguments = ("preview", "30 6 * * 1-5", "-z", "America/New_York", "--after", "2030-01-04T12:00:00Z", "-n", "1")
    assert Terminal(server.home, *arguments, TZ="JST-9").wait_for_exit().stdout.splitlines() == [
        "At 06:30, Monday through Friday (America/New_York)",
        "Mon 2030-01-07 06:30 EST   here Mon 2030-01-07 20:30 JST",
    ]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_documentation(cli, command):
    assert COMMANDS[command][1] in cli(command, "--help").stdout
    assert f"`{command}" in (Path(__file__).parents[2] / "docs/cli.md").read_text()
