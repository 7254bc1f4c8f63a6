from unittest.mock import patch

import pytest

from chalicelib.domain.security.permissions import Permission, RequiredPermission
from chalicelib.domain.targets.http import HttpTarget
from chalicelib.domain.targets.requirements import TargetRequirements
from tests.permissions.api_actions import (
    URL_CHANGE_PATCH,
    create_connection,
    get_author_and_pause_code,
    list_schedule_changes,
    revoke_permission,
)
from tests.support.harness import TARGET_URL

TARGET = {"url": TARGET_URL, "headers": {"X-Mode": "dry"}, "body": {"rows": 1}}


def create_daily_job(author, **fields):
    return author.create_job(
        "0 9 * * *", folder="Sales", **{"httpTarget": TARGET, "retryPolicy": {"maxAttempts": 3}} | fields
    )


def test_author_deactivation_auto_pauses_at_next_slot(harness):
    create_daily_job(harness.create_user("author", ("EDIT", "Sales")))
    harness.run_until("08:59:30")
    harness.admin.patch("/users/author", {"active": False})
    assert harness.get_job()["state"] == "ENABLED"
    harness.run_until("09:01")
    assert harness.target.call_count == 0
    assert harness.get_history() == [("09:00", "SKIPPED", "author-gone")]
    assert get_author_and_pause_code(harness.get_job()) == ("author", "author-gone")
    assert list_schedule_changes(harness)[-1] == ("slotwise", "switched-off")


def test_recreated_user_does_not_inherit_authorship(sqlite_harness, author):
    create_daily_job(author)
    sqlite_harness.admin.delete("/users/author")
    recreated_user = sqlite_harness.create_user("author", ("EDIT", "Sales"))
    sqlite_harness.run_until("09:01")
    assert sqlite_harness.get_history() == [("09:00", "SKIPPED", "author-gone")]
    assert get_author_and_pause_code(recreated_user.post("/jobs/job/resume")) == ("author", None)


def test_losing_run_permission_auto_pauses_until_resumed(sqlite_harness, author):
    author.create_job("* 9 * * *", folder="Sales/North")
    revoke_permission(sqlite_harness, "author", "EDIT")
    sqlite_harness.create_grant("author", "VIEW", "Sales")
    sqlite_harness.run_until("09:00:30")
    sqlite_harness.create_grant("author", "RUN", "Sales/North")
    sqlite_harness.run_until("09:01:30")
    assert "RUN on the folder 'Sales/North'" in sqlite_harness.get_job()["pauseReason"]["message"]
    author.post("/jobs/job/resume")
    sqlite_harness.run_until("09:02:30")
    assert sqlite_harness.get_history() == [("09:00", "SKIPPED", "right-lost"), ("09:02", "SUCCEEDED")]


def test_losing_basic_target_permission_auto_pauses(sqlite_harness, author):
    sqlite_harness.admin.post("/environments", {"name": "sandbox", "osUser": "sandbox"})
    sqlite_harness.create_grant("author", "USE", "sandbox")
    with patch.object(
        HttpTarget,
        "get_requirements",
        return_value=TargetRequirements(frozenset([RequiredPermission(Permission.USE, "sandbox", True)])),
    ):
        create_daily_job(author)
        sqlite_harness.admin.delete("/environments/sandbox", status=409)
        revoke_permission(sqlite_harness, "author", "USE")
        sqlite_harness.run_until("09:01")
    assert get_author_and_pause_code(sqlite_harness.get_job()) == ("author", "right-lost")


def test_job_with_empty_target_cannot_be_scheduled(author):
    with patch.object(HttpTarget, "get_requirements", return_value=TargetRequirements(missing_work="a cell")):
        author.create_job(folder="Sales")
        assert "give it a cell" in author.put("/jobs/job/schedule", {"schedule": "@daily"}, status=400)["detail"]


