"""Calls under a chain of grants, from its first use to its end."""

import json
import sys
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import substrate
from substrate import Grant
from tests.harness import PATIENCE, ROOT, eventually

CONFIG = {
    "functions": dict.fromkeys(["lab", "paid"], ROOT / "tests" / "lab.py"),
    "mcpServers": {
        "docs": {
            "command": sys.executable,
            "args": [ROOT / "tests/adapters/mcp/upstream/servers/versatile.py", "modern"],
        }
    },
    "costs": {"paid.*": "0.10"},
    "limits": [{"agents": "*", "tools": "paid.*", "budget": "0.50/day"}],
    "rules": [
        {"name": "watched", "tools": "lab.mark", "when": "'watched' in agent.groups", "then": "hold"},
        {"name": "barred", "tools": "lab.order", "when": "'watched' in agent.groups", "then": "deny"},
    ],
}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(CONFIG, store=new_store())


@pytest.fixture(scope="module")
def other_node(serve_for_module, broker):
    """Where the last holder calls. All else is done on the first."""
    return serve_for_module(beside=broker) if broker.store else broker


@pytest.fixture
def team(broker, other_node):
    """The root has passed `lab.*` to the middle, which has passed it to the holder."""

    def member(node, *allow, **options):
        broker.enrol(name := f"agent_{uuid.uuid4().hex[:8]}", *allow, **options)
        key = substrate.load_key(broker.home / "keys" / f"{name}.pem")
        return SimpleNamespace(name=name, key=key, client=node.client(name))

    def give(*allow, **terms):
        return Grant.issue(root.key, holder.key.did, allow, broker=broker.did, **terms)

    root, middle, holder = member(broker, "*", "admin.*", groups=["watched"]), member(broker), member(other_node)
    upper = Grant.issue(root.key, middle.key.did, "lab.*", broker=broker.did, onward=True)
    lower = Grant.issue(middle.key, holder.key.did, "lab.*", parent=upper)
    return SimpleNamespace(root=root, middle=middle, holder=holder, upper=upper, lower=lower, give=give)


def refusal(agent, grant, tool="lab.echo", **arguments):
    error = agent.client.call(tool, arguments, grants=grant, check=False).error
    return error and error.details.get("state", error.reason)


def revoke(agent, grant):
    return agent.client.call("substrate.grant_revoke", {"grant": str(grant)}, check=False)


def test_the_receipt_shows_the_chain_and_only_its_holder_can_use_it_here(team):
    claims = team.holder.client.call("lab.echo", grants=team.lower).receipt.claims
    assert [(link["id"], link["issuer"], link["holder"]) for link in claims["grants"]] == [
        (team.upper.id, team.root.name, team.middle.name),
        (team.lower.id, team.middle.name, team.holder.name),
    ]
    assert (claims["agent"], set(claims["involved"])) == (team.holder.name, {team.root.name, team.middle.name})
    assert refusal(team.holder, None) == "NOT_ALLOWED"
    elsewhere = Grant.issue(team.root.key, team.holder.key.did, "lab.*", broker=team.root.key.did)
    strangers = Grant.issue(substrate.Key.generate(), team.holder.key.did, "lab.*", broker=claims["broker"])
    looping, unreadable = team.give("lab.*", when="[1].all(x, true)"), team.give("lab")
    for grant in (team.upper, elsewhere, strangers, looping, unreadable):
        assert refusal(team.holder, grant) == "BAD_GRANT"


def test_it_expires(team):
    grant = team.give("lab.*", ttl=0.05)
    eventually(lambda: refusal(team.holder, grant) == "expired")


def test_a_call_that_outlasts_its_grant_is_still_followed_unless_that_is_revoked(team, tmp_path):
    assert refusal(team.holder, team.lower) is None  # it is connected before the grant's time begins to run
    holder, gate, grant = team.holder.client, tmp_path / "gate", team.give("lab.*", ttl=1.5)
    running = holder.call("lab.until", {"gate": str(gate)}, grants=grant, wait=False)
    eventually(lambda: refusal(team.holder, grant) == "expired")
    assert next(holder.watch(running.id)).kind == "progress"
    gate.touch()
    assert holder.wait(running.id).value == holder.wait(running.id).value == "done"
    revoke(team.root, grant.id)
    with pytest.raises(substrate.SubstrateError, match="was revoked"):
        holder.wait(running.id)


CUTS = {
    "revoked by the root": (lambda broker, team: revoke(team.root, team.upper.id), "revoked"),
    "revoked from above": (lambda broker, team: revoke(team.root, team.lower), "revoked"),
    "revoked by an operator": (lambda broker, team: broker.admin("grant_revoke", grant=team.upper.id), "revoked"),
    "an issuer paused": (lambda broker, team: broker.admin("agent_pause", name=team.middle.name), "paused"),
    "an issuer revoked": (lambda broker, team: broker.admin("agent_revoke", name=team.middle.name), "void"),
    "the root rotated": (
        lambda broker, team: broker.admin("agent_rotate", name=team.root.name, did=substrate.Key.generate().did),
        "void",
    ),
}


