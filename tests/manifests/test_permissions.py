import pytest

from tests.manifests.api_actions import (
    apply_manifest,
    build_group_job,
    build_http_job,
    export_manifest,
    list_problems,
    plan_manifest,
)
from tests.support.harness import TARGET_URL

EXPANDED_MANIFEST = [build_http_job("job", schedule="@daily", httpTarget={"url": TARGET_URL + "/other"})]


def create_editors(harness):
    return harness.create_user("author", ("EDIT", "")), harness.create_user("editor", ("EDIT", ""))


def test_apply_without_take_over_rejects_auto_pause(sqlite_harness):
    author, editor = create_editors(sqlite_harness)
    apply_manifest(
        author, [build_http_job("job", schedule="@daily"), build_group_job("whole", "job", schedule="@daily")]
    )

    steps = plan_manifest(editor, EXPANDED_MANIFEST)["steps"]
    assert steps[0]["switchesOff"] == [
        {"job": "job", "author": "author", "code": "widened"},
        {"job": "whole", "author": "author", "code": "dependency-widened"},
    ]
    assert "would switch off" in editor.post("/files/apply", {"steps": steps})["problems"][0]["message"]
    assert [(job["state"], job["revision"]) for job in editor.list_all("/jobs")] == [("ENABLED", 1)] * 2


def test_take_over_keeps_schedules_enabled_under_new_author(harness):
    author, editor = create_editors(harness)
    apply_manifest(
        author, [build_http_job("job", schedule="@daily"), build_group_job("whole", "job", schedule="0 9 * * *")]
    )

    assert [
        entry["job"] for entry in plan_manifest(editor, EXPANDED_MANIFEST, takeOver=True)["steps"][0]["takesOver"]
    ] == ["job", "whole"]
    apply_manifest(editor, EXPANDED_MANIFEST, takeOver=True)
    assert [(job["state"], job["author"]) for job in editor.list_all("/jobs")] == [("ENABLED", "editor")] * 2
    assert apply_manifest(author, EXPANDED_MANIFEST) == []
    harness.run_until("09:00:30")
    assert harness.get_history("whole") == [("09:00", "SUCCEEDED")]


def test_inaccessible_schedule_is_auto_paused_without_revealing_name(sqlite_harness):
    editor = sqlite_harness.create_user("editor", ("EDIT", "Mine"))
    apply_manifest(editor, [build_http_job("job", folder="Mine")])
    apply_manifest(sqlite_harness.admin, [build_group_job("whole", "job", schedule="@daily")])
    expanded_manifest = [build_http_job("job", folder="Mine", httpTarget={"url": TARGET_URL + "/other"})]

    assert plan_manifest(editor, expanded_manifest, takeOver=True)["steps"][0]["switchesOff"][0]["job"] is None
    apply_manifest(editor, expanded_manifest, takeOver=True)
    assert sqlite_harness.get_job("whole")["pauseReason"]["code"] == "dependency-widened"


def test_take_over_does_not_resume_auto_paused_schedule(sqlite_harness):
    author, editor = create_editors(sqlite_harness)
    author.create_job("@daily")
    editor.patch("/jobs/job", {"httpTarget": {"url": TARGET_URL + "/other"}})
    apply_manifest(editor, [EXPANDED_MANIFEST[0] | {"schedule": "@hourly"}], takeOver=True)
    assert sqlite_harness.get_job()["state"] == "PAUSED"


def test_scope_expansion_requires_resupplying_credential(sqlite_harness):
    def build_manifest(url, value):
        return [build_http_job("job", httpTarget={"url": url, "headers": {"X-Api-Key": value}})]

    author, editor = create_editors(sqlite_harness)
    apply_manifest(author, build_manifest(TARGET_URL, "opensesame"))
    assert "someone else typed it" in list_problems(editor, build_manifest(TARGET_URL + "/other", "********"))[0][2]
    apply_manifest(editor, build_manifest(TARGET_URL + "/other", "opensesame"))
    assert apply_manifest(editor, build_manifest(TARGET_URL + "/other", "opensesame")) == []


@pytest.mark.parametrize("guess", ["opensesame", "wrong"])
def test_plan_does_not_reveal_whether_secret_matches(sqlite_harness, guess):
    def build_manifest(value):
        job = build_http_job("job", httpTarget={"url": TARGET_URL, "headers": {"X-Api-Key": value}})
        return {"connections": [{"name": "api", "kind": "http", "url": TARGET_URL, "secret": value}], "jobs": [job]}

    apply_manifest(sqlite_harness.admin, build_manifest("opensesame"))
    runner = sqlite_harness.create_user("runner", ("RUN", ""), ("CONNECT", "api"))
    assert [message[:15] for *_, message in list_problems(runner, build_manifest(guess))] == [
        "Only administra",
        "This needs EDIT",
    ]
    assert apply_manifest(runner, export_manifest(runner)) == []


def test_each_entry_requires_same_permission_as_its_route(sqlite_harness):
    apply_manifest(sqlite_harness.admin, [build_http_job("job")], fileId="shared")
    runner = sqlite_harness.create_user("runner", ("RUN", ""))
    grant = {"user": "runner", "right": "EDIT", "folder": ""}
    for manifest, required_permission in [
        ([build_http_job("new")], "EDIT"),
        ([build_http_job("job", description="new")], "EDIT"),
        ({"calendars": [{"name": "closed"}]}, "administrators"),
        ({"grants": [grant]}, "MANAGE"),
    ]:
        assert required_permission in list_problems(runner, manifest)[0][2]
        result = runner.post("/files/apply", {"steps": plan_manifest(sqlite_harness.admin, manifest)["steps"]})
        assert required_permission in result["problems"][0]["message"]
    assert "EDIT" in list_problems(runner, [], fileId="shared", prune=True)[0][2]
    assert apply_manifest(runner, [build_http_job("job", schedule="@daily")]) == ["change job job"]
    assert apply_manifest(sqlite_harness.create_user("stranger"), [], fileId="shared", prune=True) == []
