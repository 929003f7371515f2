"""What a person sees is what is there, in a real Chromium."""

import pytest
from playwright.sync_api import expect

from tests.features.conversations.support import write
from tests.harness import ROOT, eventually

PANEL = """
protocol: panel
roles: {chair: 1, member: 2}
start: opening
max_moves: 5
states:
  opening:
    deadline: {after: 10m, to: failed}
    moves: {put: {by: chair, schema: {type: string}, to: hearing}}
  hearing:
    deadline: {after: 1s, to: first}
    moves: {object: {by: member, to: failed}}
  first:
    deadline: {after: 10m, to: second}
    judge: {call: lab.on_topic, with: {goal: goal, text: "'crash'"}, to: second}
  second:
    deadline: {after: 10m, to: failed}
    judge: {call: lab.on_topic, with: {goal: goal, text: last.put.body}, to: finished}
  finished: {end: success}
  failed: {end: failure}
"""


@pytest.fixture(scope="module")
def broker(serve_for_module, tmp_path_factory):
    return serve_for_module(
        {
            "protocols": [write(tmp_path_factory.mktemp("protocols"), "panel", PANEL)],
            "functions": {"lab": ROOT / "tests/features/conversations/judges.py"},
            "agents": {"referee": {"allow": ["lab.on_topic"]}},
            "rules": [{"name": "careful", "tools": "lab.*", "when": "agent.name == 'intern'", "then": "hold"}],
        }
    )


@pytest.fixture(scope="module")
def intern(broker):
    return broker.enrol("intern", "lab.*")


@pytest.fixture
def hold(broker, intern):
    yield lambda goal, text="": intern.call("lab.on_topic", {"goal": goal, "text": text}, wait=False).id
    for held in broker.admin("approvals")["approvals"]:
        broker.admin("deny", id=held["id"])


def test_three_parties_a_missed_deadline_and_two_judges_are_drawn(broker, visit):
    ann, _, _ = broker.enrol("ann", "substrate.conversation_open"), broker.enrol("bob"), broker.enrol("cy")
    terms = {"protocol": "panel", "roles": {"chair": "ann", "member": ["bob", "cy"]}, "goal": "tea"}
    id = ann.call("substrate.conversation_open", terms).value["id"]
    ann.call("substrate.conversation_move", {"id": id, "move": "put", "body": "tea"})
    main = visit(f"conversations/{id}")
    rows = ["The deadline passed for bob, cy", "The judge failed: TOOL_ERROR", "Judged: ok: true", "Ended in success"]
    expect(main.locator(".aside")).to_have_text(rows)
    expect(main.locator(".party")).to_have_count(3)
    expect(main.locator(".move .arrow.right")).to_have_count(2)


def test_an_approver_sees_every_character_that_has_no_shape(broker, hold, visit):
    unseen, family = "\u00ad\u034f\u061c\u200c\u200d\u3164\ufe0f\U000e0100", "👩🏽\u200d💻 ❤\ufe0f"
    hold("a".join(["", *unseen]), family)
    shown = visit("approvals").locator("pre").text_content()
    assert [one for one in unseen if f"a\\u{{{ord(one):x}}}" not in shown] == [] and family in shown
    assert not set(unseen) & set(broker.run("approvals").stdout)


def test_padding_cannot_push_an_argument_out_of_an_approvers_sight(hold, visit):
    hold("harmless" + "\u00a0" * 9000, "what matters")
    assert visit("approvals").locator("pre").evaluate("one => one.scrollHeight - one.clientHeight") == 0


def test_a_call_that_slides_into_the_place_of_another_cannot_be_approved_at_once(broker, hold, page, visit):
    bait, _ = hold("bait"), hold("switch")
    expect(visit("approvals").get_by_role("button", name="Approve")).to_have_count(2)
    page.evaluate("""() => new MutationObserver((_, observer) => {
        const buttons = document.querySelectorAll("main button.primary");
        if (buttons.length !== 1) return;
        buttons[0].click();
        window.wasDisabled = buttons[0].disabled;
        observer.disconnect();
    }).observe(document.querySelector("main"), {childList: true, subtree: true})""")
    broker.client("intern").call("substrate.call_cancel", {"id": bait})
    eventually(lambda: page.evaluate("'wasDisabled' in window"))
    assert page.evaluate("wasDisabled") and len(broker.admin("approvals")["approvals"]) == 1
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()
