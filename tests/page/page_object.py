"""The page object: user actions on the page, and queries of what it displays."""

import re

from playwright.sync_api import expect

EXPECTED_ERROR = re.compile("status of 4|net::ERR_CONNECTION")
# IntersectionObserver reports that a card is visible only after a frame has been rendered.
WAIT_UNTIL_RENDERED = """async (card) => {
    card.scrollIntoView();
    const waitForFrame = () => new Promise(requestAnimationFrame);
    for (let k = 0; k < 3 || card.ariaBusy !== "false"; k++) await waitForFrame();
}"""


class PageObject:
    def __init__(self, page, server):
        self.page, self.server = page, server
        self.requests, self.browser_errors = [], []
        page.on("request", lambda request: self.requests.append(request))
        page.on("pageerror", lambda error: self.browser_errors.append(str(error)))
        page.on("console", self._record_console_error)

    def _record_console_error(self, message):
        """Content-Security-Policy violations are logged here, and so are failed requests."""
        if message.type == "error" and not EXPECTED_ERROR.search(message.text):
            self.browser_errors.append(message.text)

    def assert_no_browser_errors(self):
        allowed = (f"{self.server.url}/", "data:", "blob:")
        assert [r.url for r in self.requests if not r.url.startswith(allowed)] == []
        browser_errors, self.browser_errors = self.browser_errors, []
        assert not browser_errors, browser_errors

    def upload_file(self, name, content):
        data = content.encode() if isinstance(content, str) else content
        self.page.set_input_files(
            "#training-file [type=file]", {"name": name, "mimeType": "text/csv", "buffer": data}
        )

    def click_train(self):
        self.page.get_by_role("button", name="Train", exact=True).click()

    def open_model(self, name):
        self.page.evaluate("name => location.hash = name", name)
        self.wait_for_model(name)

    def wait_for_model(self, name):
        outcome = self.page.locator("#model h2", has_text=name).or_(self.error_messages)
        expect(outcome.first).to_be_visible()
        assert not (messages := self.error_messages.all_text_contents()), messages

    @property
    def error_messages(self):
        return self.page.locator(".error:visible")

    @property
    def card_titles(self):
        return self.page.locator(".card h3").all_text_contents()

    def get_card(self, title):
        """The card, once it is visible and rendered."""
        card = self.page.get_by_role("region", name=title, exact=True)
        card.evaluate(WAIT_UNTIL_RENDERED)
        assert card.locator(".error:not(:empty)").all_text_contents() == []
        return card

    def get_traces(self, title, figure_index=0):
        return self.get_card(title).locator(".plot").nth(figure_index).evaluate("plot => plot.data")

    def get_trace(self, title, name):
        return next(trace for trace in self.get_traces(title) if trace.get("name") == name)

    def get_snippets(self, title):
        """The code that a Code button shows, by language."""
        self.page.get_by_role("button", name=f"Code for {title}", exact=True).click()
        listings = self.page.locator("#code pre").all()
        snippets = {
            listing.get_attribute("data-language"): listing.text_content() for listing in listings
        }
        self.page.keyboard.press("Escape")
        return snippets
