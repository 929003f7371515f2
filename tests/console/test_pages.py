"""The console in a real Chromium."""

import pytest
from playwright.sync_api import expect

from tests.core.raw import LAB


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module(LAB | {"rules": [{"name": "careful", "tools": "lab.mark", "then": "hold"}]})


def test_an_operator_follows_a_link_approves_a_call_and_sees_it_run(broker, page, tmp_path):
    marks = tmp_path / "marks"
    held = broker.enrol("intern", "lab.*").call("lab.mark", {"path": str(marks), "text": "approved"}, wait=False)
    page.goto(broker.json("console")["url"])
    page.get_by_role("link", name="Waiting for you").click()
    expect(page.get_by_role("heading", name="intern wants to call lab.mark")).to_be_visible()
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()

    page.goto(f"{broker.http}/console/#/calls/{held.id}")
    expect(page.get_by_text("Receipt verified")).to_be_visible()
    assert marks.read_text() == "approved\n"
