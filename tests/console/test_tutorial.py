"""Performs the steps of docs/tutorial.md in the console only."""

import re

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("console")

COUNT_QUERY = "SELECT country, count(*) AS orders FROM orders GROUP BY country"


def expect_run_state(console, state):
    console.wait_for_page(re.compile("Run of"))
    expect(console.page.locator(".title .badge")).to_have_text(state)


def edit_countries_sql(console, sql):
    console.follow_links("Jobs", "Flows", "Countries", "Edit")
    console.fill_form({"SQL": sql})
    console.click_buttons("Save")
    console.wait_for_page("Countries")


def test_tutorial_steps_work_in_console(console, api):
    page = console.page
    console.open_page("jobs", "Jobs").follow_links("Flows")
    expect(console.get_row("Top 20 Products by Revenue")).to_contain_text("At 05:30, every day")

    console.follow_links("Datasources")
    console.wait_for_page("Datasources").follow_links("Top 20 Products by Revenue")
    console.expect_text("20 rows", "Furniture")
    with page.expect_download() as download:
        console.click_buttons("CSV")
    assert len(download.value.path().read_text().splitlines()) == 21

    console.follow_links("Jobs", "Sample", "Nightly Chain")
    console.click_buttons("Run now")
    expect_run_state(console, "Succeeded")
    expect(page.locator(".cell .badge")).to_have_text(["Succeeded"] * 3)

    console.follow_links("Jobs", "Flows")
    console.wait_for_page("Sample/Flows").follow_links("New job")
    page.get_by_role("link", name="Flow Turn").click()
    console.click_buttons("Add a source", "Add SQL", "Add an output")
    console.fill_form({"Name": "Countries", "Datasource": "orders", "Table name": "counted", "SQL": COUNT_QUERY})
    console.fill_form(
        {"Publish the table": "counted", "Datasource name": "Orders by Country", "Schedule it next": False}
    )
    console.click_buttons("Create")
    console.wait_for_page("Countries").toggle_section("More")
    console.click_buttons("Run on a sample")
    console.expect_text("Rows of 'counted' in the sample: 6")

    console.follow_links("Jobs", "New job")
    page.get_by_role("link", name="Group Run").click()
    console.fill_form({"Name": "Morning", "Folder": "Sample/Flows", "Job": "orders"})
    console.click_buttons("Add a step")
    console.fill_form({"Job": "Countries"})
    console.click_buttons("Create")
    console.fill_form({"Cron expression": "30 6 * * 1-5", "Time zone": "Europe/Berlin"})
    console.close_dialog("Save")
    console.expect_text("At 06:30, Monday through Friday", "in Europe/Berlin")

    edit_countries_sql(console, "SELECT county FROM orders")
    console.follow_links("Jobs", "Flows", "Morning")
    console.click_buttons("Run now")
    expect_run_state(console, "Failed")
    expect(page.locator(".cell")).to_have_text(["ordersSucceeded", "CountriesFailed"])
    console.expect_text("Next run")

    edit_countries_sql(console, COUNT_QUERY)
    console.follow_links("Runs", "Failures")
    expect(console.get_row("Succeeded")).to_have_count(0)
    console.get_row("In step 2").get_by_role("link").first.click()
    console.click_buttons("Run from the failed step")
    expect_run_state(console, "Succeeded")
    assert api.get("datasources/Orders by Country")["rows"] == 6

    console.follow_links("Jobs")
    console.wait_for_page("Jobs").follow_links("Flows")
    console.wait_for_page("Sample/Flows").follow_links("orders", "Edit")
    console.fill_form({"Query": "SELECT * FROM orders WHERE total_cents > 0"})
    console.click_buttons("Save")
    expect(console.get_row("Monthly Revenue")).to_contain_text("demo-author")
    console.close_dialog("Cancel")
    assert api.get("jobs/orders")["revision"] == 1
