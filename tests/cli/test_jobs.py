import json
import re
import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.cli.processes import Terminal, run_slotwise
from tests.support.polling import wait_until

YEARLY = "0 9 1 1 *"


def test_readme_commands_produce_scheduled_run(cli, server):
    readme = (Path(__file__).parents[2] / "README.md").read_text().replace("http://127.0.0.1:8700", server.url)
    commands = [
        shlex.split(line, comments=True) for line in re.findall(r"^\.venv/bin/slotwise (.*)", readme, re.MULTILINE)
    ]
    assert [arguments[:2] for arguments in commands[:2]] == [["jobs", "create"], ["runs", "list"]]
    assert f"{server.url}/v1/health" in commands[0]
    assert [run_slotwise(server.home, *arguments).code for arguments in commands] == [0] * len(commands)

    # Schedule the job 2 seconds ahead, to avoid waiting for the next full minute.
    cli("jobs", "schedule", "hello", "--at", (datetime.now(UTC) + timedelta(seconds=2)).isoformat())
    wait_until(lambda: re.search(r" hello .* SUCCEEDED .* schedule ", cli(*commands[1]).stdout))


def test_flags_configure_job_and_http_request(cli, name, target):
    cli(
        *("jobs", "create", name, "--url", f"{target.url}/go", "-X", "put", "-H", "X-At: 12:30", "-H", "X-Two:2"),
        *("--body-file", "-", "-s", YEARLY, "-z", "Asia/Tokyo", "-l", "a.b=c=d", "--max-attempts", 3, "--alert", ""),
        *("--one-at-a-time", "--timeout", "90", "--folder", "Reports", "--set", "retryPolicy.multiplier=3"),
        stdin='{"größe": 1}',
    )
    job = cli.json("jobs", "show", name)
    assert (job["schedule"], job["timeZone"], job["labels"]) == (YEARLY, "Asia/Tokyo", {"a.b": "c=d"})
    assert (job["retryPolicy"]["maxAttempts"], job["retryPolicy"]["multiplier"]) == (3, 3)
    assert (job["onlyOneInstance"], job["responseTimeOut"], job["alert"]["emails"]) == (True, "90s", [])

    run = cli.json("jobs", "run", name, "--wait")
    [call] = target.calls
    assert (call.method, call.path, call.body.decode()) == ("PUT", "/go", '{"größe": 1}')
    assert (call.headers["X-At"], call.headers["X-Two"]) == ("12:30", "2")
    assert cli("runs", "log", run["id"]).stdout == "done\n"


def test_flags_override_file_and_update_changes_only_named_fields(cli, name, target):
    document = {"name": name, "labels": {"a": "1", "b": "2"}, "httpTarget": {"url": target.url, "method": "GET"}}
    cli("jobs", "create", "--file", "-", "-l", "b=3", "--async", stdin=json.dumps(document))
    job = cli.json("jobs", "update", name, "--unset", "labels.a", "--no-async", "--name", f"{name} 100%?")
    assert (job["labels"], job["async"], job["httpTarget"]["method"]) == ({"b": "3"}, False, "GET")
    assert cli.json("jobs", "show", f"{name} 100%?")["id"] == job["id"]


def test_file_with_stale_revision_is_rejected(cli, name, target):
    cli("jobs", "create", name, "--url", target.url)
    stale_job = cli.json("jobs", "show", name)
    cli("jobs", "update", name, "--description", "newer")
    assert (
        "revision 2, not 1" in cli("jobs", "update", name, "-f", "-", stdin=json.dumps(stale_job), exit_code=1).stderr
    )
    assert cli.json("jobs", "show", name)["description"] == "newer"


def test_job_lifecycle_commands(cli, name, target):
    assert "Only on request" in cli("jobs", "create", name, "--url", target.url).stdout
    assert cli.json("jobs", "schedule", name, "-s", YEARLY)["nextRunTime"].endswith("-01-01T09:00:00Z")
    cli("jobs", "pause", name, "--reason", "moving house")
    assert "moving house" in cli("jobs", "show", name).stdout
    assert [job["name"] for job in cli.json("jobs", "list", "-q", name, "--state", "paused", "--not-failing")] == [name]
    assert cli.json("jobs", "resume", name)["state"] == "ENABLED"
    assert cli.json("jobs", "unschedule", name)["nextRunTime"] is None
    key = cli("jobs", "signing-key", name).stdout
    assert key != cli("jobs", "signing-key", name, "--rotate").stdout == cli("jobs", "signing-key", name).stdout
    cli("jobs", "delete", name, "--revision", 1, exit_code=1)
    assert cli.json("jobs", "delete", name)["state"] == "DELETED"


