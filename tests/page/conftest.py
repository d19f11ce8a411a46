"""Real Chromium. A tab must send requests only to its server, and must log no error."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.page.page_object import PageObject

TIMEOUT_MS = 60_000
EXECUTABLES = ("chromium", "chromium-browser", "google-chrome")
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
RESET_PAGE = """() => {
    for (const node of document.querySelectorAll("dialog, aside details")) {
        node.close ? node.close() : (node.open = false);
    }
    for (const node of document.querySelectorAll(".error")) node.textContent = "";
    location.hash = "";
}"""


# Playwright runs an event loop in this thread, so it must stop before other modules' tests run.
@pytest.fixture(scope="module")
def browser():
    executable = next(filter(None, map(shutil.which, EXECUTABLES)), None)
    if executable is None:
        pytest.skip("the page's browser tests need Chromium on PATH (apt-get install chromium)")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=FLAGS)


@pytest.fixture(scope="module")
def open_page(browser):
    """`with open_page(server, **context_options) as page_object`: the page, in a new tab."""

    @contextmanager
    def open_tab(server, path="", **options):
        # Far from UTC, so that a date parsed as local time fails a test.
        defaults = {"viewport": {"width": 1280, "height": 800}, "timezone_id": "Pacific/Auckland"}
        with browser.new_context(**defaults | options) as context:
            context.set_default_timeout(TIMEOUT_MS)
            page_object = PageObject(context.new_page(), server)
            page_object.page.goto(f"{server.url}/{path}")
            yield page_object
            page_object.assert_no_browser_errors()

    return open_tab


@pytest.fixture(scope="module")
def shared_tab(open_page, server):
    """Starting Plotly takes longer than most tests do, so they share a tab."""
    with open_page(server, permissions=["clipboard-read", "clipboard-write"]) as page_object:
        yield page_object


@pytest.fixture
def page_object(shared_tab):
    """The shared tab, with the dialogs, panels and errors of earlier tests closed."""
    shared_tab.page.evaluate(RESET_PAGE)
    expect(shared_tab.page.locator("#welcome")).to_be_visible()
    yield shared_tab
    shared_tab.assert_no_browser_errors()