@pytest.mark.parametrize("how", CUTS)
def test_cutting_a_link_ends_the_calls_below_it_on_every_node(broker, team, tmp_path, how):
    (cut, state), holder, started = CUTS[how], team.holder.client, tmp_path / "started"
    arguments = {"gate": str(tmp_path / "never"), "marks": str(started)}
    running = holder.call("lab.until", arguments, grants=team.lower, wait=False)
    eventually(started.exists)
    cut(broker, team)
    assert refusal(team.holder, team.lower) == state
    assert eventually(lambda: broker.admin("call_get", id=running.id)["error"])["reason"] == "CANCELLED"
    with pytest.raises(substrate.SubstrateError, match="The grant from"):
        holder.wait(running.id)
    if state == "paused":
        broker.admin("agent_resume", name=team.middle.name)
        assert refusal(team.holder, team.lower) is None


def test_nobody_below_or_beside_a_link_can_revoke_it(team):
    assert revoke(team.holder, team.upper.id).value["grant"] is None  # the broker has not seen it yet
    assert revoke(team.holder, team.upper).error.reason == "NOT_ALLOWED"
    assert refusal(team.holder, team.lower) is None
    assert revoke(team.holder, team.upper.id).error.reason == "NOT_ALLOWED"
    listed = [
        {one["id"] for one in who.client.call("substrate.grant_list").value["grants"]}
        for who in (team.root, team.holder)
    ]
    assert listed == [{team.upper.id, team.lower.id}, {team.lower.id}]


def test_the_holder_can_watch_reattach_and_cancel_from_any_node(broker, team, tmp_path):
    asked = {
        "arguments": {"gate": str(tmp_path / "never")},
        "grants": team.lower,
        "idempotency_key": "k",
        "wait": False,
    }
    running, elsewhere = team.holder.client.call("lab.until", **asked), broker.client(team.holder.name)
    assert elsewhere.call("lab.until", **asked).id == running.id
    assert next(elsewhere.watch(running.id)).kind == "progress"
    assert elsewhere.cancel(running.id).error.reason == "CANCELLED"
    assert team.holder.client.wait(running.id, check=False).state.final


@pytest.mark.parametrize("revoked", [False, True])
def test_the_roots_rules_apply_no_issuer_approves_and_release_checks_the_chain(broker, team, tmp_path, revoked):
    assert refusal(team.holder, team.lower, "lab.order", lines=[]) == "DENIED"
    team.holder.client.call("substrate.grant_accept", {"grant": team.lower.text})
    held = team.holder.client.call("lab.mark", {"path": str(tmp_path / "marks")}, wait=False)
    assert held.state == "held"
    assert refusal(team.root, None, "admin.approve", id=held.id) == "NOT_ALLOWED"
    if revoked:
        revoke(team.middle, team.lower.id)
        team.holder.client.call("substrate.grant_accept", {"grant": team.give("lab.*").text})
    broker.admin("approve", id=held.id)
    eventually(lambda: broker.admin("call_get", id=held.id)["state"] == ("refused" if revoked else "succeeded"))
    assert (tmp_path / "marks").exists() != revoked


def test_a_grant_lends_no_decision_no_lasting_right_and_nothing_personal(broker, team):
    everything, name = team.give("*", "admin.*"), team.holder.name
    broker.admin("agent_allow", name=name, allow=[f"admin.agent_allow:{name}"])
    team.holder.client.call("substrate.grant_accept", {"grant": everything.text})
    for grant in (everything, None):
        assert refusal(team.holder, grant, "admin.status") is None
        assert refusal(team.holder, grant, "admin.approvals") == "NOT_ALLOWED"
        assert refusal(team.holder, grant, "admin.token_create", name=team.root.name) == "NOT_ALLOWED"
        assert refusal(team.holder, grant, "admin.agent_allow", name=name, allow=["lab.*"]) == "NOT_ALLOWED"
        assert refusal(team.holder, grant, "substrate.call_get", id=team.root.client.call("lab.echo").id) == "NOT_FOUND"
    assert "admin.approve" not in {tool["name"] for tool in team.holder.client.tools()}


