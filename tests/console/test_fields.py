"""Forms save the entered dates, secrets and numbers exactly, and preserve the fields that they do not show."""

import pytest
from playwright.sync_api import expect

from chalicelib.domain.security.redaction import MASK

pytestmark = pytest.mark.xdist_group("console")


def record_bodies(console, method):
    """Return a list that receives the body of each `method` request of the page."""
    bodies = []

    def record_request(route):
        if route.request.method == method:
            bodies.append(route.request.post_data)
        route.continue_()

    console.page.route("**/v1/**", record_request)
    return bodies


def test_empty_expression_or_date_is_an_error_at_the_field(console, api):
    api.create_job("not erased", schedule="0 0 1 1 *", startNoLaterTime="2099-01-01T00:00:00Z")
    console.open_page("jobs/not erased", "not erased").click_buttons("Schedule")
    for values, label in ({"Cron expression": " "}, "Cron expression"), ({"Runs": "once"}, "Date and time"):
        console.fill_form(values)
        console.click_buttons("Save")
        expect(console.get_field_error(label)).to_contain_text("is required")

    console.fill_form({"Date and time": "2098-01-01T00:00"})
    console.toggle_section("Window, spread and calendars")
    console.get_field("Not after").press("Backspace")
    console.click_buttons("Save")
    expect(console.get_field_error("Not after")).to_contain_text("incomplete")
    assert api.get("jobs/not erased")["revision"] == 1


def test_job_without_a_schedule_can_save_its_alert_alone(console, api):
    api.create_job("alert only")
    console.open_page("jobs/alert only", "alert only").click_buttons("Schedule")
    console.expect_text("Type an expression")
    console.click_buttons("Save")
    expect(console.get_field_error("Cron expression")).to_contain_text("is required")
    console.fill_form({"Late after": "2h"})
    console.close_dialog("Save")
    assert api.get("jobs/alert only")["alert"]["lateAfter"] == "2h"


def test_dates_are_read_in_the_schedules_time_zone(console, api):
    api.create_job("zoned")
    console.open_page("jobs/zoned", "zoned").click_buttons("Schedule")
    console.fill_form({"Runs": "once", "Time zone": "Europe/Berlin", "Date and time": "2097-03-31T02:30"})
    expect(console.get_field_error("Date and time")).to_contain_text("does not exist in Europe/Berlin")
    console.toggle_section("Window, spread and calendars")
    console.fill_form({"Date and time": "2097-07-01T09:00", "Not after": "2097-10-27T02:30"})
    console.close_dialog("Save")
    job = api.get("jobs/zoned")
    assert (job["runAt"], job["startNoLaterTime"]) == ("2097-07-01T07:00:00Z", "2097-10-27T00:30:00Z")
    assert job["runMissedJob"]

    console.click_buttons("Schedule")
    expect(console.get_field("Date and time")).to_have_value("2097-07-01T09:00")
    console.fill_form({"Time zone": "America/New_York"})
    console.close_dialog("Save")
    assert api.get("jobs/zoned")["runAt"] == "2097-07-01T13:00:00Z"


def test_periods_are_read_in_the_calendars_time_zone(console, api):
    console.open_page("admin/calendars", "Calendars").click_buttons("New calendar", "Add a period")
    console.fill_form({"Name": "zoned", "Time zone": "Asia/Kolkata"})
    console.fill_form({"From": "2098-01-01T09:00", "Until": "2098-01-01T10:00"})
    console.close_dialog("Create")
    assert api.get("calendars/zoned")["periods"] == [{"from": "2098-01-01T03:30:00Z", "to": "2098-01-01T04:30:00Z"}]


def test_typing_into_a_stored_secret_replaces_it(console, api):
    api.post("environments", {"name": "retyped", "secrets": {"A": "first", "B": "first"}})
    api.create_job("retyped", httpTarget={"url": api.url, "headers": {"Authorization": "first", "X-Api-Key": "first"}})
    bodies = record_bodies(console, "PATCH")

    console.open_page("admin/environments", "Environments").click_buttons("Edit retyped")
    console.get_field("Value").first.press_sequentially("second")
    console.close_dialog("Save")
    console.open_page("edit/retyped", "Edit retyped").get_field("Value").first.press_sequentially("second")
    console.click_buttons("Save")
    console.wait_for_page("retyped")
    assert set(bodies) == {'{"secrets":{"A":"second"}}', '{"httpTarget":{"headers":{"Authorization":"second"}}}'}


def test_duplicate_asks_for_a_credential_header(console, api):
    api.create_job("authorized", httpTarget={"url": api.url, "headers": {"Authorization": "Bearer first"}})
    bodies = record_bodies(console, "POST")
    console.open_page("new/http?copy=authorized", "HTTP call").fill_form({"Schedule it next": False})
    console.click_buttons("Create")
    expect(console.get_field_error("Value")).to_contain_text("is required")
    console.fill_form({"Value": "Bearer second"})
    console.click_buttons("Create")
    console.wait_for_page("authorized copy").expect_text(f"Authorization: {MASK}")
    [body] = bodies
    assert '"Authorization":"Bearer second"' in body


