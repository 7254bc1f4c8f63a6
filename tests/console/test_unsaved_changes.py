"""Unsaved input is preserved after a concurrent edit, an expired sign-in and an accidental Escape key press."""

import pytest
from playwright.sync_api import expect

from tests.support.polling import wait_until

pytestmark = pytest.mark.xdist_group("console")

SCRIPT = {"environment": "local", "language": "shell", "code": "echo old"}


def test_code_is_saved_after_reviewing_a_concurrent_pause_and_edit(console, api):
    api.create_job("concurrent", schedule="0 0 1 1 *", scriptTarget=SCRIPT)
    console.open_page("edit/concurrent", "Edit concurrent").fill_form({"Code": "echo mine"})
    api.post("jobs/concurrent/pause")
    api.send_request("PATCH", "jobs/concurrent", {"description": "Theirs", "scriptTarget": {"code": "echo theirs"}})

    console.expected_statuses = {412}
    console.click_buttons("Save")
    expect(console.top_layer.locator("ins")).to_have_text(["Theirs", "echo theirs", "PAUSED"])
    console.expect_text("Saving replaces their version of scriptTarget.code with yours")
    assert console.find_accessibility_violations() == []
    console.close_dialog("Cancel")
    expect(console.get_field("Code")).to_have_value("echo mine")
    assert api.get("jobs/concurrent")["scriptTarget"]["code"] == "echo theirs"

    console.click_buttons("Save", "Save my changes")
    console.wait_for_page("concurrent")
    job = api.get("jobs/concurrent")
    assert (job["scriptTarget"]["code"], job["description"], job["state"]) == ("echo mine", "Theirs", "PAUSED")


def test_dialogs_and_settings_review_a_concurrent_edit(console, api):
    console.expected_statuses = {412}
    api.post("calendars", {"name": "contested", "dates": ["12-24"]})
    console.open_page("admin/calendars", "Calendars").click_buttons("Edit contested")
    console.fill_form({"Dates": "12-24, 12-25"})
    api.send_request("PATCH", "calendars/contested", {"dates": ["12-24", "12-31"]})
    console.click_buttons("Save")
    console.expect_text("12-31", "Saving replaces their version of dates")
    console.close_dialog("Save my changes")
    assert api.get("calendars/contested")["dates"] == ["12-24", "12-25"]

    api.create_job("rescheduled", schedule="0 0 1 1 *")
    console.open_page("jobs/rescheduled", "rescheduled").click_buttons("Schedule")
    console.fill_form({"Cron expression": "0 0 2 1 *"})
    api.post("jobs/rescheduled/pause")
    console.click_buttons("Save")
    console.close_dialog("Save my changes")
    assert [api.get("jobs/rescheduled")[name] for name in ("schedule", "state")] == ["0 0 2 1 *", "PAUSED"]

    console.open_page("admin/settings", "Settings").fill_form({"Allowed mail domains": "mine.example"})
    api.send_request("PATCH", "settings", {"allowedMailDomains": ["theirs.example"]})
    console.click_buttons("Save")
    console.expect_text("theirs.example")
    console.close_dialog("Save my changes")
    console.expect_text("Saved the settings")
    console.fill_form({"Allowed mail domains": ""})
    console.click_buttons("Save")
    wait_until(lambda: api.get("settings")["allowedMailDomains"] == [])


def test_escape_asks_before_closing_an_edited_dialog(console):
    console.open_page("admin/calendars", "Calendars").click_buttons("New calendar")
    console.fill_form({"Name": "half typed"})
    console.page.keyboard.press("Escape")
    console.click_buttons("Keep editing")
    expect(console.get_field("Name")).to_have_value("half typed")
    console.click_buttons("Close")
    console.close_dialog("Discard the changes")


@pytest.mark.parametrize("method", ["dialog", "same-tab", "other-tab"])
def test_code_is_saved_after_the_sign_in_expires(visitor, api, method):
    name = f"expired-{method}"
    api.create_user(name, "EDIT", "Expired").create_job(
        name, folder="Expired", httpTarget={"url": api.url, "body": "old"}
    )
    console = visitor.sign_in(name).open_page(f"edit/{name}", f"Edit {name}")
    console.fill_form({"Text body": "new"})
    for token in api.get(f"users/{name}/tokens")["items"]:
        api.send_request("DELETE", f"users/{name}/tokens/{token['id']}")

    console.expected_statuses = {401}
    console.click_buttons("Save")
    console.expect_text("Sign in again")
    link = api.post(f"users/{name}/sign-in-link")["url"]
    if method == "dialog":
        console.fill_form({"Sign-in link or token": api.token})
        console.click_buttons("Sign in")
        console.expect_text("That signs in admin")
        console.fill_form({"Sign-in link or token": link})
        console.click_buttons("Sign in")
    elif method == "same-tab":
        console.page.goto(link)
    else:
        with console.page.context.new_page() as other_page:
            other_page.goto(link)
            other_page.get_by_role("heading", name="Jobs").wait_for()
    expect(console.page.locator("dialog")).to_have_count(0)
    console.click_buttons("Save")
    console.wait_for_page(name)
    assert api.get(f"jobs/{name}")["httpTarget"]["body"] == "new"
