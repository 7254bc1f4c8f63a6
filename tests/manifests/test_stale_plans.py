"""A step is applied only to the revision, and with the action, that its plan showed."""

import json

import pytest

from chalicelib.cli.client.http_client import create_client
from chalicelib.cli.rendering import manifest_plans
from tests.manifests.api_actions import apply_manifest, build_group_job, build_http_job, format_steps, plan_manifest
from tests.support.harness import TARGET_URL

ENTRIES = {
    "jobs": build_http_job("shared"),
    "calendars": {"name": "shared"},
    "connections": {"name": "shared", "kind": "http", "url": TARGET_URL},
    "environments": {"name": "shared"},
    "users": {"name": "shared"},
}
PRUNABLE_COLLECTIONS = [collection for collection in ENTRIES if collection != "users"]


def build_edit(collection, text):
    return {"email": f"{text}@example.com"} if collection == "users" else {"description": text}


def build_file(collection, text):
    return {"id": "file", collection: [ENTRIES[collection] | build_edit(collection, text)]}


def send_steps(client, plan, **options):
    return client.post("/files/apply", {"fileId": plan["fileId"], "steps": plan["steps"], **options})


def assert_rejected(client, plan, path, expected_message, **options):
    before = client.send_request("GET", path).json
    result = send_steps(client, plan, **options)
    assert result["steps"] == []
    assert expected_message in result["problems"][0]["message"]
    assert client.send_request("GET", path).json == before


@pytest.mark.parametrize("collection", ENTRIES)
@pytest.mark.parametrize("create_only", [False, True])
def test_create_does_not_overwrite_a_resource_created_after_the_plan(sqlite_harness, collection, create_only):
    admin = sqlite_harness.admin
    plan = plan_manifest(admin, build_file(collection, "planned"), createOnly=create_only)
    admin.post(f"/{collection}", ENTRIES[collection] | build_edit(collection, "concurrent"))
    assert_rejected(admin, plan, f"/{collection}/shared", "Someone created it", createOnly=create_only)


@pytest.mark.parametrize("collection", ENTRIES)
def test_change_is_refused_after_an_edit_a_deletion_and_a_recreation(sqlite_harness, collection):
    admin, path = sqlite_harness.admin, f"/{collection}/shared"
    apply_manifest(admin, build_file(collection, "original"))
    plan = plan_manifest(admin, build_file(collection, "planned"))

    admin.patch(path, build_edit(collection, "concurrent"))
    assert_rejected(admin, plan, path, "revision 2, not 1")
    admin.delete(path)
    assert_rejected(admin, plan, path, "Someone deleted")
    admin.post(f"/{collection}", ENTRIES[collection])
    assert_rejected(admin, plan, path, "recreated")


@pytest.mark.parametrize("collection", PRUNABLE_COLLECTIONS)
def test_prune_does_not_delete_a_resource_edited_after_the_plan(sqlite_harness, collection):
    admin, path = sqlite_harness.admin, f"/{collection}/shared"
    apply_manifest(admin, build_file(collection, "original"))
    plan = plan_manifest(admin, {"id": "file"}, prune=True)
    admin.patch(path, build_edit(collection, "concurrent"))
    assert_rejected(admin, plan, path, "revision 2, not 1")


def test_settings_step_is_refused_after_an_edit(sqlite_harness):
    plan = plan_manifest(sqlite_harness.admin, {"settings": {"historyDays": 7}})
    sqlite_harness.admin.patch("/settings", {"historyDays": 365})
    assert_rejected(sqlite_harness.admin, plan, "/settings", "revision 2, not 1")


def test_repeated_request_does_nothing(harness):
    admin = harness.admin
    manifests = [build_file("jobs", text) | build_file("calendars", text) for text in ("first", "second")]
    for manifest in [*manifests, {"id": "file"}]:
        plan = plan_manifest(admin, manifest, prune=True)
        assert len(send_steps(admin, plan)["steps"]) == 2
        assert send_steps(admin, plan) == {"steps": [], "problems": []}


def test_result_lists_exactly_the_steps_of_a_batch_that_were_applied(harness):
    admin = harness.admin
    apply_manifest(admin, [build_http_job(name) for name in "abc"])
    plan = plan_manifest(admin, [build_http_job(name, description="planned") for name in "abc"])
    admin.patch("/jobs/b", {"description": "concurrent"})

    result = send_steps(admin, plan)
    assert format_steps(result) == ["change job a", "change job c"]
    assert [problem["entry"] for problem in result["problems"]] == ["job 'b'"]
    assert [job["description"] for job in admin.list_all("/jobs")] == ["planned", "concurrent", "planned"]


def test_take_over_covers_only_the_dependents_that_the_plan_showed(sqlite_harness):
    author, editor = (sqlite_harness.create_user(name, ("EDIT", "")) for name in ("author", "editor"))
    apply_manifest(
        author, [build_http_job("job"), build_http_job("other"), build_group_job("whole", "job", schedule="@daily")]
    )
    manifest = [
        build_http_job("job", httpTarget={"url": TARGET_URL + "/other"}),
        build_group_job("whole", "job", schedule="@hourly"),
    ]
    plan = plan_manifest(editor, manifest, takeOver=True)
    apply_manifest(author, [build_group_job("whole", "job", "other", schedule="@daily")])

    assert_rejected(editor, plan, "/jobs/whole", "a job that runs it was edited", takeOver=True)
    # The first step's take-over increments the revision of `whole`, and the second step expects that.
    assert apply_manifest(editor, manifest, takeOver=True) == ["change job job", "change job whole"]


def test_change_step_without_fingerprint_is_refused(sqlite_harness):
    sqlite_harness.create_job(name="shared")
    plan = plan_manifest(sqlite_harness.admin, build_file("jobs", "planned"))
    del plan["steps"][0]["fingerprint"]
    assert_rejected(sqlite_harness.admin, plan, "/jobs/shared", "is required")


@pytest.mark.parametrize("as_json", [False, True])
def test_command_reports_only_the_steps_that_were_applied(cli, name, monkeypatch, as_json):
    names = [f"{name}-a", f"{name}-b"]
    original_apply = manifest_plans.apply_steps

    def apply_after_concurrent_create(*arguments):
        create_client().call("POST", "/calendars", {"name": names[1], "description": "concurrent"})
        return original_apply(*arguments)

    monkeypatch.setattr(manifest_plans, "apply_steps", apply_after_concurrent_create)
    manifest = json.dumps({"calendars": [{"name": calendar_name} for calendar_name in names]})
    result = cli("apply", "-", *["--json"] * as_json, stdin=manifest, exit_code=1)

    assert "Stopped after 1 of 2 changes" in result.stderr
    assert cli.json("calendars", "show", names[1])["description"] == "concurrent"
    if as_json:
        report = json.loads(result.stdout)
        assert (format_steps(report), report["applied"]) == ([f"create calendar {names[0]}"], False)
    else:
        assert result.stdout.endswith(f"as applied:\n+ create calendar {names[0]}\n")
