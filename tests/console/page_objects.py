"""A page object that drives the console by labels and roles, and an API client for test setup and assertions."""

import json
from urllib.parse import quote
from urllib.request import Request, urlopen

from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 800}
_CLEAR_PAGE_SCRIPT = """() => {
    for (const open of document.querySelectorAll("dialog")) open.close();
    for (const node of document.querySelectorAll("main, .toasts")) node.replaceChildren();
    history.replaceState(null, "", "#/blank");
}"""


class ConsoleApiClient:
    def __init__(self, url, token):
        self.url, self.token = url, token

    def send_request(self, method, path, body=None):
        url = f"{self.url}/v1/{quote(path, safe='/?=&')}"
        data = None if body is None else json.dumps(body).encode()
        with urlopen(Request(url, data, {"Authorization": f"Bearer {self.token}"}, method=method)) as response:
            return json.loads(response.read() or "null")

    def get(self, path):
        return self.send_request("GET", path)

    def post(self, path, body=None):
        return self.send_request("POST", path, body)

    def create_job(self, name, **fields):
        default_target = {"httpTarget": {"url": f"{self.url}/v1/health", "method": "GET"}}
        return self.post(
            "jobs",
            {"name": name} | ({} if any("Target" in field_name for field_name in fields) else default_target) | fields,
        )

    def create_user(self, name, permission, folder):
        self.post("users", {"name": name})
        self.post("grants", {"user": name, "right": permission, "folder": folder})
        return ConsoleApiClient(self.url, self.post(f"users/{name}/tokens")["token"])


class ConsolePage:
    def __init__(self, page, api):
        self.page, self.api = page, api
        self.expected_statuses = set()
        """The HTTP error statuses that the test causes on purpose. Chromium logs every failed request."""
        self._log = []
        page.on("console", lambda message: message.type in {"error", "warning"} and self._log.append(message.text))
        page.on("pageerror", lambda error: self._log.append(error.stack))

    def clear_page(self):
        """Reset the page to an empty state without reloading the JavaScript modules."""
        self.page.evaluate(_CLEAR_PAGE_SCRIPT)

    def reset_and_get_errors(self):
        """Remove the test's routes and display settings, and return the unexpected errors and warnings that the browser
        logged.
        """
        self.page.unroute_all(behavior="ignoreErrors")
        self.set_display("light", DESKTOP)
        errors = [
            line for line in self._log if not any(f"status of {status}" in line for status in self.expected_statuses)
        ]
        self._log, self.expected_statuses = [], set()
        return errors

    def set_display(self, color_scheme, viewport):
        self.page.emulate_media(color_scheme=color_scheme)
        self.page.set_viewport_size(viewport)

    def sign_in(self, user):
        self.page.goto(self.api.post(f"users/{user}/sign-in-link")["url"])
        return self.wait_for_page("Jobs")

    def open_page(self, route, heading):
        self.page.goto(f"{self.api.url}/#/{route}")
        return self.wait_for_page(heading)

    def wait_for_page(self, heading):
        expect(self.page.get_by_role("heading", level=1)).to_have_text(heading)
        expect(self.page.locator(".loading")).to_have_count(0)
        return self

    @property
    def top_layer(self):
        """The topmost dialog, or the main element if no dialog is open."""
        return self.page.locator("main, dialog").last

    def get_button(self, name):
        return self.top_layer.get_by_role("button", name=name, exact=True)

    def click_buttons(self, *names):
        for name in names:
            self.get_button(name).click()

    def follow_links(self, *names):
        for name in names:
            self.page.get_by_role("link", name=name, exact=True).first.click()

    def get_field(self, label):
        return self.top_layer.get_by_label(label, exact=True).locator("visible=true")

    def fill_form(self, values):
        for label, value in values.items():
            field = self.get_field(label).last
            if isinstance(value, bool):
                field.set_checked(value)
            elif field.evaluate("node => node.tagName") == "SELECT":
                field.select_option(value)
            else:
                field.fill(value)

    def toggle_section(self, title):
        self.top_layer.locator("summary", has_text=title).click()

    def get_row(self, text):
        return self.top_layer.get_by_role("row").filter(has_text=text)

    def expect_text(self, *texts):
        for text in texts:
            expect(self.page.locator("body")).to_contain_text(text)

    def close_dialog(self, button_name):
        self.click_buttons(button_name)
        expect(self.page.locator("dialog")).to_have_count(0)

    def get_field_error(self, label):
        return self.get_field(label).last.locator("..").get_by_role("alert")

    def find_accessibility_violations(self):
        """Return the accessibility violations that axe-core rates as serious or critical."""
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(AXE_SCRIPT)
        violations = self.page.evaluate("axe.run({resultTypes: ['violations']}).then(results => results.violations)")
        serious_violations = [violation for violation in violations if violation["impact"] in {"serious", "critical"}]
        return [
            f"{violation['id']}: {node['html'][:200]}"
            for violation in serious_violations
            for node in violation["nodes"]
        ]