def test_missing_non_basic_permission_fails_slots_without_auto_pause(harness):
    create_connection(harness)
    author = harness.create_user("author", ("EDIT", "Sales"), ("CONNECT", "api"))
    author.create_job("* 9 * * *", folder="Sales", httpTarget={"url": TARGET_URL, "connection": "api"})
    revoke_permission(harness, "author", "CONNECT")
    harness.set_time("08:59")
    harness.run_until("09:01:30")
    assert (harness.target.call_count, harness.get_job()["state"], harness.get_job()["failing"]) == (0, "ENABLED", True)
    harness.create_grant("author", "CONNECT", "api")
    harness.run_until("09:02:10")
    failed = ("FAILED", "missing-right")
    assert harness.get_history() == [("09:00", *failed), ("09:01", *failed), ("09:02", "SUCCEEDED")]
    message = harness.list_runs()[0]["reason"]["message"]
    assert message == "author, whose rights it uses, does not hold CONNECT on the connection 'api'."
    assert [item["reason"]["message"] for item in author.list_all("/audit", action="run.refused")] == 2 * [message]


SCOPE_EXPANSION_PATCHES = [
    URL_CHANGE_PATCH,
    {"httpTarget": {"method": "DELETE"}},
    {"httpTarget": {"headers": {"X-Other": "1"}}},
    {"httpTarget": {"headers": {"X-Mode": None}}},
    {"httpTarget": {"body": {"rows": True}}},
    {"httpTarget": {"connection": "api"}},
    {"retryPolicy": {"maxAttempts": 4}},
    {"async": True},
]


@pytest.mark.parametrize("edit", SCOPE_EXPANSION_PATCHES)
def test_scope_expansion_auto_pauses_unless_made_by_author(sqlite_harness, author, editor, edit):
    create_connection(sqlite_harness)
    for user in "author", "editor":
        sqlite_harness.create_grant(user, "CONNECT", "api")
    create_daily_job(author)
    create_daily_job(author, name="own")
    assert editor.patch("/jobs/job", edit)["switchesOff"] == [{"job": "job", "author": "author", "code": "widened"}]
    assert author.patch("/jobs/own", edit)["switchesOff"] == []
    sqlite_harness.run_until("09:01")
    assert sqlite_harness.target.get_header_values("Slotwise-Job") == ["own"]
    assert list_schedule_changes(sqlite_harness) == [("author", "set"), ("editor", "switched-off")]


def test_scope_neutral_edits_do_not_auto_pause(author, editor):
    create_daily_job(author)
    edit = {"name": "renamed", "description": "Words", "labels": {"a": "b"}, "retryPolicy": {"maxAttempts": 2}}
    assert get_author_and_pause_code(editor.patch("/jobs/job", edit)) == ("author", None)


def test_scope_expansion_by_administrator_auto_pauses(sqlite_harness, author):
    create_daily_job(author)
    assert get_author_and_pause_code(sqlite_harness.admin.patch("/jobs/job", URL_CHANGE_PATCH)) == ("author", "widened")


def test_unclassified_field_counts_as_scope_expansion():
    class ExtendedHttpTarget(HttpTarget):
        follow_redirects: bool = False

    assert ExtendedHttpTarget(url=TARGET_URL, follow_redirects=True).get_scope_expansions(
        ExtendedHttpTarget(url=TARGET_URL)
    ) == {"followRedirects"}


def test_dry_run_reports_auto_pause_without_applying_it(sqlite_harness, author, editor):
    job = create_daily_job(author)
    assert [
        auto_pause["code"] for auto_pause in editor.patch("/jobs/job", URL_CHANGE_PATCH, dryRun="true")["switchesOff"]
    ] == ["widened"]
    assert sqlite_harness.get_job() == job


