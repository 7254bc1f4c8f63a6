import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from chalicelib.api.app import create_app
from chalicelib.api.gateway_emulator import GatewayEmulator
from tests.cli.processes import run_slotwise
from tests.console.page_objects import DESKTOP, PHONE

pytestmark = pytest.mark.xdist_group("console")

HEADINGS_BY_ROUTE = {
    "jobs?folder=Sample": "Sample",
    "jobs/Monthly Revenue": "Monthly Revenue",
    "edit/Monthly Revenue": "Edit Monthly Revenue",
    "new": "New job",
    "new/flow_group": "Group",
    "runs?show=failures": "Runs",
    "load": "Schedule load",
    "datasources/Units by Category": "Units by Category",
    "audit?actor=demo-author": "Audit log",
    "admin/connections": "Connections",
    "users/demo-author": "demo-author",
}


def test_initial_sign_in_link_works_once_and_sign_out_revokes_token(visitor, api):
    link = api.invitation.split()[-1]
    visitor.page.goto(link)
    visitor.wait_for_page("Jobs")
    assert "swl_" not in visitor.page.url

    token_count = len(api.get("users/admin/tokens")["items"])
    visitor.page.locator(".top summary").click()
    visitor.page.get_by_role("button", name="Sign out").click()
    visitor.wait_for_page("Sign in")
    assert len(api.get("users/admin/tokens")["items"]) == token_count - 1

    visitor.expected_statuses = {401}
    visitor.page.goto(link)
    visitor.wait_for_page("Sign in").expect_text("used up or has expired")
    assert visitor.find_accessibility_violations() == []
    visitor.page.goto(run_slotwise(api.home, "users", "link").stdout)
    visitor.wait_for_page("Jobs")


def test_keyboard_sign_in_keeps_deep_link_and_lasts_until_token_is_revoked(visitor, api):
    token, console = api.post("users/admin/tokens"), visitor
    console.open_page(f"jobs/{api.get('jobs/orders')['id']}", "Sign in")
    keyboard = console.page.keyboard
    keyboard.insert_text(token["token"])
    keyboard.press("Enter")
    console.wait_for_page("orders")
    for _ in range(6):  # Tab through three breadcrumb folders, Run now, Pause and Schedule.
        keyboard.press("Tab")
    keyboard.press("Enter")
    expect(console.get_field("Cron expression")).to_be_focused()
    console.expect_text("Next, in your zone")
    keyboard.press("Escape")
    expect(console.get_button("Schedule")).to_be_focused()

    console.expected_statuses = {401}
    api.send_request("DELETE", f"users/admin/tokens/{token['id']}")
    console.page.reload()
    console.wait_for_page("Sign in").expect_text("revoked")


@pytest.mark.parametrize("stage", ["/prod", "/prod/"])
def test_console_works_under_stage_prefix(visitor, api, stage):
    """Emulate API Gateway, which strips `stage` from the path and includes it only in the request context."""
    console, app, unprefixed_paths = visitor, create_app(None), []

    def emulate_gateway(route):
        path = route.request.url.removeprefix(api.url)
        if path == stage:
            event = GatewayEmulator(app).build_event("GET", "/", {}, b"")
            event["requestContext"]["path"] = path
            page = app(event, None)
            route.fulfill(body=page["body"], headers=page["headers"])
        elif path.startswith("/prod/"):
            route.continue_(url=api.url + path.removeprefix("/prod"))
        else:
            unprefixed_paths.append(path)
            route.abort()

    console.page.route("**", emulate_gateway)
    console.page.goto(f"{api.url}{stage}#/sign-in/{api.post('users/admin/sign-in-link')['code']}")
    console.wait_for_page("Jobs").follow_links("Datasources")
    console.wait_for_page("Datasources").expect_text("order_rows")
    assert (unprefixed_paths, console.page.url) == ([], f"{api.url}{stage}#/datasources")


def test_stale_tick_shows_banner(visitor):
    visitor.page.route("**/v1/health", lambda route: route.fulfill(json={"lastTickAgeSeconds": 600}))
    visitor.sign_in("admin").expect_text("The scheduler has not ticked since")


def test_pages_fit_viewport_and_have_no_serious_accessibility_violations(console, api):
    """Measure each page at both widths. axe-core is slow, so it checks each page once, alternating between light and
    dark.
    """
    run_id = api.get("jobs/Monthly Revenue")["lastAttempt"]["runId"]
    displays = [("light", DESKTOP), ("dark", PHONE)]
    for route, heading in (HEADINGS_BY_ROUTE | {f"runs/{run_id}": re.compile("Run of")}).items():
        console.open_page(route, heading)
        displays.reverse()
        for color_scheme, viewport in displays:
            console.set_display(color_scheme, viewport)
            assert console.page.evaluate("document.documentElement.scrollWidth") <= viewport["width"], route
        assert not (violations := console.find_accessibility_violations()), (route, violations)


def test_every_module_loads(console):
    directory = Path(__file__).parents[2] / "chalicelib/console"
    names = [file.relative_to(directory).as_posix() for file in directory.rglob("*.js")]
    import_script = "names => Promise.all(names.map(name => import(`./console/${name}`))).then(all => all.length)"
    assert console.page.evaluate(import_script, names) == len(names) > 0
