"""Each button performs its action once and reports every outcome."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.polling import wait_until

pytestmark = pytest.mark.xdist_group("console")

RUN_HEADING = re.compile("Run of")


def double_click_slowly(console, locator, wait_for_effect):
    """Double-click `locator`, with the effect of the first click on the page before the second one."""
    mouse = console.page.mouse
    locator.click()
    wait_for_effect()
    mouse.down(click_count=2)
    mouse.up(click_count=2)


def record_posts(console):
    """Return a function that lists the path of each POST that the page has started since this call."""
    paths = []

    def record_request(route):
        if route.request.method == "POST":
            paths.append(route.request.url.rpartition("/")[2])
        route.continue_()

    def list_paths():
        # All earlier requests are intercepted before this request.
        console.page.evaluate("fetch('v1/health').then(() => null)")
        return paths

    console.page.route("**/v1/**", record_request)
    return list_paths


def run_to_completion(api, name):
    run_id = api.post(f"jobs/{name}/run")["id"]
    wait_until(lambda: api.get(f"runs/{run_id}")["endTime"])
    return api.get(f"runs/{run_id}")


def test_double_click_runs_or_pauses_once(console, api):
    api.create_job("clicked", folder="Clicked", schedule="0 0 1 1 *")
    console.open_page("jobs?folder=Clicked", "Clicked")
    list_posts = record_posts(console)
    double_click_slowly(console, console.get_button("Run now: clicked"), lambda: console.expect_text("Started clicked"))
    resume_button = console.get_button("Resume: clicked")
    double_click_slowly(console, console.get_button("Pause: clicked"), resume_button.wait_for)
    assert list_posts() == ["run", "pause"]


def test_held_enter_key_pauses_once(console, api):
    api.create_job("held", schedule="0 0 1 1 *")
    console.open_page("jobs/held", "held").get_button("Pause").focus()
    list_posts, keyboard = record_posts(console), console.page.keyboard
    keyboard.down("Enter")
    expect(console.get_button("Resume")).to_be_focused()
    keyboard.down("Enter")
    keyboard.up("Enter")
    assert list_posts() == ["pause"]


def test_double_click_removes_one_row(console, api):
    api.create_job("three headers", httpTarget={"url": api.url, "headers": {"A": "1", "B": "2", "C": "3"}})
    console.open_page("edit/three headers", "Edit three headers").get_button("Remove").first.dblclick()
    expect(console.get_button("Remove")).to_have_count(2)


def test_resumed_run_is_linked_and_not_resumed_again(console, api):
    cell = {"scriptTarget": {"environment": "local", "language": "shell", "code": "echo cell-output; exit 1"}}
    api.create_job("resumed once", flowGroupTarget={"steps": [[cell]]})
    run_id = run_to_completion(api, "resumed once")["id"]
    console.open_page(f"runs/{run_id}", RUN_HEADING)
    resumed_id = api.post(f"runs/{run_id}/rerun", {"fromFailedStep": True})["id"]

    console.expected_statuses = {409}
    console.click_buttons("Run from the failed step")
    expect(console.page).to_have_url(f"{api.url}/#/runs/{resumed_id}")
    console.expect_text("already resumed")

    console.open_page(f"runs/{run_id}", RUN_HEADING)
    link = console.page.get_by_role("link", name="Go to the resumed run")
    expect(link).to_have_attribute("href", f"#/runs/{resumed_id}")
    expect(console.get_button("Run from the failed step")).to_have_count(0)


def test_inline_cell_shows_its_log(console, api):
    cell = {"scriptTarget": {"environment": "local", "language": "shell", "code": "echo cell-output"}}
    api.create_job("inline log", flowGroupTarget={"steps": [[cell]]})
    console.open_page(f"runs/{run_to_completion(api, 'inline log')['steps'][0][0]['runId']}", RUN_HEADING)
    expect(console.page.get_by_role("log")).to_contain_text("cell-output")


def test_apply_all_continues_after_a_conflict_and_names_the_job(console, api):
    jobs = [api.create_job(f"move-{index}", schedule="0 0 1 1 *") for index in range(3)]
    suggestion = {"schedule": "0 0 1 1 *", "suggested": "5 0 1 1 *", "revision": 1}
    load = api.get("load") | {
        "crowded": [{"time": "2099-01-01T00:00:00Z", "starts": 30}],
        "suggestions": [suggestion | {"job": job["name"], "jobId": job["id"]} for job in jobs],
    }
    console.page.route("**/v1/load?*", lambda route: route.fulfill(json=load))
    api.send_request("PATCH", "jobs/move-1", {"description": "Edited"})

    console.expected_statuses = {412}
    console.open_page("load", "Schedule load").click_buttons("Apply all 3", "Move")
    console.expect_text("Moved 2 schedules, and left 1")
    expect(console.get_row("move-")).to_have_text([re.compile("move-1.*revision")])
    assert [api.get(f"jobs/{job['id']}")["schedule"][0] for job in jobs] == ["5", "0", "5"]


def test_sign_in_link_uses_public_url(console, api):
    api.send_request("PATCH", "settings", {"publicUrl": "https://jobs.example.com"})
    try:
        console.open_page("users/admin", "admin").click_buttons("Sign-in link")
        expect(console.top_layer.locator("pre")).to_contain_text("https://jobs.example.com/#/sign-in/swl_")
    finally:
        api.send_request("PATCH", "settings", {"publicUrl": None})


def test_resume_after_take_over_shows_the_second_users_edit(console, api):
    api.create_user("first-author", "EDIT", "Taken").create_job("taken", folder="Taken", schedule="0 0 1 1 *")
    api.create_user("second-user", "EDIT", "Taken").send_request(
        "PATCH", "jobs/taken", {"httpTarget": {"url": f"{api.url}/other"}}
    )
    api.post("users/first-author/take-over")
    console.open_page("jobs/taken", "taken").click_buttons("Resume")
    console.expect_text("What changed since first-author chose it", "second-user changed taken")
    expect(console.top_layer.locator("ins")).to_have_text(f"{api.url}/other")


def test_take_over_asks_for_missing_email_address(visitor, api):
    api.post("users", {"name": "no-address", "admin": True})
    api.create_user("with-address", "EDIT", "Addressed").create_job(
        "addressed", folder="Addressed", schedule="0 0 1 1 *"
    )
    console = visitor.sign_in("no-address").open_page("users/with-address", "with-address")
    console.click_buttons("Take over")
    console.fill_form({"Your email address": "successor@example.com"})
    console.close_dialog("Take over")
    assert api.get("jobs/addressed")["author"] == "no-address"
    assert api.get("users/no-address")["email"] == "successor@example.com"


def test_erased_job_is_not_found_but_run_page_opens(console, api):
    job = api.create_job("erased")
    run = run_to_completion(api, "erased")
    api.send_request("DELETE", "jobs/erased")
    console.expected_statuses = {404}
    console.open_page(f"jobs/{job['id']}", "erased").click_buttons("Erase")
    console.expect_text("Erase erased?")
    console.close_dialog("Erase")
    console.wait_for_page("Jobs").open_page(f"jobs/{job['id']}", "Not found")
    expect(console.open_page(f"runs/{run['id']}", RUN_HEADING).get_button("Run again")).to_be_disabled()


def test_older_slot_warns_before_a_backfill_and_after_its_run(console, api):
    query = "SELECT {{slotwise.scheduledTime}} AS slot"
    api.create_job("superseded", schedule="0 0 1 1 *", datasourceTarget={"connection": "demo-shop", "query": query})
    run_to_completion(api, "superseded")
    console.open_page("jobs/superseded?tab=backfills", "superseded").click_buttons("New backfill")
    console.fill_form({"From": "2024-01-01T00:00", "To": "2024-01-02T00:00"})
    console.click_buttons("Show the slots")
    expect(console.top_layer.locator(".notice.warn")).to_contain_text("superseded")
    console.close_dialog("Start")
    console.expect_text("1 succeeded")
    [run] = [run for run in api.get("jobs/superseded/runs")["items"] if run["backfill"]]
    expect(console.open_page(f"runs/{run['id']}", RUN_HEADING).top_layer.locator(".notice.warn")).to_contain_text(
        "superseded"
    )


def test_alert_list_shows_digests_and_withheld_addresses(console):
    event = {"timestamp": "2030-01-01T00:00:00Z", "type": "job.failed", "job": "a", "jobId": "a", "runId": None}
    delivery = {"event": event, "to": ["a@example.com"], "state": "DELIVERED", "attempts": [], "withheld": []}
    items = [
        delivery | {"event": event | {"type": "digest", "job": None, "jobId": None}},
        delivery | {"digestId": "digest"},
        delivery | {"state": "WITHHELD", "withheld": ["a@example.com"]},
    ]
    console.page.route("**/v1/deliveries?*", lambda route: route.fulfill(json={"items": items}))
    rows = console.open_page("alerts", "Alerts").get_row("a@example.com")
    expect(rows).to_contain_text(["digest", "In a digest", "WithheldNot sent to a@example.com"])