def test_move_requires_edit_on_both_folders_and_auto_pauses(author, editor):
    create_daily_job(author)
    author.patch("/jobs/job", {"folder": "Archive"}, status=403)
    assert get_author_and_pause_code(author.patch("/jobs/job", {"folder": "Sales/North"})) == ("author", None)
    assert get_author_and_pause_code(editor.patch("/jobs/job", {"folder": "Archive"})) == ("author", "moved")
    author.get("/jobs/job", status=404)


def test_move_does_not_overwrite_scope_expansion_pause_reason(sqlite_harness, author, editor):
    create_daily_job(author)
    editor.patch("/jobs/job", {"folder": "Sales/North"})
    assert get_author_and_pause_code(editor.patch("/jobs/job", URL_CHANGE_PATCH)) == ("author", "widened")
    assert get_author_and_pause_code(editor.patch("/jobs/job", {"folder": "Sales/South"})) == ("author", "widened")


def test_scope_expansion_overrides_manual_pause_reason(author, editor):
    create_daily_job(author)
    editor.post("/jobs/job/pause")
    assert get_author_and_pause_code(editor.patch("/jobs/job", URL_CHANGE_PATCH)) == ("author", "widened")
    assert get_author_and_pause_code(editor.post("/jobs/job/resume")) == ("editor", None)


def test_reverting_edit_does_not_resume_schedule(sqlite_harness, author, editor):
    create_daily_job(author)
    editor.patch("/jobs/job", URL_CHANGE_PATCH)
    assert get_author_and_pause_code(editor.patch("/jobs/job", {"httpTarget": {"url": TARGET_URL}})) == (
        "author",
        "widened",
    )
    assert get_author_and_pause_code(author.put("/jobs/job/schedule")) == ("author", None)


def test_resume_with_revision_before_scope_expansion_is_rejected(author, editor):
    original_job = create_daily_job(author, paused=True)
    editor.patch("/jobs/job", URL_CHANGE_PATCH)
    author.post("/jobs/job/resume", headers={"If-Match": str(original_job["revision"])}, status=412)


def test_scope_expansion_concurrent_with_start_skips_run(harness):
    create_daily_job(harness.create_user("author", ("EDIT", "Sales")))
    harness.store.run_before_write('"state":"RUNNING"', lambda: harness.admin.patch("/jobs/job", URL_CHANGE_PATCH))
    harness.run_until("09:01")
    assert harness.target.call_count == 0
    assert harness.get_history() == [("09:00", "SKIPPED", "widened")]


@pytest.mark.parametrize("edit", [URL_CHANGE_PATCH, URL_CHANGE_PATCH | {"schedule": "0 10 * * *"}])
def test_scope_expansion_by_other_user_cancels_retry(sqlite_harness, author, editor, edit):
    create_daily_job(author)
    sqlite_harness.target.enqueue_responses(503)
    sqlite_harness.run_until("09:00:02")
    editor.patch("/jobs/job", edit)
    editor.put("/jobs/job/schedule")
    sqlite_harness.run_until("09:02")
    assert sqlite_harness.target.call_count == 1
    assert sqlite_harness.get_history() == [("09:00", "CANCELLED", "widened")]


def test_queued_manual_run_detects_scope_expansion_before_callers_edits(sqlite_harness, author, editor):
    author.create_job(folder="Sales")
    author.post("/jobs/job/run")
    editor.patch("/jobs/job", URL_CHANGE_PATCH)
    for method in "PUT", "GET":
        author.patch("/jobs/job", {"httpTarget": {"method": method}})
    sqlite_harness.drain_queue()
    assert sqlite_harness.get_history() == [("08:55", "SKIPPED", "widened")]


def test_permission_loss_of_manual_caller_does_not_pause_schedule(sqlite_harness, author, runner):
    create_daily_job(author)
    runner.post("/jobs/job/run")
    revoke_permission(sqlite_harness, "runner", "RUN")
    sqlite_harness.run_until("09:01")
    assert sqlite_harness.get_history() == [("08:55", "SKIPPED", "right-lost"), ("09:00", "SUCCEEDED")]