def test_masks_inside_a_url_a_body_and_variables_survive_an_edit_and_block_a_duplicate(console, api):
    target = {"url": f"{api.url}/a?api_key=first", "body": {"logins": [{"password": "first"}]}}
    api.create_job("embedded", httpTarget=target)
    console.open_page("edit/embedded", "Edit embedded")
    console.fill_form(
        {"URL": f"{api.url}/b?api_key={MASK}", "JSON body": f'{{"logins": [{{"password": "{MASK}"}}, 1]}}'}
    )
    console.click_buttons("Save")
    console.wait_for_page("embedded").expect_text(f"/b?api_key={MASK}")

    console.expected_statuses = {400}
    console.open_page("edit/embedded", "Edit embedded").fill_form({"URL": f"{api.url}/b?api_key={MASK}second"})
    console.click_buttons("Save")
    expect(console.get_field_error("URL")).to_contain_text("mask")
    console.clear_page()

    console.open_page("new/http?copy=embedded", "HTTP call").expect_text("Credentials are not copied")
    console.click_buttons("Create")
    for label in "URL", "JSON body":
        expect(console.get_field_error(label)).to_contain_text("mask")
    console.clear_page()

    api.create_job(
        "variables", scriptTarget={"environment": "local", "command": "true", "env": {"PGPASSWORD": "first"}}
    )
    console.open_page("new/script?copy=variables", "Script").click_buttons("Create")
    expect(console.get_field_error("Value")).to_contain_text("is required")


def test_one_time_schedule_can_opt_out_of_catching_up(console, api):
    api.create_job("no catch-up")
    console.open_page("jobs/no catch-up", "no catch-up").click_buttons("Schedule")
    console.toggle_section("Missed and overlapping runs")
    console.fill_form({"Runs": "once", "Date and time": "2098-01-01T00:00"})
    expect(console.get_field("After an outage, run what was missed")).to_be_checked()
    console.fill_form({"After an outage, run what was missed": False})
    console.close_dialog("Save")
    assert api.get("jobs/no catch-up")["runMissedJob"] is False


def test_numbers_in_body_and_parameters_keep_their_notation(console, api):
    api.post("connections", {"name": "numbers", "kind": "aws", "roleArn": "arn:aws:iam::123456789012:role/jobs"})
    call = {"Connection": "numbers", "Service": "lambda", "Action": "Invoke"}
    for kind, heading, values, label in (
        ("http", "HTTP call", {"URL": api.url, "Body": "json"}, "JSON body"),
        ("aws", "AWS call", call, "Parameters"),
    ):
        name, text = f"{kind} price", '{"FunctionName": "f", "Payload": {"price": 10.50, "ratio": 2.0}}'
        console.open_page(f"new/{kind}", heading).fill_form(
            {"Name": name, "Schedule it next": False} | values | {label: text}
        )
        console.click_buttons("Create")
        console.wait_for_page(name).expect_text('"price": 10.50,', '"ratio": 2.0')
        console.follow_links("Edit")
        console.wait_for_page(f"Edit {name}").fill_form({label: text.replace("10.50", "10.5").replace("2.0", "1e3")})
        console.click_buttons("Save")
        console.wait_for_page(name).expect_text('"price": 10.5,', '"ratio": 1e3')


def test_editor_and_duplicate_keep_script_and_sql_options(console, api):
    script = {"environment": "local", "command": "true", "useAccountHome": True, "waitForBackground": True}
    api.create_job("options", flowGroupTarget={"steps": [[{"scriptTarget": script}]]})
    console.open_page("edit/options", "Edit options").fill_form({"Command": "false"})
    console.click_buttons("Save")
    console.wait_for_page("options")
    [[cell]] = api.get("jobs/options")["flowGroupTarget"]["steps"]
    assert cell["scriptTarget"].items() >= (script | {"command": "false"}).items()

    api.create_job("vacuum", sqlScriptTarget={"connection": "demo-shop", "sql": "VACUUM", "transaction": False})
    console.open_page("new/sql_script?copy=vacuum", "SQL script").fill_form({"Schedule it next": False})
    console.click_buttons("Create")
    console.wait_for_page("vacuum copy").expect_text("Each statement separately")
    expect(console.open_page("new/sql_script", "SQL script").get_field("Run in one transaction")).to_be_checked()


def test_address_list_keeps_a_display_name_together(console, api):
    api.post("connections", {"name": "names", "kind": "smtp", "url": "smtp://mail.example", "from": "a@example.com"})
    addresses = 'Data Team <data@example.com>, b@example.com c@example.com; "Sales, EU" <eu@example.com>'
    console.open_page("new/email", "Email").fill_form({"Name": "named", "Schedule it next": False})
    console.fill_form({"To": addresses, "Subject": "Report", "Send through": "names"})
    console.click_buttons("Create")
    console.wait_for_page("named")
    assert len(api.get("jobs/named")["emailTarget"]["to"]) == 4
