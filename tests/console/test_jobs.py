import re

import pytest
from playwright.sync_api import expect

from tests.support.polling import wait_until

pytestmark = pytest.mark.xdist_group("console")

MARKUP = "<img src=x onerror=alert(1)>"
MAX_INT64 = 2**63 - 1


def submit_job_form(console, kind, heading, name, values, *button_names):
    console.open_page(f"new/{kind}?folder=Made", heading).click_buttons(*button_names)
    console.fill_form({"Name": name, "Schedule it next": False})
    console.fill_form(values)
    console.click_buttons("Create")
    console.wait_for_page(name)
    return console.api.get(f"jobs/{name}")


def test_each_job_kind_has_form_and_unedited_save_changes_nothing(console, api):
    api.post("connections", {"name": "role", "kind": "aws", "roleArn": "arn:aws:iam::123456789012:role/jobs"})
    api.post("connections", {"name": "post", "kind": "smtp", "url": "smtp://mail.example", "from": "a@example.com"})

    values = {"URL": "https://example.com/", "Body": "json", "JSON body": f'{{"id": {MAX_INT64}, "none": null}}'}
    assert submit_job_form(console, "http", "HTTP call", "call", values)["httpTarget"]["body"] == {
        "id": MAX_INT64,
        "none": None,
    }
    values = {"Language": "line", "Command": "echo hello"}
    assert submit_job_form(console, "script", "Script", "line", values)["scriptTarget"]["command"] == "echo hello"
    values = {"Connection": "demo-shop", "SQL": "SELECT 1"}
    assert submit_job_form(console, "sql_script", "SQL script", "query", values)["sqlScriptTarget"]["sql"] == "SELECT 1"
    values = {"Connection": "demo-shop", "Query": "SELECT 2"}
    assert submit_job_form(console, "datasource", "Import", "two", values)["datasourceTarget"]["query"] == "SELECT 2"
    values = {"To": "a@example.com, b@example.com", "Subject": "Hi", "Datasource": "two", "Send through": "post"}
    email_target = submit_job_form(console, "email", "Email", "mail", values, "Attach a datasource")["emailTarget"]
    assert (email_target["to"], email_target["attach"]) == (["a@example.com", "b@example.com"], ["two"])
    values = {"Service": "sqs", "Action": "ListQueues", "Parameters": '{"MaxResults": 5}'}
    assert submit_job_form(console, "aws", "AWS call", "cloud", values)["awsTarget"]["parameters"] == {"MaxResults": 5}

    script = {"environment": "local", "language": "shell", "code": "echo a\r\necho b", "env": {"A": ""}}
    command_target = {"environment": "local", "command": ["echo", "a b", ""]}
    steps = [
        [{"scriptTarget": script}, {"scriptTarget": command_target}],
        [{"emailTarget": email_target}, {"job": "call"}],
    ]
    api.create_job("mixed", flowGroupTarget={"steps": steps})
    for name in "call", "line", "query", "two", "mail", "cloud", "mixed":
        console.open_page(f"edit/{name}", f"Edit {name}").click_buttons("Save")
        console.wait_for_page(name)
        assert api.get(f"jobs/{name}")["revision"] == 1, name

    original_steps = api.get("jobs/mixed")["flowGroupTarget"]["steps"]
    console.follow_links("Edit")
    console.get_button("Move down").first.click()
    console.click_buttons("Save")
    console.wait_for_page("mixed")
    assert api.get("jobs/mixed")["flowGroupTarget"]["steps"] == original_steps[::-1]


def test_errors_appear_at_fields_and_stale_edit_is_rejected(console, api):
    api.create_job("contested")
    console.expected_statuses = {400, 412}
    console.open_page("edit/contested", "Edit contested").toggle_section("Retries")
    console.fill_form({"URL": "ftp://example.com", "Attempts": "many"})
    console.toggle_section("Retries")
    console.click_buttons("Save")
    expect(console.get_field_error("URL")).to_contain_text("ftp://example.com")
    expect(console.get_field_error("Attempts")).to_contain_text("'many' is not a whole number")
    expect(console.get_field("URL")).to_be_focused()

    console.fill_form({"URL": "https://example.com", "Attempts": "2", "Body": "json", "JSON body": '{"a": null}'})
    console.click_buttons("Save")
    console.expect_text("An edit cannot set a to null")

    api.send_request("PATCH", "jobs/contested", {"description": "Theirs"})
    console.fill_form({"Body": "none"})
    console.click_buttons("Save")
    expect(console.top_layer.locator("ins")).to_have_text("Theirs")
    console.close_dialog("Cancel")
    assert api.get("jobs/contested")["retryPolicy"]["maxAttempts"] == 1


