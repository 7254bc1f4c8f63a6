"""Tests permissions across job dependencies: `top` runs `middle`, which runs `lower`, which runs `leaf`."""

import pytest

from tests.permissions.api_actions import (
    URL_CHANGE_PATCH,
    create_connection,
    get_author_and_pause_code,
    list_schedule_changes,
    revoke_permission,
)
from tests.permissions.dependency_builders import build_parallel_group, crash_after_update
from tests.support.harness import TARGET_URL, format_time

AUTO_PAUSED = ("author", "dependency-widened")


@pytest.fixture(autouse=True)
def _dependency_chain(author):
    for name in "leaf", "spare":
        author.create_job(name=name, folder="Sales")
    author.create_job(name="lower", folder="Sales", **build_parallel_group("leaf"))
    author.create_job(name="middle", folder="Sales", **build_parallel_group("lower"))
    author.create_job("0 9 * * *", "top", folder="Sales", **build_parallel_group("middle"))


def run_top_slot(harness):
    """Run past the slot of `top`. Return its `(author, pause code)` pair and the number of target calls."""
    harness.run_until("09:01")
    return get_author_and_pause_code(harness.get_job("top")), harness.target.call_count


def test_transitive_scope_expansion_auto_pauses_only_other_authors(sqlite_harness, editor):
    editor.create_job("0 9 * * *", "own", folder="Sales", **build_parallel_group("middle"))
    sqlite_harness.create_job("0 9 * * *", "hidden", folder="Board", **build_parallel_group("leaf"))
    predicted_pauses = editor.patch("/jobs/leaf", URL_CHANGE_PATCH, dryRun="true")["switchesOff"]
    assert sqlite_harness.get_job("top")["state"] == "ENABLED"
    assert editor.patch("/jobs/leaf", URL_CHANGE_PATCH)["switchesOff"] == predicted_pauses
    assert {(auto_pause["job"], auto_pause["author"]) for auto_pause in predicted_pauses} == {
        ("top", "author"),
        (None, None),
    }
    assert get_author_and_pause_code(sqlite_harness.get_job("top")) == AUTO_PAUSED
    assert list_schedule_changes(sqlite_harness, "top")[-1] == ("editor", "switched-off")
    sqlite_harness.run_until("09:01")
    assert [run["runAs"] for run in sqlite_harness.list_runs("leaf")] == ["editor"]


def test_expansion_by_author_and_reduction_by_others_do_not_auto_pause(sqlite_harness, author, editor):
    author.patch("/jobs/leaf", URL_CHANGE_PATCH)
    editor.patch("/jobs/leaf", {"description": "Words"})
    author.patch("/jobs/lower", build_parallel_group("spare", "leaf"))
    editor.patch("/jobs/lower", build_parallel_group("leaf"))
    assert run_top_slot(sqlite_harness) == (("author", None), 1)


def test_adding_nested_member_is_scope_expansion(sqlite_harness, editor):
    editor.create_job(name="extra", folder="Sales")
    editor.patch("/jobs/lower", build_parallel_group("extra"))
    assert run_top_slot(sqlite_harness) == (AUTO_PAUSED, 0)


@pytest.mark.parametrize(("parent", "member"), [("top", "middle"), ("lower", "leaf")])
def test_author_can_re_add_member_expanded_while_removed(sqlite_harness, author, editor, parent, member):
    author.patch(f"/jobs/{parent}", build_parallel_group("spare"))
    assert editor.patch("/jobs/leaf", URL_CHANGE_PATCH)["switchesOff"] == []
    author.patch(f"/jobs/{parent}", build_parallel_group(member))
    assert run_top_slot(sqlite_harness) == (("author", None), 1)


def test_member_is_tracked_from_time_author_added_it(sqlite_harness, author, editor):
    editor.create_job(name="extra", folder="Sales")
    editor.patch("/jobs/extra", URL_CHANGE_PATCH)
    author.patch("/jobs/lower", build_parallel_group("extra"))
    with crash_after_update(sqlite_harness):
        editor.patch("/jobs/extra", {"httpTarget": {"method": "DELETE"}})
    assert run_top_slot(sqlite_harness) == (AUTO_PAUSED, 0)


def test_slot_applies_auto_pause_after_crash_even_if_edit_was_reverted(sqlite_harness, editor):
    for edit in URL_CHANGE_PATCH, {"httpTarget": {"url": TARGET_URL}}:
        with crash_after_update(sqlite_harness):
            editor.patch("/jobs/leaf", edit)
    assert sqlite_harness.get_job("top")["state"] == "ENABLED"
    assert run_top_slot(sqlite_harness) == (AUTO_PAUSED, 0)
    assert sqlite_harness.get_history("top") == [("09:00", "SKIPPED", "dependency-widened")]


def test_second_dependency_path_does_not_approve_expansion_after_crash(sqlite_harness, author, editor):
    author.create_job(name="extra", folder="Sales")
    author.create_job(name="side", folder="Sales", **build_parallel_group("spare"))
    author.patch("/jobs/lower", build_parallel_group("extra"))
    author.patch("/jobs/top", build_parallel_group("middle", "side"))
    with crash_after_update(sqlite_harness):
        editor.patch("/jobs/extra", URL_CHANGE_PATCH)
    author.patch("/jobs/side", build_parallel_group("extra"))
    assert run_top_slot(sqlite_harness) == (AUTO_PAUSED, 0)


