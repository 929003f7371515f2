"""What an operator does from the pages, in a real Chromium."""

import pytest
from playwright.sync_api import expect

from tests.features.workflows.support import finish, reaches, start
from tests.harness import eventually
from tests.raw import LAB

BIG = 2**64 + 1


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module(LAB | {"rules": [{"name": "careful", "tools": "lab.mark", "then": "hold"}]})


def press(main, name):
    main.get_by_role("button", name=name).click()


def test_a_restart_leaves_a_step_unknown_and_a_person_resolves_it(broker, visit, tmp_path):
    operator, marks = broker.client(), tmp_path / "marks"
    flow = "steps: {slow: {call: lab.until, with: {gate: '${{ input.gate }}', marks: '${{ input.marks }}'}}}"
    id = start(operator, flow, gate=str(tmp_path / "gate"), marks=str(marks))
    eventually(marks.exists)
    press(visit("providers"), "Restart")
    reaches(operator, id, "slow", "unknown")

    main = visit(f"runs/{id}")
    expect(main.locator(".graph .box.warn")).to_contain_text("slow")
    main.get_by_label("Its value").fill(str(BIG))
    press(main, "It succeeded")
    expect(main).to_contain_text("resolved as succeeded by operator")
    assert finish(operator, id).value == {"slow": BIG}


def test_a_run_is_cancelled(broker, visit):
    id = start(operator := broker.client(), "steps: {wait: {signal: go}}")
    reaches(operator, id, "wait")
    main = visit("runs")
    main.get_by_role("row", name="running").get_by_role("link").click()
    press(main, "Cancel the run")
    assert finish(operator, id).state == "cancelled"


def test_a_conversation_shows_whose_turn_it_is_and_then_its_outcome(broker, visit):
    ann, bob = broker.enrol("ann", "substrate.conversation_open"), broker.enrol("bob")
    terms = {"protocol": "request", "roles": {"requester": "ann", "responder": "bob"}}
    id = ann.call("substrate.conversation_open", terms).value["id"]
    ann.call("substrate.conversation_move", {"id": id, "move": "ask", "body": {"text": "Which day?"}})
    main = visit(f"conversations/{id}")
    expect(main.locator(".move:has(.arrow.right)")).to_contain_text("Which day?")
    expect(main.locator(".party.awaited")).to_contain_text("bob")
    expect(main.locator("dt:text('Time left') + dd")).to_contain_text("min")
    bob.call("substrate.conversation_move", {"id": id, "move": "reply", "body": {"text": "Monday"}})
    expect(main).to_contain_text("Ended in success")


def test_an_agent_is_paused_and_resumed(broker, visit):
    agent = broker.enrol("busy", "lab.echo")
    row = visit("agents").get_by_role("row", name="busy")
    press(row, "Pause")
    expect(row).to_contain_text("paused")
    assert [one["name"] for one in broker.admin("agent_list")["agents"] if one["paused"]] == ["busy"]
    press(row, "Resume")
    expect(row).to_contain_text("active")
    assert agent.call("lab.echo", {"value": 1}).value == 1


def test_one_dead_letter_is_requeued_and_another_discarded(broker, visit):
    reader = broker.enrol("reader")
    for body in ("keep", "junk"):
        broker.client().send("reader", body)
    reader.nack(*reader.receive(), dead=True)
    main = visit("mail")
    press(main.locator(".card", has_text="junk"), "Discard")
    press(main.locator(".card", has_text="keep"), "Requeue")
    expect(main).to_contain_text("No dead letters")
    assert [message.body for message in reader.receive()] == ["keep"]


def test_a_tool_is_tried_with_fields_and_with_json_and_no_number_is_rounded(visit):
    main = visit("tools")
    main.get_by_label("Search").fill("lab order")
    main.get_by_role("link", name="lab.order").click()
    main.get_by_label("lines").fill("[")
    press(main, "Call")
    expect(main.locator("form .fault")).to_contain_text("lines must be JSON")
    main.get_by_label("lines").fill(f'[{{"sku": "a", "quantity": {BIG}}}]')
    press(main, "Call")
    expect(main.locator("pre")).to_contain_text(str(BIG))

    press(main, "Edit as JSON")
    raw = main.get_by_label("Arguments as JSON")
    raw.fill(raw.input_value().replace(str(BIG), "0"))
    press(main, "Call")
    expect(main).to_contain_text("BAD_ARGUMENTS")


def test_a_built_in_is_tried_with_a_number_in_a_field(visit):
    main = visit("tools/admin.traffic")
    main.get_by_label("seconds").fill("77")
    main.get_by_label("seconds").press("Enter")
    expect(main.locator("pre")).to_contain_text('"seconds": 77')


def test_a_tried_call_that_is_held_shows_so_until_it_is_approved(broker, visit, tmp_path):
    main = visit("tools/lab.mark")
    main.get_by_label("path").fill(str(tmp_path / "marks"))
    press(main, "Call")
    expect(main.get_by_role("heading", name="Result held")).to_be_visible()
    approver = broker.enrol("approver", "admin.approve")
    [held] = approver.call("admin.approvals").value["approvals"]
    approver.call("admin.approve", {"id": held["id"]})
    expect(main.get_by_role("heading", name="Result succeeded")).to_be_visible()
