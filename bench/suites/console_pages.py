"""Opens each console page in Chromium, so that its render time can be measured."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.browser import launch_browser

PAGE_PATHS = [
    *("jobs", "jobs?q=nowhere", "jobs/job-0", "jobs/job-0?tab=runs", "new", "new/http", "edit/job-0"),
    *("runs", "runs/{run_id}", "load", "datasources", "datasources/thing", "alerts", "audit", "users/editor-0"),
    *(f"admin/{page}" for page in ("users", "grants", "connections", "environments", "calendars", "webhooks")),
    "admin/settings",
]

# The console sets the document title when it has rendered a page.
_NAVIGATE_SCRIPT = """address => new Promise((drawn, failed) => {
    document.title = "";
    new MutationObserver(() => document.title && requestAnimationFrame(() => drawn(document.title)))
        .observe(document.head, { subtree: true, childList: true, characterData: true });
    setTimeout(() => failed(new Error(`${address} was not drawn in a minute`)), 60_000);
    location.hash === address ? dispatchEvent(new Event("hashchange")) : location.assign(address);
})"""


@contextmanager
def open_console(sign_in_link: str) -> Iterator[Callable[[str], None]]:
    """Yield a function that navigates to a console page and returns when the page is rendered."""
    with sync_playwright() as playwright, launch_browser(playwright) as browser:
        page = browser.new_page()
        page.goto(sign_in_link)
        page.wait_for_selector("main h1")

        def show_page(page_path: str) -> None:
            title = page.evaluate(_NAVIGATE_SCRIPT, f"#/{page_path}")
            if title.startswith(("Not found", "This page could not be shown", "Sign in")):
                raise RuntimeError(f"the screen {page_path} shows {page.inner_text('body')!r}")

        yield show_page
