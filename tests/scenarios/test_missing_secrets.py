"""Tests that a referenced secret missing from the vault fails the attempt, and that the tick reads no secret."""

from unittest.mock import patch

import pytest

from chalicelib.store import keys
from tests.support.harness import TARGET_URL
from tests.targets.script_builders import build_shell, get_outcome

CONNECTIONS = {
    "http": {"url": "https://target.example"},
    "aws": {"roleArn": "arn:aws:iam::123456789012:role/slotwise_job_reports"},
    "sql": {"url": "postgresql://reader@db.example/shop"},
    "smtp": {"url": "smtp://mailer@mail.example", "from": "jobs@example.com"},
}
TARGETS = {
    "http": {"httpTarget": {"connection": "erp", "url": TARGET_URL}},
    "aws": {"awsTarget": {"connection": "erp", "service": "sqs", "action": "ListQueues"}},
    "sql": {"sqlScriptTarget": {"connection": "erp", "sql": "SELECT 1"}},
    "smtp": {"emailTarget": {"connection": "erp", "to": ["ops@example.com"], "subject": "Report"}},
}
MISSING_MESSAGE = "The secret of the connection 'erp' is missing from the vault"


def create_connection(harness, kind):
    harness.admin.post("/connections", {"name": "erp", "kind": kind, "secret": "s3cret-value", **CONNECTIONS[kind]})
    return harness.runtime.repository.get_required(keys.CONNECTIONS.build_name_key("erp")).secret_id


@pytest.mark.parametrize("kind", CONNECTIONS)
def test_missing_connection_secret_fails_attempt_and_connection_test(sqlite_harness, kind):
    harness = sqlite_harness
    harness.runtime.vault.delete(create_connection(harness, kind))
    harness.create_job(**TARGETS[kind])
    run = harness.run_job()
    assert (get_outcome(run), len(run["attempts"])) == (("FAILED", "connection-unusable"), 1)
    assert MISSING_MESSAGE in run["reason"]["message"]
    result = harness.admin.post("/connections/erp/test")
    assert (result["ok"], MISSING_MESSAGE in result["message"]) == (False, True)
    assert (harness.target.call_count, harness.tasks.launched) == (0, {})


def test_missing_environment_secret_fails_script(harness):
    harness.configure_environment(secrets={"TOKEN": "s3cret-value"})
    harness.runtime.vault.delete(
        harness.runtime.repository.get_required(keys.ENVIRONMENTS.build_name_key("local")).secret_ids["TOKEN"]
    )
    harness.create_job(**build_shell("true"))
    run = harness.run_job()
    assert (get_outcome(run), harness.tasks.launched) == (("FAILED", "start-failed"), {})
    assert "The secret TOKEN of the environment 'local' is missing" in run["reason"]["message"]


@pytest.mark.parametrize("kind", ["http", "script"])
def test_secret_replaced_during_start_is_read_again(sqlite_harness, kind):
    harness, get_secret = sqlite_harness, sqlite_harness.runtime.vault.get
    create_connection(harness, "http")
    harness.configure_environment(secrets={"TOKEN": "s3cret-value"})
    harness.create_job(**TARGETS["http"] if kind == "http" else build_shell('test "$TOKEN" = new-value'))
    is_replaced = False

    def replace_and_get_secret(secret_id):
        nonlocal is_replaced
        if not is_replaced:
            is_replaced = True
            harness.admin.patch("/connections/erp", {"secret": "new-value"})
            harness.configure_environment(secrets={"TOKEN": "new-value"})
        return get_secret(secret_id)

    with patch.object(harness.runtime.vault, "get", replace_and_get_secret):
        assert get_outcome(harness.run_job()) == ("SUCCEEDED", None)
    assert harness.target.get_header_values("Authorization") == (["Bearer new-value"] if kind == "http" else [])


def test_tick_recovers_runs_without_reading_secrets(harness):
    """On moto, the fixture's teardown also checks each request against the tick's IAM role."""
    create_connection(harness, "http")
    harness.create_job("56 8 * * *", **TARGETS["http"], alert={"lateAfter": "1m"})
    harness.create_job("58 8 * * *", name="missed", **TARGETS["http"], runMissedJob=True)
    harness.create_job(name="manual", **TARGETS["http"])
    harness.admin.post("/jobs/manual/run")
    with patch.object(harness.runtime.vault, "get", wraps=harness.runtime.vault.get) as get_secret:
        for time in ("08:56:40", "09:03", "09:20"):
            harness.set_time(time)
            harness.run_tick()
    assert [harness.get_history(name)[0][1:] for name in ("job", "missed", "manual")] == [
        ("FAILED", "queue-timeout")
    ] * 3
    get_secret.assert_not_called()
