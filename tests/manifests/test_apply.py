from pathlib import Path

import jsonschema
import pytest

from tests.manifests.api_actions import (
    apply_manifest,
    build_group_job,
    build_http_job,
    export_manifest,
    format_steps,
    list_problems,
    plan_manifest,
)
from tests.support.harness import TARGET_URL, ApiTestClient

SHOP_MANIFEST = Path(__file__).with_name("shop.yaml").read_text(encoding="utf-8")
SECRETS = {"HOOK_TOKEN": "hunter-one", "SHOP_PASSWORD": "hunter-two", "TOOLS_KEY": "hunter-three"}


def test_manifest_is_applied_in_dependency_order_and_idempotently(harness):
    harness.create_user("viewer")
    manifest = (
        SHOP_MANIFEST
        if harness.runtime.capabilities.runs_local_tasks
        else SHOP_MANIFEST.replace("- name: tools\n", "- name: tools\n    image: python:3.15\n")
    )
    applied_steps = apply_manifest(harness.admin, manifest, variables=SECRETS)

    assert len(applied_steps) == 9
    assert (
        applied_steps.index("create job orders")
        < applied_steps.index("create job summary")
        < applied_steps.index("create job nightly")
    )
    audit = harness.admin.list_all("/audit")
    assert apply_manifest(harness.create_user("second", admin=True), manifest, variables=SECRETS, prune=True) == []
    assert apply_manifest(harness.admin, export_manifest(harness.admin, pageSize=2)) == []
    assert [item for item in harness.admin.list_all("/audit") if item["subject"] != "second"] == audit
    assert harness.get_job("tidy")["scriptTarget"]["code"] == 'echo "${HOME}"\necho done\n'
    harness.run_until("08:55:11")
    harness.admin.post("/jobs/tell/run")
    harness.drain_queue()
    assert harness.target.requests[0].headers["Authorization"] == "Bearer hunter-one"


def test_job_due_in_seconds_runs_on_time(harness):
    apply_manifest(harness.admin, [build_http_job("job", runAt="2030-01-07T08:55:15Z")])
    harness.run_until("08:55:16")
    assert harness.get_history() == [("08:55", "SUCCEEDED")]


def test_plan_writes_nothing(sqlite_harness):
    sqlite_harness.create_user("viewer")
    before = export_manifest(sqlite_harness.admin), sqlite_harness.admin.list_all("/audit")
    assert len(plan_manifest(sqlite_harness.admin, SHOP_MANIFEST, variables=SECRETS)["steps"]) == 9
    assert (export_manifest(sqlite_harness.admin), sqlite_harness.admin.list_all("/audit")) == before


def test_every_problem_is_reported_with_line_number(sqlite_harness):
    text = (
        f"jobs:\n- name: a\n  shedule: x\n  httpTarget:\n    url: "
        f"ftp://x\n- name: b\n  httpTarget: {{url: '{TARGET_URL}'}}\n"
    )
    problems = list_problems(sqlite_harness.admin, text + f"- name: b\n  httpTarget: {{url: '{TARGET_URL}'}}\n")
    assert [problem[:2] for problem in problems] == [(3, "shedule"), (5, "httpTarget.url"), (8, None)]
    assert "did you mean 'schedule'" in problems[0][2]
    assert "already on line 6" in problems[2][2]


def test_reference_errors_are_detected_before_any_write(sqlite_harness):
    manifest = [
        build_http_job("fine"),
        build_http_job("late", skipCalendars=["none"]),
        build_group_job("a", "b"),
        build_group_job("b", "a"),
    ]
    fields = [field for _, field, _ in list_problems(sqlite_harness.admin, manifest)]
    assert fields == ["skipCalendars", "flowGroupTarget", "flowGroupTarget"]


def test_omitted_field_resets_to_default(sqlite_harness):
    apply_manifest(
        sqlite_harness.admin, [build_http_job("job", schedule="@daily", labels={"a": "b"}, responseTimeOut="5s")]
    )
    assert plan_manifest(sqlite_harness.admin, [build_http_job("job")])["steps"][0]["fields"] == [
        "labels",
        "schedule",
        "responseTimeOut",
    ]
    apply_manifest(sqlite_harness.admin, [build_http_job("job")])
    job = sqlite_harness.get_job()
    assert (job["schedule"], job["labels"], job["responseTimeOut"]) == ("", {}, "30s")


def test_true_is_distinct_from_integer_one(sqlite_harness):
    apply_manifest(
        sqlite_harness.admin, [build_http_job("job", httpTarget={"url": TARGET_URL, "body": {"a": 1, "b": 2}})]
    )
    assert (
        apply_manifest(
            sqlite_harness.admin, [build_http_job("job", httpTarget={"url": TARGET_URL, "body": {"b": 2, "a": 1}})]
        )
        == []
    )
    assert apply_manifest(
        sqlite_harness.admin, [build_http_job("job", httpTarget={"url": TARGET_URL, "body": {"a": True, "b": 2}})]
    )


