import os
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        named = (os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome")
        found = next(filter(None, map(shutil.which, filter(None, named))), playwright.chromium.executable_path)
        if not Path(found).exists():
            said = "THE BROWSER TESTS DID NOT RUN: there is no Chromium. Install it, or run `make browser`."
            (pytest.fail if os.environ.get("NEED_BROWSER") else pytest.skip)(said)
        started = playwright.chromium.launch(executable_path=found)
        yield started
        started.close()


@pytest.fixture
def page(browser):
    """It may log no error, open no dialog, and ask for nothing but loopback."""
    context, troubles = browser.new_context(viewport={"width": 1200, "height": 800}), []
    opened = context.new_page()
    opened.set_default_timeout(90_000)
    opened.on("console", lambda message: message.type == "error" and troubles.append(message.text))
    opened.on("pageerror", troubles.append)
    opened.on("dialog", troubles.append)
    opened.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or troubles.append(request.url))
    yield opened
    context.close()
    assert troubles == []


@pytest.fixture
def sound(page):
    """Checks the open page: wide and light, and then narrow and dark."""

    def check():
        assert page.locator("main :is(img, script, i, a[href^=javascript], [onerror], [style])").count() == 0
        for width, scheme in ((390, "dark"), (1200, "light")):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate("document.documentElement.scrollWidth") <= width, page.url
            found = Axe().run(page).response["violations"]
            serious = [(v["id"], v["nodes"][0]["html"]) for v in found if v["impact"] in ("serious", "critical")]
            assert serious == [], page.url

    return check


class Html(HTMLParser):
    """A page as a program without a browser sees it."""

    def __init__(self, answer):
        super().__init__()
        self.status, self.size, self.tags, self._texts = answer.status_code, len(answer.content), [], []
        self.feed(answer.text)
        self.text = " ".join("".join(self._texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self._texts.append(data)

    def links(self, start=""):
        return [found["href"] for tag, found in self.tags if tag == "a" and found.get("href", "").startswith(start)]

    @property
    def key(self):
        return next(found["value"] for _, found in self.tags if found.get("name") == "key")


@pytest.fixture
def read():
    return lambda service, path, **query: Html(service.http.get(path, params=query or None, follow_redirects=True))


@pytest.fixture
def submit(read):
    """Sends a form with the key that the page of its subject has."""

    def send(service, path, **fields):
        key = read(service, path.rpartition("/")[0]).key
        return Html(service.http.post(path, data={"key": key, **fields}, follow_redirects=True))

    return send
