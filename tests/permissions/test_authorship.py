import pytest

from tests.permissions.api_actions import (
    URL_CHANGE_PATCH,
    create_connection,
    get_author_and_pause_code,
    list_schedule_changes,
    revoke_permission,
)
from tests.support.harness import TARGET_URL, format_time


@pytest.fixture(autouse=True)
def job(author):
    return author.create_job("0 9 * * *", folder="Sales")


@pytest.mark.parametrize(
    "patch",
    [
        {"schedule": "0 9 * * 1"},
        {"timeZone": "Europe/London"},
        {"startNoLaterTime": format_time("10:00")},
        {"oneTimeLaunch": True},
        {"runMissedJob": True},
        {"maxMissedRuns": 5},
        {"onlyOneInstance": True},
    ],
)
def test_changing_schedule_field_transfers_authorship(sqlite_harness, runner, patch):
    assert get_author_and_pause_code(runner.patch("/jobs/job", patch)) == ("runner", None)
    sqlite_harness.run_until("09:01")
    assert [run["runAs"] for run in sqlite_harness.list_runs()] == ["runner"]


def test_patch_with_unmodified_job_keeps_author_and_revision(runner, job):
    updated_job = runner.patch("/jobs/job", runner.get("/jobs/job"))
    assert (updated_job["author"], updated_job["revision"]) == ("author", job["revision"])


def test_run_permission_allows_editing_alerts_but_not_target(runner):
    assert get_author_and_pause_code(runner.patch("/jobs/job", {"alert": {"afterFailures": 3}})) == ("author", None)
    for patch in URL_CHANGE_PATCH, {"retryPolicy": {"maxAttempts": 2}}, {"folder": "Sales/Mine"}, {"name": "mine"}:
        runner.patch("/jobs/job", patch | {"schedule": "@daily"}, status=403)
        [field] = patch
        runner.put("/jobs/job/schedule", patch, status=400, field=field)


def test_resuming_after_non_author_pause_keeps_author(sqlite_harness, runner):
    assert get_author_and_pause_code(runner.post("/jobs/job/pause")) == ("author", "by-user")
    assert get_author_and_pause_code(runner.post("/jobs/job/resume")) == ("author", None)
    assert list_schedule_changes(sqlite_harness) == [("author", "set"), ("runner", "paused"), ("runner", "resumed")]


def test_resuming_after_author_pause_transfers_authorship(author, runner):
    author.post("/jobs/job/pause")
    assert get_author_and_pause_code(runner.post("/jobs/job/resume")) == ("runner", None)


def test_resuming_with_new_schedule_transfers_authorship(runner):
    runner.post("/jobs/job/pause")
    assert get_author_and_pause_code(runner.post("/jobs/job/resume", {"schedule": "* * * * *"})) == ("runner", None)


def test_resuming_done_job_transfers_authorship(sqlite_harness, author, runner):
    author.patch("/jobs/job", {"oneTimeLaunch": True})
    sqlite_harness.run_until("09:00:01")
    runner.post("/jobs/job/pause", status=409)
    assert get_author_and_pause_code(runner.post("/jobs/job/resume")) == ("runner", None)


def test_resume_is_rejected_if_author_lacks_permission(sqlite_harness, runner):
    runner.post("/jobs/job/pause")
    revoke_permission(sqlite_harness, "author", "EDIT")
    assert "author, who does not hold RUN" in runner.post("/jobs/job/resume", status=403)["detail"]
    sqlite_harness.admin.delete("/users/author")
    assert "set the schedule first" in runner.post("/jobs/job/resume", status=409)["detail"]
    runner.put("/jobs/job/schedule")
    assert get_author_and_pause_code(runner.post("/jobs/job/resume")) == ("runner", None)


def test_scheduling_or_running_requires_all_job_permissions(sqlite_harness, author, runner):
    create_connection(sqlite_harness)
    sqlite_harness.create_grant("author", "CONNECT", "api")
    author.patch("/jobs/job", {"httpTarget": {"connection": "api"}})
    assert "CONNECT on the connection 'api'" in runner.put("/jobs/job/schedule", status=403)["detail"]
    runner.post("/jobs/job/run", status=403)
    assert get_author_and_pause_code(runner.delete("/jobs/job/schedule")) == ("runner", None)


def test_manual_run_and_rerun_use_network_policy_of_caller(sqlite_harness, runner):
    sqlite_harness.admin.put("/jobs/job/schedule")
    sqlite_harness.run_until("09:01")
    runner.post("/jobs/job/run")
    runner.post(f"/runs/{sqlite_harness.list_runs()[0]['id']}/rerun")
    sqlite_harness.drain_queue()
    assert [run["runAs"] for run in sqlite_harness.list_runs()] == ["admin", "runner", "runner"]
    assert [request.network_policy.allows_private for request in sqlite_harness.target.requests] == [True, False, False]


def test_administrator_takes_over_schedules_of_deactivated_user(sqlite_harness, author, editor):
    admin = sqlite_harness.admin
    author.create_job("56 8 * * *", "orphaned", folder="Sales")
    author.create_job("0 9 * * *", "paused", folder="Sales", paused=True)
    author.create_job("0 9 * * *", "widened", folder="Sales")
    author.create_job(name="on request", folder="Sales")
    author.create_job(name="done", folder="Sales", runAt=format_time("08:55:15"))
    editor.create_job("0 9 * * *", "not theirs", folder="Sales")
    editor.patch("/jobs/widened", URL_CHANGE_PATCH)
    sqlite_harness.run_until("08:55:30")
    job_names = ["job", "orphaned", "paused", "widened"]
    assert [job["name"] for job in admin.list_all("/users/author/schedules", pageSize=1)] == job_names

    admin.patch("/users/author", {"active": False})
    sqlite_harness.run_until("08:57")
    assert admin.post("/users/author/take-over") == {"taken": job_names, "left": [], "complete": True}
    assert [get_author_and_pause_code(sqlite_harness.get_job(name))[1] for name in job_names] == [
        None,
        None,
        "by-user",
        "widened",
    ]
    assert admin.list_all("/users/author/schedules") == []
    sqlite_harness.run_until("09:01")
    assert [run["runAs"] for run in sqlite_harness.list_runs()] == ["admin"]
    assert {request.url for request in sqlite_harness.target.requests} == {TARGET_URL}


def test_timed_out_take_over_continues_on_next_request(sqlite_harness, author):
    author.create_job("0 9 * * *", "group", folder="Sales", flowGroupTarget={"steps": [[{"job": "job"}]]})
    sqlite_harness.store.run_after_write("http.schedule", lambda: sqlite_harness.clock.advance(seconds=25))
    assert sqlite_harness.admin.post("/users/author/take-over") == {"taken": ["job"], "left": [], "complete": False}
    assert sqlite_harness.admin.post("/users/author/take-over") == {"taken": ["group"], "left": [], "complete": True}


def test_take_over_skips_concurrently_updated_schedule(sqlite_harness, author, editor):
    author.create_job("0 9 * * *", "later", folder="Sales")
    sqlite_harness.store.run_before_write(
        "http.schedule", lambda: editor.patch("/jobs/job", {"schedule": "0 10 * * *"})
    )
    skipped_jobs = [{"job": "job", "why": "editor has just taken it over."}]
    assert sqlite_harness.admin.post("/users/author/take-over") == {
        "taken": ["later"],
        "left": skipped_jobs,
        "complete": True,
    }
    assert [sqlite_harness.get_job(name)["author"] for name in ("job", "later")] == ["editor", "admin"]