def test_apply_preserves_paused_and_done_states(sqlite_harness):
    manifest = [build_http_job("job", schedule="@daily"), build_http_job("once", runAt="2030-01-07T08:56:00Z")]
    apply_manifest(sqlite_harness.admin, manifest)
    sqlite_harness.admin.post("/jobs/job/pause")
    sqlite_harness.run_until("08:57")

    assert apply_manifest(
        sqlite_harness.admin, [build_http_job("job", schedule="@hourly", paused=False), manifest[1]]
    ) == ["change job job"]
    assert (sqlite_harness.get_job()["state"], sqlite_harness.get_job("once")["state"]) == ("PAUSED", "DONE")
    assert apply_manifest(sqlite_harness.admin, export_manifest(sqlite_harness.admin)) == []
    assert "which is DONE" in list_problems(sqlite_harness.admin, [manifest[1] | {"description": "new"}])[0][2]


def test_plan_warns_about_enabled_job_declared_as_paused(sqlite_harness):
    manifest = [build_http_job("job", schedule="@daily", paused=True)]
    apply_manifest(sqlite_harness.admin, manifest)
    assert plan_manifest(sqlite_harness.admin, manifest)["notes"] == []
    sqlite_harness.admin.post("/jobs/job/resume")
    [note] = plan_manifest(sqlite_harness.admin, manifest)["notes"]
    assert "stay enabled until you pause them: 'job'" in note


def test_due_slot_is_recorded_before_schedule_changes(sqlite_harness):
    apply_manifest(sqlite_harness.admin, [build_http_job("job", schedule="0 9 * * *"), build_http_job("other")])
    sqlite_harness.set_time("09:00:05")
    apply_manifest(
        sqlite_harness.admin, [build_http_job("job", schedule="0 10 * * *"), build_http_job("other", description="new")]
    )
    assert [run["scheduledTime"][11:16] for run in sqlite_harness.list_runs()] == ["09:00"]
    assert sqlite_harness.get_job("other")["description"] == "new"


def test_name_conflict_after_plan_aborts_remaining_steps(sqlite_harness):
    editor = sqlite_harness.create_user("editor", ("EDIT", "Mine"))
    steps = plan_manifest(editor, [build_http_job("first", folder="Mine"), build_http_job("job", folder="Mine")])[
        "steps"
    ]
    sqlite_harness.create_job(folder="Hidden")
    result = editor.post("/files/apply", {"steps": steps})
    assert format_steps(result) == ["create job first"]
    assert "is taken" in result["problems"][0]["message"]


def test_reapplying_recovers_from_crash_at_any_step(sqlite_harness):
    for call_count in range(100):
        a, b, group_name = (f"{name}{call_count}" for name in ("a", "b", "both"))
        manifest = {
            "id": group_name,
            "jobs": [
                build_http_job(a, folder=f"F{call_count}"),
                build_http_job(b),
                build_group_job(group_name, a, b, schedule="@daily"),
            ],
        }
        steps = plan_manifest(sqlite_harness.admin, manifest)["steps"]
        request = {"fileId": group_name, "steps": steps}
        has_crashed = sqlite_harness.run_with_crash(
            lambda body=request: sqlite_harness.admin.post("/files/apply", body), after_calls=call_count
        )
        apply_manifest(sqlite_harness.admin, manifest)
        assert len(apply_manifest(sqlite_harness.admin, {"id": group_name}, prune=True)) == 3
        if not has_crashed:
            break
    assert 3 < call_count < 99


def test_prune_deletes_only_resources_created_by_manifest(harness):
    harness.create_job(name="by hand")
    harness.create_user("viewer")
    apply_manifest(harness.admin, [build_http_job("theirs")], fileId="other")
    other_resources = {"calendars": [{"name": "closed"}], "grants": [{"user": "viewer", "right": "VIEW", "folder": ""}]}
    jobs = [
        build_http_job("by hand", description="new"),
        build_http_job("theirs"),
        build_http_job("part", skipCalendars=["closed"]),
    ]
    apply_manifest(
        harness.admin,
        {"jobs": [*jobs, build_group_job("whole", "part"), build_http_job("kept")], **other_resources},
        fileId="mine",
    )

    assert apply_manifest(harness.admin, [build_http_job("kept")], fileId="mine") == []
    assert sorted(apply_manifest(harness.admin, [build_http_job("kept")], fileId="mine", prune=True)) == [
        "delete calendar closed",
        "delete grant VIEW on the root folder for viewer",
        "delete job part",
        "delete job whole",
    ]
    assert [job["name"] for job in harness.admin.list_all("/jobs")] == ["by hand", "kept", "theirs"]