def test_wait_continues_through_retries_and_fails_with_run(cli, name, target):
    target.replies = [(503, {}, b"busy"), (404, {}, b"gone")]
    cli("jobs", "create", name, "--url", target.url, "--max-attempts", 2, "--retry-delay", "1s")
    assert "404" in cli("jobs", "run", name, "--wait", exit_code=1).stderr
    [failed_run] = cli.json("runs", "list", "--job", name, "--state", "failed")
    assert re.search(r"\n1 .* 503 .*\n2 .* 404 ", cli("runs", "show", failed_run["id"]).stdout)

    target.replies = [(200, {}, b"")]
    assert cli.json("runs", "rerun", failed_run["id"], "--wait")["rerunOf"] == failed_run["id"]


def test_run_request_is_idempotent_and_cancellable(cli, name, target):
    cli("jobs", "create", name, "--url", target.url, "--async")
    [run_id] = {cli.json("jobs", "run", name, "--external-id", "once")["id"] for _ in range(2)}
    assert cli.json("runs", "cancel", run_id)["state"] == "CANCELLED"
    assert "cancelled it" in cli("jobs", "run", name, "--external-id", "once", "--wait", exit_code=1).stderr


def test_non_interactive_edit_requires_yes_flag_to_auto_pause_schedule(cli, name, target, editor_token):
    cli("jobs", "create", name, "--url", target.url, "-s", YEARLY, "-H", "Authorization: Bearer x")
    update_arguments = ("jobs", "update", name, "--body", "more")
    assert (
        "Would drop the header Authorization"
        in cli(*update_arguments, "--dry-run", "--yes", SLOTWISE_TOKEN=editor_token).stderr
    )
    assert (
        f"Would switch off admin's schedule of {name}"
        in cli(*update_arguments, SLOTWISE_TOKEN=editor_token, exit_code=1).stderr
    )
    assert cli.json("jobs", "show", name)["revision"] == 1

    assert "Dropped the header Authorization" in cli(*update_arguments, "--yes", SLOTWISE_TOKEN=editor_token).stderr
    assert "PAUSED (widened)" in cli("jobs", "list", "-q", name).stdout


def test_confirmation_applies_only_to_displayed_revision(cli, server, name, target, editor_token):
    cli("jobs", "create", name, "--url", target.url, "-s", YEARLY)

    def start_prompt(*arguments, **variables):
        return Terminal(server.home, "jobs", *arguments, **variables).wait_for_text("[y/N]")

    assert start_prompt("update", name, "--body", "first", SLOTWISE_TOKEN=editor_token).wait_for_exit("n\n").code == 1
    assert start_prompt("update", name, "--body", "first", SLOTWISE_TOKEN=editor_token).wait_for_exit("y\n").code == 0

    resume_terminal, delete_terminal = start_prompt("resume", name), start_prompt("delete", name)
    cli("jobs", "update", name, "--body", "second", "--yes", SLOTWISE_TOKEN=editor_token)
    resume_result, delete_result = resume_terminal.wait_for_exit("y\n"), delete_terminal.wait_for_exit("y\n")
    assert re.search(r"httpTarget.body +first", resume_result.stdout)
    assert all(result.code == 1 and "has changed it" in result.stdout for result in (resume_result, delete_result))
    assert cli.json("jobs", "show", name)["state"] == "PAUSED"


