import re

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("console")


def open_schedule_dialog(console, name):
    console.open_page(f"jobs/{name}", name).click_buttons("Schedule")


def test_dialog_previews_in_browser_time_zone_and_shows_server_errors(console, api):
    api.create_job("previewed")
    api.post("calendars", {"name": "Sundays", "windows": [{"days": ["sun"]}]})
    api.post("connections", {"name": "relay", "kind": "smtp", "url": "smtp://mail.example", "from": "a@example.com"})
    console.expected_statuses = {400}
    open_schedule_dialog(console, "previewed")

    console.fill_form({"Cron expression": "61 * * * *"})
    expect(console.get_field_error("Cron expression")).to_contain_text("61")
    expect(console.get_button("Save")).to_be_disabled()

    console.click_buttons("Every night (03:00)")
    times = console.top_layer.get_by_role("list", name="Next runs").get_by_role("listitem")
    expect(times).to_have_text([re.compile(r"12:00.*03:00 there")] * 6)

    console.toggle_section("Window, spread and calendars")
    console.toggle_section("Missed and overlapping runs")
    console.fill_form({"Jitter": "5m", "Sundays": True, "Not after": "2099-01-01T09:00", "One run at a time": True})
    console.fill_form({"If it is still running": "queue", "Tell me if it fails": True, "Addresses": "nobody"})
    console.fill_form({"Send through": "relay", "Late after": "2h"})
    console.click_buttons("Save")
    expect(console.get_field_error("Addresses")).to_contain_text("nobody")
    assert console.find_accessibility_violations() == []
    console.fill_form({"Addresses": "ops@example.com"})
    console.close_dialog("Save")

    job = api.get("jobs/previewed")
    saved_values = [job[name] for name in ("schedule", "jitter", "skipCalendars", "startNoLaterTime", "onOverlap")]
    assert saved_values == ["0 3 * * *", "5m", ["Sundays"], "2099-01-01T09:00:00Z", "queue"]
    assert [job["alert"][name] for name in ("emails", "connection", "lateAfter")] == [
        ["ops@example.com"],
        "relay",
        "2h",
    ]

    console.click_buttons("Schedule")
    console.fill_form({"Runs": "once", "Date and time": "2098-05-01T09:00"})
    console.close_dialog("Save")
    assert [api.get("jobs/previewed")[name] for name in ("schedule", "runAt")] == ["", "2098-05-01T09:00:00Z"]

    console.click_buttons("Schedule", "Disable")
    console.expect_text("Disable the schedule?")
    console.close_dialog("Disable")
    console.expect_text("Only on request")


def test_saving_unchanged_schedule_keeps_author(console, api):
    author = api.create_user("night-author", "EDIT", "Night")
    author.create_job("theirs", folder="Night", schedule="0 3 1 1 *", startNoLaterTime="2099-01-01T00:00:00.25Z")
    open_schedule_dialog(console, "theirs")
    console.expect_text("It runs with night-author's rights")
    console.close_dialog("Save")
    assert [api.get("jobs/theirs")[name] for name in ("author", "revision")] == ["night-author", 1]

    console.click_buttons("Schedule", "Every Monday (06:00)")
    console.expect_text("in place of night-author's")


def test_scope_expansion_warns_editor_and_resume_shows_changes(console, api):
    author = api.create_user("author", "EDIT", "Widened")
    target = {"url": f"{api.url}/small", "headers": {"Authorization": "opensesame"}}
    author.create_job("member", folder="Widened", httpTarget=target)
    author.create_job("outer", folder="Widened", schedule="0 0 1 1 *", flowGroupTarget={"steps": [[{"job": "member"}]]})

    console.open_page("edit/member", "Edit member").fill_form({"URL": f"{api.url}/large"})
    console.click_buttons("Save")
    expect(console.get_row("outer")).to_contain_text("author")
    console.expect_text("Someone else typed httpTarget.headers.Authorization")
    console.close_dialog("Save anyway")

    console.wait_for_page("member").open_page("jobs?folder=Widened", "Widened")
    expect(console.get_row("outer")).to_contain_text("Switched off")
    console.click_buttons("Resume: outer")
    expect(console.top_layer.locator("del").first).to_have_text(f"{api.url}/small")
    expect(console.top_layer.locator("ins")).to_have_text([f"{api.url}/large", "__DROPPED__"])
    assert console.find_accessibility_violations() == []
    console.close_dialog("Resume as me")
    assert [api.get("jobs/outer")[name] for name in ("state", "author")] == ["ENABLED", "admin"]


def test_backfill_previews_slots_before_starting(console, api):
    api.create_job("filled", schedule="0 0 * * *")
    console.open_page("jobs/filled?tab=backfills", "filled").click_buttons("New backfill")
    console.fill_form({"From": "2024-03-01T09:00", "To": "2024-03-03T09:00"})
    console.click_buttons("Show the slots")
    console.expect_text("Run 3 slots?")
    assert api.get("jobs/filled/backfills")["items"] == []
    console.close_dialog("Start")
    console.expect_text("3 succeeded")


def test_crowded_minute_is_shown_and_suggestion_applied(console, api):
    for index in range(21):
        api.create_job(f"crowd-{index:02}", folder="Crowd", schedule="11 2 * * *")
    console.open_page("load", "Schedule load")
    console.top_layer.get_by_role("button", name=re.compile(r"11:00 .*: 2\d starts")).first.click()
    expect(console.get_row("crowd-")).to_have_count(21)
    console.close_dialog("Done")

    console.get_row("crowd-").get_by_role("button", name="Apply").click()
    console.close_dialog("Move")
    console.expect_text("No crowded minutes")
    assert sum(job["schedule"] != "11 2 * * *" for job in api.get("jobs?folder=Crowd")["items"]) == 1


def test_heat_map_shows_repeated_dst_hour_in_one_column(visitor):
    console = visitor.sign_in("admin")
    hours = [{"time": f"2030-10-27T{hour:02}:00:00Z", "starts": hour + 1} for hour in range(3)]
    load = {"workerCapacity": 20, "hours": hours, "crowded": [], "suggestions": []}
    console.page.route("**/v1/load?*", lambda route: route.fulfill(json=load))
    cells = console.open_page("load", "Schedule load").get_row("27 Oct").get_by_role("cell")
    expect(cells.nth(2).get_by_role("button")).to_have_text(["1", "2"])
    expect(cells.nth(3).get_by_role("button")).to_have_text(["3"])
