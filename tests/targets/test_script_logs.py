"""Tests script logs and the redaction of secrets in them."""

import json

import pytest

from chalicelib.domain.security.log_redaction import LogRedactor
from chalicelib.ports.support.task_commands import LOG_TRUNCATION_NOTICE
from chalicelib.ports.tasks import LOG_HEAD_BYTES, LOG_TAIL_BYTES
from tests.alerts.smtp_connections import create_smtp_connection
from tests.support.smtp_server import run_smtp_server
from tests.targets.script_builders import SECRET, build_shell, build_wait_loop, get_log, start_run, wait_for_log


def test_live_log_is_append_only_and_never_shows_partial_secret(harness, tmp_path):
    harness.configure_environment(secrets={"KEY": "first-line\nsecond-line", "TOKEN": "a/b+c-4711"})
    signal_file = tmp_path / "gate"
    code = (
        f"echo 100%25; echo first-line; printf second; {build_wait_loop(signal_file)}; echo -line; echo a%2fb+c-4711 é"
    )
    harness.create_job(**build_shell(code))
    live_log = wait_for_log(harness, run_id := start_run(harness), "********")
    assert (live_log["text"], live_log["complete"]) == ("100%25\n********\n", False)
    signal_file.touch()
    harness.run_until_idle()
    remaining_log = get_log(harness, run_id, live_log["nextOffset"])
    assert (remaining_log["text"], remaining_log["complete"]) == ("********\n******** é\n", True)
    assert get_log(harness, run_id)["text"] == live_log["text"] + remaining_log["text"]


def test_log_truncation_leaves_no_partial_secret(sqlite_harness):
    sqlite_harness.configure_environment(secrets={"TOKEN": SECRET})
    code = (
        f"import os; s = os.environ['TOKEN']; "
        f"print('.' * {LOG_HEAD_BYTES - 9} + s + '.' * 999 + s + '.' * {LOG_TAIL_BYTES - 9})"
    )
    sqlite_harness.create_job(**build_shell(code, language="python"))
    run_id, text, page = sqlite_harness.run_job()["id"], "", {"complete": False, "nextOffset": 0}
    while not page["complete"]:
        text += (page := get_log(sqlite_harness, run_id, page["nextOffset"]))["text"]
    assert text == "." * (LOG_HEAD_BYTES - 9) + LOG_TRUNCATION_NOTICE.decode() + "." * (LOG_TAIL_BYTES - 9) + "\n"


def test_truncation_inside_multibyte_character_leaves_no_partial_secret():
    mask, log = LogRedactor(["geheimß-wort"]), "< geheimß-wort >".encode()
    assert (mask.redact_head(log[:9]), mask.redact_tail(log[9:])) == ("< ", " >")


@pytest.mark.parametrize("edit", ["job", "secret"])
def test_edit_during_run_does_not_unmask_secret(sqlite_harness, tmp_path, edit):
    harness = sqlite_harness
    harness.configure_environment(secrets={"TOKEN": SECRET})
    harness.configure_environment("other")
    harness.create_job(**build_shell(f"echo is $TOKEN; {build_wait_loop(tmp_path / 'gate')}"))
    wait_for_log(harness, run_id := start_run(harness), "is")
    if edit == "job":
        harness.admin.patch("/jobs/job", {"scriptTarget": {"environment": "other"}})
    else:
        harness.configure_environment(secrets={"TOKEN": "another"})
    assert SECRET not in get_log(harness, run_id)["text"]
    (tmp_path / "gate").touch()
    harness.run_until_idle()
    [run], text = harness.list_runs(), get_log(harness, run_id)["text"]
    assert (run["state"], run["attempts"][0]["output"]) == ("SUCCEEDED", text)
    assert text == "is ********\n" if edit == "job" else text.startswith("[The log is withheld")


def test_alert_quotes_output_with_secret_masked(sqlite_harness):
    harness = sqlite_harness
    harness.configure_environment(secrets={"TOKEN": SECRET})
    with run_smtp_server("plain") as server:
        alert = {"emails": ["ops@example.com"], "connection": create_smtp_connection(harness, server)}
        harness.create_job("56 8 * * *", **build_shell("echo refused $TOKEN >&2; exit 7"), alert=alert)
        harness.run_until("08:56")
        harness.run_until_idle()
    [mail] = server.messages
    assert "code 7" in mail.get_content()
    assert "refused ********" in mail.get_content()
    assert SECRET not in json.dumps([harness.admin.list_all(path) for path in ("/runs", "/audit", "/environments")])


def test_log_expires_with_run_history(harness):
    harness.configure_environment()
    harness.create_job(**build_shell("echo words"))
    log_key = f"logs/{harness.run_job()['id']}_1_0.log"
    for day, is_retained in ("2030-04-06", True), ("2030-04-08", False):
        harness.set_time(f"{day} 09:00")
        harness.run_tick()
        assert harness.runtime.blobs.exists(log_key) == is_retained