def test_time_zone_change_does_not_approve_expansion_after_crash(sqlite_harness, author, editor):
    with crash_after_update(sqlite_harness):
        editor.patch("/jobs/leaf", URL_CHANGE_PATCH)
    author.patch("/jobs/top", {"timeZone": "Europe/London"})
    assert run_top_slot(sqlite_harness) == (AUTO_PAUSED, 0)


def test_take_over_does_not_approve_expansion_after_crash(sqlite_harness, editor):
    with crash_after_update(sqlite_harness):
        editor.patch("/jobs/leaf", URL_CHANGE_PATCH)
    assert sqlite_harness.admin.post("/users/author/take-over")["taken"] == ["top"]
    assert run_top_slot(sqlite_harness) == (("admin", "dependency-widened"), 0)


def test_stored_edit_succeeds_even_if_auto_pause_write_fails(sqlite_harness, editor):
    sqlite_harness.store.run_before_write("switched-off", lambda: setattr(sqlite_harness.store, "is_down", True))
    write = sqlite_harness.store.write

    def write_then_restore_store(transactions):
        outcomes = write(transactions)
        sqlite_harness.store.is_down = False
        return outcomes

    sqlite_harness.store.write = write_then_restore_store
    assert editor.patch("/jobs/leaf", URL_CHANGE_PATCH)["httpTarget"]["url"] == URL_CHANGE_PATCH["httpTarget"]["url"]
    assert sqlite_harness.get_job("top")["state"] == "ENABLED"
    assert run_top_slot(sqlite_harness) == (AUTO_PAUSED, 0)


def test_dependency_expansion_concurrent_with_start_prevents_run(sqlite_harness, editor):
    sqlite_harness.store.run_before_write('"state":"RUNNING"', lambda: editor.patch("/jobs/leaf", URL_CHANGE_PATCH))
    assert run_top_slot(sqlite_harness) == (AUTO_PAUSED, 0)


def test_dependency_expansion_skips_queued_manual_run(sqlite_harness, runner, author):
    runner.post("/jobs/top/run")
    author.patch("/jobs/leaf", URL_CHANGE_PATCH)
    sqlite_harness.run_until("09:01")
    assert sqlite_harness.get_history("top") == [("08:55", "SKIPPED", "dependency-widened"), ("09:00", "SUCCEEDED")]


def test_done_job_is_not_auto_paused(sqlite_harness, author, editor):
    author.patch("/jobs/top", {"runAt": format_time("08:55:15")})
    sqlite_harness.run_until("08:55:16")
    assert editor.patch("/jobs/leaf", URL_CHANGE_PATCH)["switchesOff"] == []
    assert sqlite_harness.get_job("top")["state"] == "DONE"


def test_missing_permission_on_dependency_fails_slot(sqlite_harness, author):
    create_connection(sqlite_harness)
    sqlite_harness.create_grant("author", "CONNECT", "api")
    author.patch("/jobs/leaf", {"httpTarget": {"connection": "api"}})
    revoke_permission(sqlite_harness, "author", "CONNECT")
    assert run_top_slot(sqlite_harness) == (("author", None), 0)
    assert sqlite_harness.get_history("top") == [("09:00", "FAILED", "missing-right")]


def test_hidden_job_is_rejected_as_member_like_nonexistent_job(sqlite_harness, author):
    sqlite_harness.create_job(name="hidden", folder="Board")
    details = [
        author.patch("/jobs/lower", build_parallel_group(name), status=400)["detail"].replace(name, "")
        for name in ("hidden", "absent")
    ]
    assert details[0] == details[1]


@pytest.mark.parametrize("member", ["lower", "middle", "top"])
def test_dependency_cycle_is_rejected(author, member):
    assert "run itself" in author.patch("/jobs/lower", build_parallel_group(member), status=400)["detail"]


def test_cycle_from_concurrent_updates_does_not_run(sqlite_harness, author):
    author.create_job(name="extra", folder="Sales", **build_parallel_group("spare"))
    sqlite_harness.store.run_before_write(
        "flow_group.update", lambda: author.patch("/jobs/extra", build_parallel_group("middle"))
    )
    author.patch("/jobs/lower", build_parallel_group("extra"))
    assert run_top_slot(sqlite_harness) == (("author", None), 0)
    assert "cycle" in sqlite_harness.list_runs("top")[0]["reason"]["message"]


def test_referenced_job_cannot_be_deleted_or_renamed(author):
    author.delete("/jobs/leaf", status=409)
    author.patch("/jobs/leaf", {"name": "twig"}, status=409)
    author.patch("/jobs/lower", build_parallel_group("spare"))
    author.delete("/jobs/leaf")
    author.delete("/jobs/top")
    author.delete("/jobs/middle")


def test_member_deleted_concurrently_with_addition_fails_slot(sqlite_harness, author):
    author.create_job(name="extra", folder="Sales")
    sqlite_harness.store.run_before_write("flow_group.update", lambda: author.delete("/jobs/extra"))
    author.patch("/jobs/lower", build_parallel_group("extra"))
    sqlite_harness.run_until("09:01")
    assert sqlite_harness.get_history("top") == [("09:00", "FAILED", "deleted")]
    assert sqlite_harness.target.call_count == 0