def test_a_token_sends_a_grant_in_a_draft_or_at_the_mcp_door_or_uses_a_deposit(broker, other_node, team):
    token, grant = broker.admin("token_create", name=team.holder.name)["token"], team.give("lab.echo")

    def mcp(method, **params):
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
        request = urllib.request.Request(f"{other_node.http}/mcp", body, {"authorization": f"Bearer {token}"})
        with urllib.request.urlopen(request, timeout=PATIENCE) as answer:
            return json.load(answer)["result"]

    def works(**more):
        return not mcp("tools/call", name="lab__echo", **more).get("isError")

    assert broker.client(token=token).call("lab.echo", grants=grant.text).receipt.claims["assurance"] == "attested"
    assert works(_meta={"substrate/grants": grant.text})
    for faulty in (team.give("lab.echo", when="call.signed").text, grant.text[:-1], [grant.text]):
        assert not works(_meta={"substrate/grants": faulty})
    assert (works(), mcp("tools/list")["tools"]) == (False, [])
    mcp("tools/call", name="substrate__grant_accept", arguments={"grant": grant.text})
    assert (works(), [tool["name"] for tool in mcp("tools/list")["tools"]]) == (True, ["lab__echo"])
    revoke(team.root, grant.id)
    assert (works(), mcp("tools/list")["tools"]) == (False, [])


def test_own_rights_come_before_deposits_and_of_those_the_one_that_allows_is_used(broker, team):
    small, large = (team.give("lab.echo", when=f"args.value {than} 5") for than in "<>")
    heard, holder = [], team.holder.client
    with ThreadPoolExecutor() as pool:
        pool.submit(holder.call, "substrate.listen", on_event=lambda event: heard.append(event.kind), timeout=PATIENCE)
        eventually(lambda: heard)
        for grant in (small, large):
            holder.call("substrate.grant_accept", {"grant": grant.text})
        eventually(lambda: "tools_changed" in heard)
        used = [holder.call("lab.echo", {"value": value}).receipt.claims["grants"][0]["id"] for value in (1, 9)]
        assert (used, refusal(team.holder, None, value=5)) == ([small.id, large.id], "NOT_ALLOWED")
        broker.admin("agent_allow", name=team.holder.name, allow=["lab.echo"])
        assert "grants" not in holder.call("lab.echo", {"value": 1}).receipt.claims
        holder.close()


def test_a_links_budget_is_shared_by_all_below_it_and_the_roots_own_counts_too(broker, team):
    upper = Grant.issue(team.root.key, team.middle.key.did, "paid.*", broker=broker.did, budget="0.30", onward=True)
    lower = Grant.issue(team.middle.key, team.holder.key.did, "paid.*", parent=upper, budget=100)
    with ThreadPoolExecutor(8) as pool:
        asking = [(team.middle, upper), (team.holder, lower)] * 4
        refusals = list(pool.map(lambda pair: refusal(*pair, "paid.echo"), asking))
    assert (refusals.count(None), refusals.count("BUDGET_SPENT")) == (3, 5)
    unbounded = team.give("paid.*")
    assert [refusal(team.holder, unbounded, "paid.echo") is None for _ in range(3)] == [True, True, False]
    assert refusal(team.root, None, "paid.echo") == "OVER_BUDGET"


def test_resources_are_listed_read_and_subscribed_to_within_the_chain(team):
    grant, holder, heard = team.give("docs.resources/read:modern://host/docs*"), team.holder.client, []
    listed = holder.call("docs.resources/list", grants=grant).value["resources"]
    narrow = team.give("docs.resources/read:modern://host/docs/*")
    assert (len(listed), holder.call("docs.resources/list", grants=narrow).value["resources"]) == (2, listed[1:])
    for path, reason in (("docs/a", None), ("secret", "NOT_ALLOWED"), ("docs/../secret", "NOT_ALLOWED")):
        assert refusal(team.holder, grant, "docs.resources/read", uri=f"modern://host/{path}") == reason
    options = {"grants": grant, "on_event": heard.append, "check": False, "timeout": PATIENCE}
    with ThreadPoolExecutor() as pool:
        subscribed = pool.submit(holder.call, "docs.resources/subscribe", {"uri": "modern://host/docs/a"}, **options)
        eventually(lambda: heard)
        revoke(team.root, grant)
        assert subscribed.result().error.details["state"] == "revoked"


def test_deposits_and_revocations_outlast_a_restart(broker, team):
    team.holder.client.call("substrate.grant_accept", {"grant": team.give("lab.echo").text})
    revoke(team.root, team.upper.id)
    broker.stop()
    broker.start()
    team.holder.client = broker.client(team.holder.name)
    assert (refusal(team.holder, None), refusal(team.holder, team.lower)) == (None, "revoked")


def test_a_deposit_whose_budget_is_spent_gives_way_to_an_older_one(team):
    holder, grants = team.holder.client, [team.give("paid.*", budget=budget) for budget in ("0.10", "0.15")]
    for grant in grants:
        holder.call("substrate.grant_accept", {"grant": grant.text})
    used = [holder.call("paid.echo").receipt.claims["grants"][0]["id"] for _ in grants]
    assert (used, refusal(team.holder, None, "paid.echo")) == ([grants[1].id, grants[0].id], "BUDGET_SPENT")
