import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness import PATIENCE, program

_OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_OFFLINE)


@pytest.fixture
def page(browser, broker):
    """A tab of its own. An uncaught error, a breach of the CSP, or a request to anything else fails the test."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(f"{broker.http}/console") or faults.append(sent.url))
        page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else faults.append(dialog.message))
        yield page
    assert faults == []


@pytest.fixture
def visit(page, broker):
    """Logs in as the operator. `visit("runs")` then opens a page, and returns its main part."""

    def visit(path):
        page.evaluate("document.querySelector('main').replaceChildren()")
        page.goto(f"{broker.http}/console/#/{path}")
        expect(page.locator("main h1")).to_be_visible()
        expect(page.get_by_text("Loading…")).to_have_count(0)
        return page.locator("main")

    page.goto(broker.client().call("substrate.console_link").value["url"])
    expect(page.locator("main h1")).to_be_visible()
    return visit
