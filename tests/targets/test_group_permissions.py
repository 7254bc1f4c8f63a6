"""Tests whose permissions a group uses and which edits auto-pause it. tests/permissions covers nesting and races."""

import pytest

from tests.permissions.api_actions import URL_CHANGE_PATCH, list_schedule_changes, revoke_permission
from tests.targets.group_builders import build_group, create_http_jobs, get_cell_states, list_called_jobs
from tests.targets.script_builders import build_shell, fetch_outcome


@pytest.fixture
def author(sqlite_harness):
    sqlite_harness.configure_environment(osUser="sandbox")
    author = sqlite_harness.create_user("author", ("EDIT", ""), ("USE", "local"), email="author@example.com")
    create_http_jobs(author, "a", "b")
    create_http_jobs(author, "slow", **{"async": True})
    return author


@pytest.fixture
def editor(sqlite_harness):
    return sqlite_harness.create_user("editor", ("EDIT", ""), email="editor@example.com")


def build_email_target(*names):
    return {"emailTarget": {"to": [f"{name}@example.com" for name in names], "subject": "Done"}}


def get_pause_code(harness, name="job"):
    return (harness.get_job(name)["pauseReason"] or {}).get("code")


def test_cells_use_group_permissions_checked_before_first_cell(sqlite_harness, author):
    create_http_jobs(sqlite_harness.admin, "admins")
    author.create_job("* * * * *", **build_group(["admins"]))
    sqlite_harness.run_until("08:56:30")
    author.patch("/jobs/job", build_group(["admins"], [build_shell("true")]))
    revoke_permission(sqlite_harness, "author", "USE")
    sqlite_harness.run_until("08:57:30")
    assert [run["runAs"] for run in sqlite_harness.list_runs("admins")] == ["author"]
    assert (sqlite_harness.get_history()[-1], get_pause_code(sqlite_harness)) == (
        ("08:57", "FAILED", "missing-right"),
        None,
    )


def test_author_deactivation_auto_pauses_scripts_and_groups_at_next_slot(sqlite_harness, author):
    author.create_job("0 9 * * *", "script", **build_shell("true"))
    author.create_job("0 9 * * *", "group", **build_group(["a"]))
    sqlite_harness.admin.patch("/users/author", {"active": False})
    sqlite_harness.run_until("09:01")
    for name in "script", "group":
        assert sqlite_harness.get_history(name) == [("09:00", "SKIPPED", "author-gone")]
        assert (get_pause_code(sqlite_harness, name), list_schedule_changes(sqlite_harness, name)[-1][1]) == (
            "author-gone",
            "switched-off",
        )
    assert (list_called_jobs(sqlite_harness), sqlite_harness.tasks.launched) == ([], {})


@pytest.mark.parametrize("code", ["author-gone", "dependency-widened", "widened"])
def test_authorization_loss_during_step_skips_next_step_and_is_audited(sqlite_harness, author, editor, code):
    harness = sqlite_harness
    author.create_job("56 8 * * *", **build_group(["slow"], ["a"]), retryPolicy={"maxAttempts": 2})
    harness.run_until("08:56")
    if code == "author-gone":
        harness.admin.patch("/users/author", {"active": False})
    elif code == "widened":
        editor.patch("/jobs/job", build_group(["slow"], ["a", "b"]))
    else:
        editor.patch("/jobs/a", URL_CHANGE_PATCH)
    harness.send_callback("succeeded")
    harness.drain_queue()
    [run], [item] = harness.list_runs(), harness.admin.list_all("/audit", action="run.refused")
    assert (fetch_outcome(harness, run["id"]), get_cell_states(harness, run["id"])) == (
        ("FAILED", code),
        [["SUCCEEDED"], ["SKIPPED"]],
    )
    assert (item["subject"], item["reason"]["code"]) == (run["id"], code)


@pytest.mark.parametrize("edit", [{"code": "echo more"}, {"env": {"DRY": None}}, {"language": "python"}])
def test_script_scope_expansion_auto_pauses_dependent_groups_and_flows(sqlite_harness, author, editor, edit):
    author.create_job(name="script", **build_shell("true", env={"DRY": "1"}))
    author.create_job(name="inner", **build_group(["script"]))
    author.create_job("0 9 * * *", "outer", **build_group(["inner"]))
    nodes = [{"runScript": "script"}, {"name": "n", "sql": "SELECT 1 AS n"}, {"output": "n", "publish": {"name": "n"}}]
    author.create_job("0 9 * * *", "flow", flowTarget={"nodes": nodes})
    editor.patch("/jobs/script", {"scriptTarget": edit})
    assert [get_pause_code(sqlite_harness, name) for name in ("outer", "flow")] == ["dependency-widened"] * 2


@pytest.mark.parametrize(
    ("steps", "code"),
    [
        ([["a"], [build_shell("true"), build_email_target("author", "editor")]], None),
        ([["b"], [build_email_target("author")]], None),
        ([["a", "b"], []], None),
        ([[build_shell("true")]], None),
        ([["a", "a"]], "widened"),
        ([[build_shell("true")], ["a"]], "widened"),
        ([["a", "b", build_shell("true")]], "widened"),
        ([["a", "b"], [build_shell("false")]], "widened"),
        ([["a"], [build_email_target("author")], [build_email_target("editor")]], "widened"),
    ],
)
def test_edit_by_other_user_auto_pauses_group_unless_it_only_removes(sqlite_harness, author, editor, steps, code):
    relay = {"name": "relay", "kind": "smtp", "url": "smtp://mail.example", "from": "jobs@example.com"}
    sqlite_harness.admin.patch(
        "/settings", {"mailConnection": sqlite_harness.admin.post("/connections", relay)["name"]}
    )
    author.create_job(
        "0 9 * * *", **build_group(["a", "b"], [build_shell("true"), build_email_target("author", "editor")])
    )
    editor.patch("/jobs/job", build_group(*steps))
    assert get_pause_code(sqlite_harness) == code


def test_only_a_group_without_a_schedule_can_be_emptied(author):
    author.create_job("0 9 * * *", **build_group(["a"]))
    author.patch("/jobs/job", build_group(), status=400, field="flowGroupTarget")
    author.delete("/jobs/job/schedule")
    author.patch("/jobs/job", build_group())
    author.delete("/jobs/a")


def test_inline_cell_environment_requires_permission_and_cannot_be_deleted(sqlite_harness, author, editor):
    editor.post("/jobs", {"name": "job", **build_group([build_shell("true")])}, status=403)
    author.create_job(**build_group([build_shell("true")]))
    sqlite_harness.admin.delete("/environments/local", status=409)
