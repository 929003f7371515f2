"""Logging in, approving and tracing, in a real Chromium."""

import pytest
from playwright.sync_api import expect

import substrate
from tests.raw import LAB

BIG = 2**53 + 1


@pytest.fixture(scope="module")
def broker(serve_for_module):
    rule = {"name": "careful", "tools": "lab.*", "when": "agent.name != 'operator'", "then": "hold"}
    return serve_for_module(LAB | {"rules": [rule]})


def log_in(page, broker, name, *allow):
    """As a new agent, with a token. Returns the token's id."""
    broker.enrol(name, *allow)
    made = broker.admin("token_create", name=name)
    page.goto(f"{broker.http}/console")
    expect(page.get_by_label("Your token")).to_be_focused()
    page.keyboard.insert_text(made["token"])
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Approvals")).to_be_visible()
    return made["id"]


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


def test_a_link_works_once_and_leaves_the_address_bar(broker, page):
    url = broker.client().call("substrate.console_link").value["url"]
    page.goto(url)
    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_label("Your token")).to_be_visible()
    assert "link=" not in page.url
    page.goto(url)
    expect(page.get_by_role("alert")).to_contain_text("This link has been used")


def test_an_approver_sees_a_big_integer_exactly_and_approves_by_keyboard_alone(broker, page):
    clerk = broker.enrol("clerk", "lab.*")
    held = clerk.call("lab.echo", {"value": BIG}, wait=False)
    log_in(page, broker, "typist", "admin.approve")
    expect(page.locator("pre")).to_contain_text(f'"value": {BIG}')
    for _ in range(3):  # the arguments, the call's link, the button
        page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Approve")).to_be_focused()
    page.keyboard.press("Enter")
    assert clerk.wait(held.id).value == BIG


def test_an_approver_sees_every_digit_of_a_fraction(broker, page):
    clerk = broker.enrol("cashier", "lab.*")
    held = clerk.call("lab.echo", b'{"value":[1.123456789012345678901,1e-400,0.1]}', wait=False)
    log_in(page, broker, "auditor", "admin.approve")
    expect(page.locator("pre")).to_contain_text("[ 1.123456789012345678901, 1e-400, 0.1 ]")
    clerk.cancel(held.id)


def test_a_browser_that_would_round_a_big_integer_says_so_and_offers_no_approval(broker, page):
    clerk = broker.enrol("bookkeeper", "lab.*")
    held = clerk.call("lab.echo", {"value": BIG}, wait=False)
    page.add_init_script("delete JSON.rawJSON")
    log_in(page, broker, "old-fashioned", "admin.approve")
    expect(page.get_by_text("would round a large number")).to_be_visible()
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    clerk.cancel(held.id)


def test_an_approver_sees_no_more_than_its_rights(broker, page):
    secret = broker.client().call("lab.echo", {"value": "private"})
    log_in(page, broker, "narrow", "admin.approve")
    barred = dict.fromkeys(["overview", "calls", f"calls/{secret.id}", "agents", "providers"], "a right that you lack")
    own = {"conversations": "No conversations", "runs": "No runs", "mail": "No dead", "tools": "admin.approve"}
    for path, text in (barred | own | {"tools/lab.echo": "You have no such tool"}).items():
        page.goto(f"{broker.http}/console/#/{path}")
        page.reload()
        expect(page.locator("main")).to_contain_text(text)
        expect(page.locator("main")).not_to_contain_text("private")
        expect(page.locator(".fault:visible")).to_have_count(0)


def test_revoking_the_token_ends_the_session(broker, page):
    broker.admin("token_revoke", id=log_in(page, broker, "leaver", "admin.approve"))
    expect(page.get_by_label("Your token")).to_be_visible()
    expect(page.get_by_role("alert")).to_contain_text("revoked")


def test_the_delegation_chain_is_shown_in_order_and_a_denial_gives_its_reason(broker, visit):
    broker.enrol("zoe", "lab.*")
    broker.enrol("max")
    holder = broker.enrol("amy")
    first = broker.run("grant", "create", "max", "--as", "zoe", "--allow", "lab.echo", "--onward").stdout
    (parent := broker.folder / "first.grant").write_text(first)
    second = broker.run("grant", "create", "amy", "--as", "max", "--allow", "lab.echo", "--parent", parent).stdout
    held = holder.call("lab.echo", grants=second.strip(), wait=False)
    main = visit("approvals")
    expect(main.locator("dt:text('Delegation') + dd")).to_have_text("zoe→ max→ amy")
    main.get_by_label("Why not").fill("Not today")
    main.get_by_role("button", name="Deny").click()
    with pytest.raises(substrate.CallError, match="Not today"):
        holder.wait(held.id)


@pytest.mark.parametrize("part", ["result", "body"])
def test_a_trace_shows_content_that_was_altered_in_the_store_as_not_verified(broker, visit, part):
    call = broker.client().call("lab.echo", {"value": "true-word"})
    main = visit(f"calls/{call.id}")
    expect(main).to_contain_text("Receipt verified")
    [(stored,)] = broker.sql(f"SELECT {part} FROM calls WHERE id = $1", call.id)
    broker.sql(f"UPDATE calls SET {part} = $2 WHERE id = $1", call.id, stored.replace(b"true-word", b"forged"))
    expect(main).to_contain_text("The receipt does not verify")
    expect(main).to_contain_text(f"its stored {part} is not what was signed for")
