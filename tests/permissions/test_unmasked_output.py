"""Output that an earlier release stored without masking."""

import pytest

from chalicelib.domain.security.redaction import MASK
from chalicelib.domain.targets.base import Target
from chalicelib.engine.execution.output_redaction import WITHHELD_OUTPUT
from chalicelib.ports.http import HttpResponse
from chalicelib.store import keys
from chalicelib.store.record_mapping import build_put
from tests.permissions.api_actions import create_connection
from tests.support.harness import TARGET_URL
from tests.support.smtp_server import run_smtp_server
from tests.targets.script_builders import build_shell

SCRIPT = build_shell("echo pw=$PGPASSWORD; exit 1", env={"PGPASSWORD": "PLANTED"})
CALL = {"httpTarget": {"url": f"{TARGET_URL}?api_key=PLANTED"}}
ROTATION = {"scriptTarget": {"env": {"PGPASSWORD": "rotated"}}}


@pytest.fixture
def store_unmasked_run(sqlite_harness, monkeypatch):
    def store_run(target, patch=None):
        sqlite_harness.target.enqueue_responses(lambda request: HttpResponse(400, request.url.encode()))
        with run_smtp_server("plain") as server, monkeypatch.context() as context:
            create_connection(sqlite_harness, "relay", kind="smtp", url=server.url, **{"from": "jobs@example.com"})
            alert = {"emails": ["ops@example.com"], "connection": "relay"}
            context.setattr(Target, "mask_credentials", lambda target: target)
            context.setattr(Target, "get_credentials", lambda target: [])
            job_id = sqlite_harness.create_job("56 8 * * *", folder="Sales", alert=alert, **target)["id"]
            sqlite_harness.run_until("08:56:10")
            sqlite_harness.run_until_idle()
            if patch:
                sqlite_harness.admin.patch("/jobs/job", patch)
        records = sqlite_harness.runtime.repository
        records.write(
            [
                [
                    build_put(
                        records.get_required(keys.build_job_key(job_id)).copy_with(
                            cached_secret_values=None, masked_since=None
                        )
                    )
                ]
            ]
        )
        return sqlite_harness.admin.list_all("/runs")[0]["id"]

    return store_run


def assert_output_contains(reader, run_id, expected):
    [delivery, *_] = [each for each in reader.list_all("/deliveries") if each["event"]["output"]]
    run_paths = "/runs", "/jobs/job/runs", f"/runs/{run_id}", f"/runs/{run_id}/log"
    for path in *run_paths, "/deliveries", f"/deliveries/{delivery['id']}":
        text = reader.send_request("GET", path).text
        assert expected in text, path
        assert "PLANTED" not in text, path


@pytest.mark.parametrize("patch", [ROTATION, {"scriptTarget": {"env": {"PGPASSWORD": None}}}])
def test_replaced_credential_stays_masked(sqlite_harness, runner, store_unmasked_run, patch):
    run_id = store_unmasked_run(SCRIPT)
    assert_output_contains(runner, run_id, f"pw={MASK}")
    sqlite_harness.admin.patch("/jobs/job", patch)
    assert_output_contains(runner, run_id, f"pw={MASK}")


def test_credential_replaced_before_the_upgrade_is_masked(runner, store_unmasked_run):
    assert_output_contains(runner, store_unmasked_run(SCRIPT, ROTATION), f"pw={MASK}")


@pytest.mark.parametrize("target", [SCRIPT, CALL])
def test_output_is_masked_after_deletion_and_withheld_after_erasure(sqlite_harness, runner, store_unmasked_run, target):
    run_id = store_unmasked_run(target)
    sqlite_harness.admin.delete("/jobs/job")
    assert_output_contains(runner, run_id, MASK)
    sqlite_harness.admin.post("/jobs/job/erase")
    assert_output_contains(runner, run_id, WITHHELD_OUTPUT)
    assert WITHHELD_OUTPUT not in sqlite_harness.admin.get(f"/runs/{run_id}/log")["text"]


def test_reason_that_quotes_a_replaced_credential_is_masked(sqlite_harness, runner, store_unmasked_run):
    records = sqlite_harness.runtime.repository
    run = records.get_required(keys.build_run_key(store_unmasked_run(SCRIPT, ROTATION)))
    reason = run.reason.copy_with(message="Refused PLANTED.")
    records.write([[build_put(run.copy_with(reason=reason, attempts=[run.attempts[0].copy_with(reason=reason)]))]])
    for reply in runner.get("/runs"), runner.get("/jobs/job"), runner.get("/audit", job="job"):
        assert f"Refused {MASK}." in str(reply)
        assert "PLANTED" not in str(reply)


def test_output_of_a_job_without_credentials_stays_readable(sqlite_harness, runner, store_unmasked_run):
    run_id = store_unmasked_run(build_shell("echo ordinary; exit 1"))
    sqlite_harness.admin.delete("/jobs/job")
    sqlite_harness.admin.post("/jobs/job/erase")
    assert_output_contains(runner, run_id, "ordinary")


def test_output_that_was_stored_masked_stays_readable(sqlite_harness, runner):
    sqlite_harness.create_job(folder="Sales", **SCRIPT)
    run_id = sqlite_harness.run_job()["id"]
    sqlite_harness.admin.delete("/jobs/job")
    sqlite_harness.admin.post("/jobs/job/erase")
    assert runner.get(f"/runs/{run_id}/log")["text"] == f"pw={MASK}\n"