def test_leaving_unsaved_changes_requires_confirmation(console, api):
    api.create_job("draft")
    unload_check = "!dispatchEvent(new Event('beforeunload', {cancelable: true}))"
    console.open_page("jobs/draft", "draft").follow_links("Edit")
    assert not console.wait_for_page("Edit draft").page.evaluate(unload_check)
    edit_url = console.page.url
    console.fill_form({"Description": "Half done"})
    assert console.page.evaluate(unload_check)

    console.page.go_back()
    console.close_dialog("Keep editing")
    expect(console.page).to_have_url(edit_url)
    expect(console.get_field("Description")).to_have_value("Half done")
    console.follow_links("Cancel")
    console.close_dialog("Discard the changes")
    console.wait_for_page("draft")
    assert api.get("jobs/draft")["revision"] == 1


def test_filters_persist_in_url_and_bulk_actions_apply_to_selection(console, api):
    for name in "apple one", "apple two", "pear":
        api.create_job(name, folder="Fruit", schedule="0 0 1 1 *")
    console.open_page("jobs?folder=Fruit", "Fruit").fill_form({"Search jobs": "apple"})
    console.expect_text("2 jobs")
    console.page.reload()
    console.expect_text("2 jobs")

    console.fill_form({"Select all shown": True})
    console.click_buttons("Pause")
    expect(console.get_row("Paused")).to_have_count(2)
    console.click_buttons("Resume")
    expect(console.get_row("Enabled")).to_have_count(2)
    console.click_buttons("Delete")
    console.expect_text("Delete 2 jobs?")
    console.close_dialog("Delete")
    console.expect_text("No job matches")
    assert [job["name"] for job in api.get("jobs?folder=Fruit")["items"]] == ["pear"]


def return_empty_first_page(route):
    if "pageToken" in route.request.url:
        route.continue_(url=re.sub("pageToken=more&?", "", route.request.url))
    else:
        route.fulfill(json={"items": [], "nextPageToken": "more"})


def test_suggestions_continue_after_empty_page(console, api):
    api.create_job("far down")
    console.page.route("**/v1/jobs?*", return_empty_first_page)
    console.open_page("new/flow_group", "Group").fill_form({"Job": "far d"})
    expect(console.page.locator("datalist option[value='far down']")).to_have_count(1)


def test_list_continues_after_empty_page(console):
    console.page.route("**/v1/datasources?*", return_empty_first_page)
    expect(console.open_page("datasources", "Datasources").get_row("Units by Category")).to_have_count(1)


def test_markup_in_names_and_live_log_is_escaped_and_run_is_cancellable(console, api):
    script = {"environment": "local", "language": "shell", "code": f"echo '{MARKUP}'; sleep 100"}
    job = api.create_job(MARKUP, folder=MARKUP, description=MARKUP, labels={"a": MARKUP}, scriptTarget=script)
    console.open_page(f"jobs/{job['id']}", MARKUP)
    expect(console.page.locator("main img")).to_have_count(0)
    console.click_buttons("Run now")
    expect(console.page.get_by_role("log")).to_contain_text(MARKUP)
    expect(console.page.locator("main img")).to_have_count(0)
    console.click_buttons("Cancel the run")
    console.expect_text("Cancel this run?")
    console.close_dialog("Cancel the run")
    expect(console.page.locator(".title .badge")).to_have_text("Cancelled")
    for route, heading in ("jobs", "Jobs"), ("runs", "Runs"), (f"audit?job={job['id']}", "Audit log"):
        console.open_page(route, heading).expect_text(MARKUP)
        expect(console.page.locator("main img")).to_have_count(0)


def test_rows_preserve_large_integers_markup_and_duplicates(console, api):
    query = f"SELECT {MAX_INT64} AS id, '{MARKUP}' AS note FROM orders LIMIT 60"
    api.create_job("twins", datasourceTarget={"connection": "demo-shop", "query": query})
    api.post("jobs/twins/run")
    wait_until(lambda: api.get("datasources/twins")["rows"])
    console.open_page("datasources/twins", "twins").click_buttons("Show more")
    expect(console.get_row(f"{MAX_INT64}{MARKUP}")).to_have_count(60)


def test_viewer_sees_only_granted_folder_and_cannot_edit(visitor, api):
    api.create_job("unseen", folder="Elsewhere")
    api.create_user("viewer", "VIEW", "Sample/Flows")
    console = visitor.sign_in("viewer")
    expect(console.get_row("unseen")).to_have_count(0)
    expect(console.get_button("New job")).to_be_disabled()
    console.follow_links("orders")
    for name in "Run now", "Pause", "Schedule", "Edit":
        expect(console.get_button(name)).to_be_disabled()
    console.follow_links("Access")
    console.wait_for_page("Grants").expect_text("The folder Sample/Flows")
    expect(console.top_layer.get_by_role("button")).to_have_count(0)
    console.expected_statuses = {404}
    console.open_page("jobs/unseen", "Not found")
