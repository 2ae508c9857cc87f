"""A browser's page, with a record of whatever it should not have done."""

import re

from playwright.sync_api import expect

KEY = "a-key-for-the-dashboard"
_FAILED_REQUEST = re.compile(r"Failed to load resource: .*?(\d{3}|ERR_\w+)")


class Visitor:
    def __init__(self, page, origin):
        self.page = page
        self.origin = origin
        self.faults = []
        self.expected_refusals = set()  # the browser logs every one as an error
        page.on("pageerror", self._fault)
        page.on("dialog", self._fault)
        page.on("console", self._check_message)
        page.on("request", self._check_request)

    def _fault(self, fault):
        self.faults.append(fault)

    def _check_message(self, message):
        refusal = _FAILED_REQUEST.match(message.text)
        if message.type == "error" and not (refusal and refusal[1] in self.expected_refusals):
            self._fault(message.text)

    def _check_request(self, request):
        is_ours = request.url.removeprefix("blob:").startswith((f"{self.origin}/", "data:"))
        if KEY in request.url or not is_ours:
            self._fault(request.url)

    def open(self, address):
        self.page.goto(f"/#/{address}")

    def press(self, name):
        button, link = (
            self.page.get_by_role(role, name=name, exact=True) for role in ("button", "link")
        )
        button.or_(link).first.click()

    def sees(self, text):
        expect(self.page.get_by_text(text).filter(visible=True).first).to_be_visible()

    def card(self, title):
        return self.page.locator(".card", has=self.page.get_by_role("heading", name=title))

    def stat(self, name):
        return self.page.locator(".stat", has=self.page.get_by_text(name, exact=True))

    def drop(self, name, text):
        files = self.page.evaluate_handle(
            """([name, text]) => {
                const transfer = new DataTransfer();
                transfer.items.add(new File([text], name));
                return transfer;
            }""",
            [name, text],
        )
        self.page.locator(".dropzone").first.dispatch_event("drop", {"dataTransfer": files})

    def download(self, name):
        with self.page.expect_download() as download:
            self.page.get_by_role("button", name=name).click()
        return download.value.path().read_bytes()

    def id_in_address(self, kind):
        self.page.wait_for_url(re.compile(f"#/{kind}s/{kind}_"))
        return self.page.url.rpartition("/")[2]

    def overflow(self):
        return self.page.evaluate("document.documentElement.scrollWidth - innerWidth")