def test_tables_fit_80_columns_with_local_times_and_full_ids(cli, server, name, target):
    cli("jobs", "create", f"[red]{name} {'long ' * 12}:smile:", "--url", target.url, "--at", "2099-01-01T00:00:00Z")
    [job] = cli.json("jobs", "list", "-q", name)
    run = cli.json("jobs", "run", job["id"], "--wait")
    for arguments, expected in [
        (("jobs", "list", "-q", name), ["ENABLED", "2099-01-01 09:00:00"]),
        (("runs", "list", "--job", job["id"]), ["SUCCEEDED", run["id"]]),
    ]:
        screen = re.sub(r"\x1b\[\d+m", "", Terminal(server.home, *arguments, TZ="JST-9").wait_for_exit().stdout)
        assert max(map(len, screen.splitlines())) <= 80
        assert all(text in screen for text in [f"[red]{name}", ":smile:", *expected]), screen
    [_, piped_line] = cli("runs", "list", "--job", job["id"]).stdout.splitlines()
    assert piped_line.startswith(f"{run['id']}  {job['name']}  ")


def test_control_characters_in_user_text_are_escaped(cli, name, target):
    text = "a\x1b]0;title\x07\x9b2J\u202eb\rc"
    target.replies = [(200, {}, text.encode())]
    cli("jobs", "create", name, "--url", target.url, "--description", text, "-l", f"{text}={text}")
    run = cli.json("jobs", "run", name, "--wait")
    results = [
        cli("jobs", "show", name),
        cli("jobs", "show", name, "--json"),
        cli("runs", "log", run["id"]),
        cli("jobs", "update", name, "--set", f"{text}=1", exit_code=1),
    ]
    for result in results:
        assert "title" in result.stdout + result.stderr
        assert (result.stdout + result.stderr).replace("\n", "").isprintable()
    assert json.loads(results[1].stdout)["description"] == text


def test_list_stops_at_limit_and_reports_truncation(cli, name, target):
    for index in range(3):
        cli("jobs", "create", f"{name}-{index}", "--url", target.url, "-l", f"{name}=x")
    truncated, complete = (cli("jobs", "list", "-l", name, "-n", limit) for limit in (2, 3))
    assert (len(truncated.stdout.splitlines()), truncated.stderr) == (
        3,
        "These are the first 2; --limit 0 lists all.\n",
    )
    assert (len(complete.stdout.splitlines()), complete.stderr) == (4, "")
    assert len(cli.json("jobs", "list", "-l", f"{name}=x", "-n", 0)) == 3


@pytest.mark.parametrize(
    ("arguments", "stdin", "exit_code", "expected_error"),
    [
        (["create", "x", "-s", "61 * * * *"], "", 1, "schedule: '61 * * * *'"),
        (["create", "x", "--set", "shedule=@daily"], "", 1, "schedule"),
        (["create", "x", "-H", "no colon"], "", 2, "NAME:VALUE"),
        (["create", "x", "--max-attempts", "many"], "", 2, "'many' is not a whole number"),
        (["create", "-f", "-"], "{", 2, "is not JSON"),
        pytest.param(["create", "-f", "-"], '{"a":' * 3000 + "1" + "}" * 3000, 2, "recursion limit", id="deep"),
        (["create", "-f", "-"], "[]", 2, "is not a JSON object"),
        (["create", "-f", "missing.json"], "", 2, "missing.json"),
        (["update", "x"], "", 1, "Nothing to change"),
        (["show", ""], "", 1, "is empty"),
        (["show", "nothing"], "", 1, "There is no job 'nothing'"),
    ],
)
def test_input_errors_are_reported_on_stderr(cli, arguments, stdin, exit_code, expected_error):
    result = cli("jobs", *arguments, stdin=stdin, exit_code=exit_code)
    assert expected_error in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        ([], "Say what the job does: --url, --command"),
        (["--command", "echo hi"], "--environment: is required"),
        (["--query", "SELECT 1"], "--connection: is required"),
        (["--command", "true", "--environment", "none"], "--environment: 'none' is not an environment; `slotwise env"),
        (["--command", "", "--environment", "local", "-s", YEARLY], "scriptTarget: has nothing to do"),
        (["--url", "https://target.example", "--alert", "ops"], "--alert (alert.emails.0): 'ops' is not"),
        (["--set", "scriptTarget.command=date"], "scriptTarget.environment: is required"),
        (["--set", "httpTargt.url=x"], "httpTargt: is not a field that can be set; did you mean 'httpTarget'?"),
    ],
)
def test_validation_error_names_flag_when_flags_were_used(cli, name, arguments, expected_error):
    assert cli("jobs", "create", name, *arguments, exit_code=1).stderr.startswith(f"Error: {expected_error}")
