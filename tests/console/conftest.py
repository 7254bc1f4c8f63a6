"""All console tests share one Chromium, two windows and one `slotwise serve --demo`, because each is slow to start.

Each test creates the jobs that it changes. Each module is in the xdist group `console`, so that one worker runs them
all.
"""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.cli.processes import read_server_url, start_server_process
from tests.console.page_objects import DESKTOP, ConsoleApiClient, ConsolePage
from tests.support.browser import CHROMIUM_PATH, launch_browser
from tests.support.polling import wait_until

_TIMEOUT_MS = 30_000


@pytest.fixture(scope="package")
def browser():
    """A Chromium with package scope, not session scope: Playwright keeps an event loop running, which prevents other
    tests from running their own.
    """
    if not CHROMIUM_PATH:
        pytest.skip("the console's tests need `chromium` on PATH")
    expect.set_options(timeout=_TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield launch_browser(playwright)


@pytest.fixture(scope="package")
def api(browser, tmp_path_factory):
    home_directory = tmp_path_factory.mktemp("console")
    with start_server_process(home_directory, "--demo", "--data", home_directory / "data") as process:
        admin = ConsoleApiClient(read_server_url(process), (home_directory / "data/cli-token").read_text())
        admin.home, admin.invitation = home_directory, process.stdout.readline()
        wait_until(lambda: all(datasource["rows"] for datasource in admin.get("datasources")["items"]))
        wait_until(lambda: not admin.get("runs?state=QUEUED&state=RUNNING")["items"])
        yield admin


def _open_window(browser, api, time_zone):
    """Open a browser context in `time_zone`, which differs from the installation's time zone (UTC)."""
    context = browser.new_context(timezone_id=time_zone, locale="en-GB", viewport=DESKTOP, reduced_motion="reduce")
    context.set_default_timeout(_TIMEOUT_MS)
    return ConsolePage(context.new_page(), api)


@pytest.fixture(scope="package")
def admin_window(browser, api):
    return _open_window(browser, api, "Asia/Tokyo").sign_in("admin")


@pytest.fixture(scope="package")
def visitor_window(browser, api):
    return _open_window(browser, api, "Europe/Berlin")


@pytest.fixture
def console(admin_window):
    """A console that is signed in as admin, in the time zone Asia/Tokyo."""
    yield admin_window
    admin_window.clear_page()
    assert admin_window.reset_and_get_errors() == []


@pytest.fixture
def visitor(visitor_window):
    """A console that is not signed in, in the time zone Europe/Berlin."""
    yield visitor_window
    visitor_window.page.evaluate("localStorage.clear()")
    visitor_window.page.goto("about:blank")  # Navigate before removing the routes, or a late request would bypass them.
    assert visitor_window.reset_and_get_errors() == []
