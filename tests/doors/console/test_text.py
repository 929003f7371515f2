"""Every page, filled with long markup by agents and tools: it stays text, and it fits a phone."""

import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.doors.console.marked import MARKUP
from tests.features.workflows.support import run
from tests.harness import eventually

CONFIG = {
    "functions": {"marked": Path(__file__).with_name("marked.py")},
    "mcpServers": {"noisy": {"command": sys.executable, "args": ["-c", f"raise SystemExit({MARKUP!r})"]}},
    "rules": [{"name": "careful", "when": "agent.name == 'intern'", "tools": "marked.say", "then": "hold"}],
    "costs": {"marked.say": "0.25"},
    "limits": [{"name": "daily", "per": "agent", "budget": "2/day"}],
}
FLOW = """
steps:
  first: {call: marked.say, with: {text: "${{ input.words }}"}}
  left: {needs: first, for_each: [1, 2], value: "${{ item }}"}
  right: {needs: first, value: 1}
  aside: {value: 2}
  wrong: {needs: [left, right, aside], call: marked.complain}
  never: {needs: wrong, value: 3}
"""


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module(CONFIG)


@pytest.fixture(scope="module")
def pages(broker):
    """Each page's path, with whether the markup is to be read on it."""
    ann, bob = broker.enrol("ann", "marked.*", "substrate.*"), broker.enrol("bob")
    said = ann.call("marked.say", {"text": MARKUP})

    broker.enrol("intern", "marked.*").call("marked.say", {"text": MARKUP}, wait=False)
    terms = {"protocol": "request", "roles": {"requester": "ann", "responder": "bob"}, "goal": MARKUP}
    talk = ann.call("substrate.conversation_open", terms).value["id"]
    for agent, move in ((ann, "ask"), (bob, "clarify"), (ann, "ask")):
        agent.call("substrate.conversation_move", {"id": talk, "move": move, "body": {"text": MARKUP}})
    ann.send("bob", {MARKUP: MARKUP})
    bob.nack(*bob.receive(), dead=True, note=MARKUP)
    failed = run(broker.client(), FLOW, words=MARKUP)
    eventually(lambda: broker.provider("noisy")["state"] == "failed")
    marked = ["approvals", f"calls/{said.id}", "conversations", f"conversations/{talk}", f"runs/{failed.id}"]
    marked += ["providers", "mail", "tools", "tools/marked.say"]
    return dict.fromkeys(marked, True) | dict.fromkeys(["overview", "calls", "runs", "agents"], False)


def test_markup_does_nothing_on_any_page_and_none_scrolls_sideways_on_a_phone(pages, page, visit):
    page.set_viewport_size({"width": 390, "height": 800})
    for path, is_marked in pages.items():
        main = visit(path)
        expect(main.locator(".card").first).to_be_visible()
        if is_marked:
            expect(main).to_contain_text(MARKUP)
        page.evaluate("document.querySelectorAll('details').forEach((one) => (one.open = true))")
        assert main.locator("img, script, #planted").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, path


def test_markup_in_the_result_of_a_tool_that_is_tried_stays_text(visit):
    main = visit("tools/marked.say")
    main.get_by_role("textbox").fill(MARKUP)
    main.get_by_role("combobox").select_option(label="<i id=planted>")
    main.get_by_role("button", name="Call").click()
    expect(main.locator("pre")).to_contain_text(MARKUP)
    assert main.locator("img, script, #planted").count() == 0


def test_a_failed_run_is_a_graph_coloured_by_state_that_links_to_its_calls(pages, visit):
    main = visit(next(path for path in pages if path.startswith("runs/")))
    expect(main.locator(".graph .box.good")).to_have_count(4)
    expect(main.locator(".graph .box.pending")).to_contain_text("never")
    expect(main.locator(".graph .wire")).to_have_count(6)
    expect(main.get_by_role("row", name="first")).to_contain_text("0.25")
    main.locator(".graph .box.bad").click()
    expect(main.get_by_role("heading", name="marked.complain failed")).to_be_visible()


def test_agents_are_shown_with_their_rights_and_spending(pages, visit):
    rows = visit("agents?name=ann").get_by_role("row")
    expect(rows.filter(has_text="marked.*")).to_contain_text("0.25")
    expect(rows.filter(has_text="daily")).to_contain_text("1.75")
