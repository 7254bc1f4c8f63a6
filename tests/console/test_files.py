import json

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("console")

MANIFEST = """id: filed
jobs:
  - name: adopted
    folder: Filed
    schedule: "0 0 1 1 *"
    httpTarget: {url: "https://example.com/wider"}
"""
JOB_WITH_SECRET = """  - name: keyed
    folder: Filed
    schedule: "61 0 1 1 *"
    httpTarget: {url: "https://example.com/", headers: {Authorization: "Bearer ${TOKEN}"}}
"""


def request_plan(console, values):
    console.fill_form(values)
    console.click_buttons("Show the plan")


def test_manifest_plan_apply_export_prune_and_scheduler_import(console, api):
    author = api.create_user("filer", "EDIT", "Filed")
    author.create_job("adopted", folder="Filed", schedule="0 0 1 1 *")
    console.open_page("files", "Job files")
    upload = {"name": "jobs.yaml", "mimeType": "text/yaml", "buffer": (MANIFEST + JOB_WITH_SECRET).encode("utf-16")}
    console.page.locator("[type=file]").set_input_files(upload)
    expect(console.get_field("YAML or JSON")).to_have_value(MANIFEST + JOB_WITH_SECRET)
    console.expected_statuses.add(413)
    error_response = {"status": 413, "json": {"message": "Request Too Long"}}
    console.page.route("**/v1/files/plan", lambda route: route.fulfill(**error_response), times=1)
    console.click_buttons("Show the plan")
    console.expect_text("too large for AWS Lambda")
    console.click_buttons("Show the plan")
    request_plan(console, {"TOKEN": "opensesame"})
    expect(console.get_row("Line 9")).to_contain_text("61")

    request_plan(console, {"YAML or JSON": MANIFEST + JOB_WITH_SECRET.replace("61", "1")})
    console.expect_text(
        "1 to create, 1 to change, 0 to delete, 0 unchanged", "Switches off filer's schedule of adopted"
    )
    expect(console.get_button("Apply")).to_be_disabled()
    assert console.find_accessibility_violations() == []
    request_plan(console, {"Take over": True})
    console.click_buttons("Apply")
    console.expect_text("Applied 2 of 2 changes")
    assert [api.get("jobs/adopted")[name] for name in ("author", "state")] == ["admin", "ENABLED"]

    console.click_buttons("Export")
    console.fill_form({"Folder": "Filed"})
    with console.page.expect_download() as download:
        console.close_dialog("Download")
    assert download.value.path().read_text() == api.get("files/export?folder=Filed")["text"]

    request_plan(console, {"YAML or JSON": MANIFEST, "Prune": True})
    expect(console.get_row("keyed")).to_contain_text("Delete")
    console.click_buttons("Apply")
    console.expect_text("Apply and prune?")
    console.close_dialog("Apply")
    console.expect_text("Applied 1 of 1 change")
    assert [job["name"] for job in api.get("jobs?folder=Filed")["items"]] == ["adopted"]

    console.follow_links("From cron")
    request_plan(
        console, {"Crontab": "@reboot warm\n30 2 * * * backup\n", "Folder": "Moved", "Time zone": "Europe/Berlin"}
    )
    expect(console.get_row("Line 1")).to_contain_text("reboot")
    console.click_buttons("Apply")
    console.expect_text("Applied 1 of 1 change")

    api.post("connections", {"name": "moving", "kind": "aws", "roleArn": "arn:aws:iam::123456789012:role/jobs"})
    target = {"Arn": "arn:aws:lambda:eu-west-1:123456789012:function:report"}
    schedule = {"Name": "report", "ScheduleExpression": "cron(0 18 ? * 2-6 *)", "Target": target}
    console.follow_links("From EventBridge")
    request_plan(
        console, {"Schedules and rules, as JSON": json.dumps(schedule), "Folder": "Moved", "Connection": "moving"}
    )
    console.click_buttons("Apply")
    console.expect_text("Applied 1 of 1 change")
    imported_jobs = [(job["schedule"], job["state"]) for job in api.get("jobs?folder=Moved")["items"]]
    assert imported_jobs == [("30 2 * * *", "PAUSED"), ("0 18 * * MON-FRI", "PAUSED")]


def test_apply_stops_at_a_job_that_was_edited_after_the_plan(console, api):
    api.create_job("planned", httpTarget={"url": "https://example.com/"})
    text = "jobs: [{name: planned, description: From the file, httpTarget: {url: 'https://example.com/'}}]"
    request_plan(console.open_page("files", "Job files"), {"YAML or JSON": text})
    console.expect_text("1 to change")
    api.send_request("PATCH", "jobs/planned", {"description": "Edited since"})
    console.click_buttons("Apply")
    console.expect_text("Applied 0 of 1 change")
    assert api.get("jobs/planned")["description"] == "Edited since"