def test_manually_recreated_resources_are_not_pruned(sqlite_harness):
    admin = sqlite_harness.admin
    apply_manifest(admin, {"id": "mine", "jobs": [build_http_job("job")], "calendars": [{"name": "closed"}]})
    steps = plan_manifest(admin, {"id": "mine"}, prune=True)["steps"]
    admin.delete("/jobs/job")
    admin.delete("/calendars/closed")
    sqlite_harness.create_job()
    admin.post("/calendars", {"name": "closed"})

    assert apply_manifest(admin, {"id": "mine"}, prune=True) == []
    assert admin.post("/files/apply", {"fileId": "mine", "steps": steps})["steps"] == []
    assert list_problems(admin, [], prune=True)[0][1] == "id"


def test_datasource_transfers_from_pruned_job_to_new_job(sqlite_harness):
    def build_manifest(name):
        nodes = [{"name": "n", "sql": "select 1"}, {"output": "n", "publish": {"name": "totals"}}]
        return {"id": "mine", "jobs": [{"name": name, "flowTarget": {"nodes": nodes}}]}

    apply_manifest(sqlite_harness.admin, build_manifest("old"))
    assert apply_manifest(sqlite_harness.admin, build_manifest("new"), prune=True) == [
        "delete job old",
        "create job new",
    ]


def test_export_declares_variables_for_secrets(sqlite_harness):
    admin = sqlite_harness.admin
    sqlite_harness.create_user("viewer")
    assert plan_manifest(admin, SHOP_MANIFEST)["missingVariables"] == sorted(SECRETS)
    apply_manifest(admin, SHOP_MANIFEST, variables=SECRETS)
    text, original_job = export_manifest(admin), sqlite_harness.get_job("tell")
    assert "hunter" not in text
    apply_manifest(admin, {"id": "shop"}, prune=True)

    expected_variables = [
        "SLOTWISE_SECRET_CONNECTION__SHOP__SECRET",
        "SLOTWISE_SECRET_ENVIRONMENT__TOOLS__API_KEY",
        "SLOTWISE_SECRET_JOB__TELL__AUTHORIZATION",
    ]
    assert plan_manifest(admin, text)["missingVariables"] == expected_variables
    apply_manifest(admin, text, variables=dict.fromkeys(expected_variables, "hunter-four"))
    assert export_manifest(admin) == text
    assert sqlite_harness.get_job("tell")["httpTarget"] == original_job["httpTarget"]


def test_secret_is_replaced_kept_or_removed_as_declared(sqlite_harness):
    def build_manifest(url=TARGET_URL, **secret):
        return {"connections": [{"name": "api", "kind": "http", "url": url, **secret}]}

    admin = sqlite_harness.admin
    apply_manifest(admin, build_manifest(secret="${KEY}"), variables={"KEY": "one"})
    assert plan_manifest(admin, build_manifest(secret="${KEY}"), variables={"KEY": "two"})["steps"][0]["fields"] == [
        "secret"
    ]
    assert apply_manifest(admin, build_manifest(secret="********", description="new")) == ["change connection api"]
    assert apply_manifest(admin, build_manifest(secret="one", description="new")) == []
    assert (
        "the address changes" in list_problems(admin, build_manifest("https://other.example", secret="********"))[0][2]
    )
    apply_manifest(admin, build_manifest())
    assert not admin.get("/connections/api")["hasSecret"]


@pytest.mark.parametrize(
    "text", ["1e3", "no", "tRue", "~", " a\n\tb \n\n", "...\n", "a\u2028b\x85", "<<", "\x1b[0m", ""]
)
def test_arbitrary_text_round_trips_through_export(sqlite_harness, text):
    for name in "a", "b":
        sqlite_harness.create_job(
            name=name, description=text, httpTarget={"url": TARGET_URL, "body": [{text: text}, 1.0, text]}
        )
    assert apply_manifest(sqlite_harness.admin, export_manifest(sqlite_harness.admin, pageSize=1)) == []


def test_schema_is_public_and_validates_manifests(sqlite_harness):
    sqlite_harness.create_user("viewer")
    apply_manifest(sqlite_harness.admin, SHOP_MANIFEST, variables=SECRETS)
    validator = jsonschema.Draft202012Validator(ApiTestClient(None).get("/files/schema.json"))
    validator.validate(sqlite_harness.admin.get("/files/export")["content"] | {"x-defaults": {}, "$schema": TARGET_URL})
    assert not validator.is_valid({"jobs": [build_http_job("job", shedule="@daily")]})


def test_oversized_manifest_error_states_limit(sqlite_harness):
    problem = sqlite_harness.admin.post("/files/plan", {"text": "#" * 5 * 1024 * 1024}, status=413)
    assert "5,120 KiB" in problem["detail"]


def test_manually_renamed_job_is_reported_as_problem(sqlite_harness):
    apply_manifest(sqlite_harness.admin, [build_http_job("job", externalId="one")])
    sqlite_harness.admin.patch("/jobs/job", {"name": "renamed"})
    assert "now named 'renamed'" in list_problems(sqlite_harness.admin, [build_http_job("job", externalId="one")])[0][2]
