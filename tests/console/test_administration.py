import pytest
from playwright.sync_api import expect

from tests.console.page_objects import ConsoleApiClient

pytestmark = pytest.mark.xdist_group("console")


def read_secret_dialog(console):
    secret = console.page.locator("dialog .secret pre").inner_text()
    console.close_dialog("Done")
    return secret


def test_user_creation_grant_sign_in_and_take_over(console, visitor, api):
    console.open_page("admin/users", "Users").click_buttons("New user")
    console.fill_form({"Name": "newcomer"})
    console.close_dialog("Create")
    console.follow_links("newcomer")
    console.wait_for_page("newcomer").click_buttons("Grant a right")
    console.fill_form({"Right": "EDIT", "Folder": "New"})
    console.close_dialog("Grant")
    console.click_buttons("New token", "Create")
    ConsoleApiClient(api.url, read_secret_dialog(console)).create_job("handed over", folder="New", schedule="0 0 1 1 *")

    console.click_buttons("Sign-in link")
    visitor.page.goto(read_secret_dialog(console))
    visitor.wait_for_page("Jobs").expect_text("handed over")

    console.click_buttons("Take over")
    console.expect_text("Take over the schedules?")
    console.close_dialog("Take over")
    assert api.get("jobs/handed over")["author"] == "admin"
    console.get_row("The folder New").get_by_role("button", name="Revoke").click()
    console.close_dialog("Revoke")
    assert api.get("grants?user=newcomer")["items"] == []


def test_incomplete_take_over_reports_timeout(console, api):
    api.post("users", {"name": "leaver"})
    incomplete_result = {"taken": [], "left": [], "complete": False}
    console.page.route("**/take-over", lambda route: route.fulfill(json=incomplete_result))
    console.open_page("users/leaver", "leaver").click_buttons("Take over")
    console.expect_text("Take over the schedules?")
    console.close_dialog("Take over")
    expect(console.page.locator(".toasts")).to_contain_text("Time ran out")
    console.page.get_by_role("button", name="Dismiss").last.click()


def test_secrets_persist_through_edits_until_removed(console, api):
    console.open_page("admin/connections", "Connections").click_buttons("New connection")
    console.fill_form({"Name": "own", "Kind": "http", "URL": api.url, "Password or secret": "opensesame"})
    console.close_dialog("Create")
    console.click_buttons("Edit own")
    console.fill_form({"Most runs at once": "3"})
    console.close_dialog("Save")
    assert [api.get("connections/own")[name] for name in ("hasSecret", "maxConcurrency")] == [True, 3]
    expect(console.get_row(api.url)).to_contain_text("Stored3")
    console.click_buttons("Edit own")
    console.fill_form({"Remove the stored secret": True})
    console.close_dialog("Save")
    assert not api.get("connections/own")["hasSecret"]
    console.get_row("demo-shop").get_by_role("button", name="Test").click()
    expect(console.page.locator(".toasts .good").last).to_contain_text("demo-shop:")

    api.post("environments", {"name": "sandbox", "secrets": {"OLD": "a", "KEPT": "b"}})
    console.open_page("admin/environments", "Environments").click_buttons("Edit sandbox")
    console.get_button("Remove").last.click()
    console.click_buttons("Add a secret")
    console.fill_form({"Name": "NEW", "Value": "c"})
    console.close_dialog("Save")
    assert api.get("environments/sandbox")["secretNames"] == ["KEPT", "NEW"]
    assert "secrets.KEPT" not in api.get("audit?action=environment.update")["items"][0]["after"]


def test_calendar_webhook_and_settings_forms(console, api):
    console.open_page("admin/calendars", "Calendars").click_buttons("New calendar", "Add a window")
    console.fill_form({"Name": "freeze", "Dates": "12-24, 12-31", "From": "18:00"})
    console.close_dialog("Create")
    assert api.get("calendars/freeze")["windows"] == [{"days": ["sat", "sun"], "from": "18:00", "to": "24:00"}]

    console.open_page("admin/webhooks", "Webhooks").click_buttons("New webhook")
    console.fill_form({"Name": "chat", "URL": f"{api.url}/v1/health", "job.late": True})
    console.click_buttons("Create")
    first_key = read_secret_dialog(console)
    console.click_buttons("Rotate key", "Rotate")
    assert read_secret_dialog(console) != first_key
    console.click_buttons("Test")
    console.follow_links("See how it fares")
    console.wait_for_page("Alerts").expect_text("The webhook chat")
    console.open_page("admin/webhooks", "Webhooks").click_buttons("Delete chat")
    console.close_dialog("Delete")
    console.expect_text("No webhooks yet")

    console.expected_statuses = {400}
    console.open_page("admin/settings", "Settings").fill_form({"Time zone": "Europe/Berln", "Days of history": "30"})
    console.click_buttons("Save")
    expect(console.get_field_error("Time zone")).to_contain_text("Europe/Berlin")
    console.fill_form({"Time zone": "UTC"})
    console.click_buttons("Save")
    console.expect_text("Saved the settings")
    console.open_page("audit?action=settings.update", "Audit log").get_button("Details").first.click()
    expect(console.top_layer.locator("dl")).to_have_text("historyDays9030")
