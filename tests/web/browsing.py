"""Debian's Chromium, headless, with a record of all that a page should not do."""

import contextlib
import re

from playwright.sync_api import expect, sync_playwright

DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 375, "height": 740}

expect.set_options(timeout=60_000)


@contextlib.contextmanager
def chromium(path):
    with sync_playwright() as playwright:
        arguments = ["--disable-gpu", "--disable-quic"]
        with contextlib.closing(playwright.chromium.launch(executable_path=path, args=arguments)) as browser:
            yield browser


class Visit:
    def __init__(self, browser, url, viewport=DESKTOP, **options):
        self.page = browser.new_page(viewport=viewport, **options)
        self.errors, self.requests, self._home = [], [], url.partition("?")[0]
        self.page.on("console", lambda line: line.type == "error" and self.errors.append(line.text))
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.goto(url)

    def open(self, title):
        self.page.get_by_role("navigation").get_by_role("link", name=title).click()
        expect(self.page.locator("nav [aria-current]")).to_have_text(title)
        return self.page.locator(".view:visible")

    def every_view(self):
        expect(self.page.locator(".card:visible").first).to_be_visible()
        for title in self.page.locator("nav a").all_text_contents():
            yield title, self.open(title)

    def wait_for_state(self, state):
        expect(self.page.locator("#state")).to_have_text(state)

    def fits_its_width(self):
        return self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    def assert_clean(self):
        assert not self.errors
        assert self.requests
        assert not [url for url in self.requests if not url.removeprefix("blob:").startswith(self._home)]


def dashboard_of(running):
    """The address that a command prints."""
    running.wait_for_output("?token=")
    return re.search(r"dashboard: (\S+)", running.output)[1]
