"""An export, or a manifest whose flows read their own outputs, can be applied to an empty installation."""

import pytest

from chalicelib.store import keys
from chalicelib.store.record_mapping import build_put
from tests.manifests.api_actions import (
    apply_manifest,
    build_group_job,
    build_http_job,
    export_manifest,
    list_problems,
    plan_manifest,
)
from tests.support.harness import open_harness


def build_flow(name, output, *sources):
    nodes = [{"name": "result", "sql": "select 1 as id"}, {"output": "result", "publish": {"name": output}}]
    return {"name": name, "folder": "Data", "flowTarget": {"sources": list(sources), "nodes": nodes}}


def populate_installation(harness):
    admin = harness.admin
    connection = {"name": "relay", "kind": "smtp", "url": "smtp://mail.example", "from": "jobs@example.com"}
    admin.post("/connections", connection | {"secret": "password"})
    admin.patch("/settings", {"mailConnection": "relay", "timeZone": "Europe/Berlin"})
    admin.post("/calendars", {"name": "closed", "dates": ["12-24"]})
    analyst = harness.create_user("analyst", ("EDIT", ""), ("CONNECT", "relay"), email="analyst@example.com")
    harness.create_user("former", ("VIEW", "Data"), active=False)

    harness.create_job(name="once", runAt="2030-01-07T08:56:00Z")
    harness.create_job("* * * * *", "expired", startNoLaterTime="2030-01-07T08:56:30Z")
    harness.create_job(
        "@daily", "alerting", alert={"emails": ["ops@example.com"]}, skipCalendars=["closed"], externalId="1"
    )
    analyst.create_job("@daily", "same external id", externalId="1")
    admin.post("/jobs", {"name": "mail", "emailTarget": {"to": ["ops@example.com"], "subject": "Report"}})
    for name in "running", "left", "right", "retired":
        admin.post("/jobs", build_flow(name, f"{name}_rows"))
    for name, source in ("running", "running_rows"), ("left", "right_rows"), ("right", "left_rows"):
        admin.patch(f"/jobs/{name}", {"flowTarget": {"sources": [source]}})
    assert harness.run_job("retired")["state"] == "SUCCEEDED"
    admin.delete("/jobs/retired")
    admin.post("/jobs", build_flow("reader", "reader_rows", "retired_rows"))
    admin.post("/jobs", build_group_job("nightly", "left", "once", "mail", schedule="@daily"))
    harness.run_until("08:58")
    assert [harness.get_job(name)["state"] for name in ("once", "expired")] == ["DONE", "DONE"]


@pytest.mark.parametrize("backend", ["sqlite", "moto"])
def test_export_of_populated_installation_applies_to_empty_installation(tmp_path, backend):
    with open_harness("sqlite", tmp_path / "source") as source:
        populate_installation(source)
        source.admin.delete("/environments/local")  # The AWS backend would require an `image` for this environment.
        text, next_run_time = export_manifest(source.admin), source.get_job("nightly")["nextRunTime"]
        assert apply_manifest(source.admin, text) == []

    with open_harness(backend, tmp_path / "target") as target:
        target.set_time("08:58")
        if target.runtime.capabilities.runs_local_tasks:
            target.admin.delete("/environments/local")
        variables = dict.fromkeys(plan_manifest(target.admin, text)["missingVariables"], "password")
        apply_manifest(target.admin, text, variables=variables)

        assert export_manifest(target.admin) == text
        assert apply_manifest(target.admin, text) == []
        assert target.get_job("nightly")["nextRunTime"] == next_run_time
        assert target.admin.get("/users/former")["active"] is False
        target.run_until("09:00")
        assert target.target.requests == []


def test_flow_that_reads_its_own_output_applies(harness):
    manifest = [build_flow("running", "totals", "totals")]
    assert plan_manifest(harness.admin, manifest)["unchanged"] == 0
    assert apply_manifest(harness.admin, manifest) == ["create datasource totals", "create job running"]
    assert harness.admin.get("/datasources/totals")["job"] == "running"
    assert apply_manifest(harness.admin, manifest) == []


def test_source_that_no_entry_provides_is_still_a_problem(sqlite_harness):
    [(_, field, _)] = list_problems(sqlite_harness.admin, [build_flow("running", "totals", "totals", "misspelt")])
    assert field == "flowTarget.sources.1"


def test_reserved_datasource_needs_edit_and_can_be_deleted(sqlite_harness):
    manifest = {"datasources": [{"name": "totals", "folder": "Data"}]}
    assert "needs EDIT" in list_problems(sqlite_harness.create_user("viewer", ("VIEW", "")), manifest)[0][2]
    apply_manifest(sqlite_harness.admin, manifest)
    sqlite_harness.admin.delete("/datasources/totals", status=204)


def test_settings_and_users_keep_omitted_fields_and_are_never_pruned(sqlite_harness):
    admin = sqlite_harness.admin
    admin.patch("/settings", {"historyDays": 365})
    apply_manifest(
        admin, {"id": "file", "settings": {"timeZone": "Asia/Tokyo"}, "users": [{"name": "ops", "admin": True}]}
    )

    assert apply_manifest(admin, {"id": "file", "users": [{"name": "ops"}]}) == []
    assert apply_manifest(admin, {"id": "file"}, prune=True) == []
    assert admin.get("/settings").items() >= {"historyDays": 365, "timeZone": "Asia/Tokyo"}.items()
    assert admin.get("/users/ops")["admin"] is True


def test_only_administrators_change_users_and_settings(sqlite_harness):
    manager = sqlite_harness.create_user("manager", ("MANAGE", ""))
    sqlite_harness.create_user("viewer", ("VIEW", ""), email="private@example.com")
    assert "private@" not in export_manifest(manager)
    assert apply_manifest(manager, export_manifest(manager)) == []
    users = [{"name": "manager", "admin": True}, {"name": "viewer", "email": "private@example.com"}]
    problems = list_problems(manager, {"users": users, "settings": {"historyDays": 1}})
    assert [message[:19] for *_, message in problems] == ["Only administrators"] * 3


def test_done_job_is_unchanged_if_only_run_missed_job_differs(sqlite_harness):
    one_time_job = build_http_job("job", runAt="2030-01-07T08:56:00Z")
    apply_manifest(sqlite_harness.admin, [one_time_job | {"runMissedJob": False}])
    assert plan_manifest(sqlite_harness.admin, [one_time_job | {"runMissedJob": True}])["steps"][0]["fields"] == [
        "runMissedJob"
    ]
    sqlite_harness.run_until("08:57")
    assert apply_manifest(sqlite_harness.admin, [one_time_job | {"runMissedJob": True}]) == []


def test_export_on_one_machine_omits_the_container_fields_that_it_refuses(sqlite_harness):
    admin, role_arn = sqlite_harness.admin, "arn:aws:iam::123456789012:role/scripts"
    assert admin.patch("/environments/local", {"roleArn": role_arn}, status=400)["errors"][0]["field"] == "roleArn"
    stored = sqlite_harness.runtime.repository.get_required(keys.ENVIRONMENTS.build_name_key("local"))
    restored = stored.copy_with(spec=stored.spec.copy_with(image="python:3.15", role_arn=role_arn, os_user="nobody"))
    sqlite_harness.runtime.repository.write([[build_put(restored)]])

    assert admin.get("/files/export")["content"]["environments"] == [{"name": "local", "osUser": "nobody"}]
