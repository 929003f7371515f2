"""A workflow is a tool: every door starts it, and what governs calls governs it and its steps."""

import pytest

import substrate
from tests.adapters.a2a import caller as a2a
from tests.adapters.bridges.test_matrix import Heard
from tests.adapters.didcomm import tools as didcomm
from tests.adapters.didcomm.peers import Peers
from tests.adapters.didcomm.support import LOOPBACK, fresh
from tests.adapters.mcp.door.callers import Legacy, Modern
from tests.features.workflows.support import SHOP, document, finish, reaches, run
from tests.harness import eventually

GREET = """
workflow: %s
input: {type: object, required: [text], properties: {text: {type: string}}}
steps:
  nap: {sleep: 20ms}
  say: {needs: nap, call: shop.echo, with: {value: "Hello, ${{ input.text }}"}, success: "input.text != 'fail'"}
output: ${{ steps.say.value }}
"""
SPEND = """
workflow: spend
steps:
  each: {for_each: [a, b, c], concurrency: 1, call: shop.do, with: {log: "${{ input.log }}", what: "${{ item }}"}}
"""
CONFIG = {
    "costs": {"shop.do": 0.25},
    "limits": [{"agents": "thrifty", "budget": 0.5}],
    "rules": [{"name": "careful", "tools": "spend.run", "when": "agent.name == 'junior'", "then": "hold"}],
    "filters": [
        {"name": "private", "tools": "discreet.run", "on": "results", "find": "email", "then": "redact"},
        {"name": "careless", "tools": "*", "agents": "careless", "find": "email", "then": "redact"},
        {"name": "blind", "tools": "shop.*", "agents": "blind", "on": "results", "find": "email", "then": "block"},
    ],
}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("workflows")
    for name, text in {"greet": GREET % "greet", "discreet": GREET % "discreet", "spend": SPEND}.items():
        (folder / f"{name}.yaml").write_text(text)
    return serve_for_module(SHOP | LOOPBACK | CONFIG | {"workflows": folder}, store=new_store())


@pytest.fixture
def greet(door, broker):
    name, rights = fresh("caller"), ("greet.run", "shop.echo")
    if door == "didcomm":
        with Peers() as peers:
            peer = didcomm.calling(broker, peers, *rights, name=name)
            yield name, lambda text: Heard.of(peer.call("greet.run", {"text": text}))
        return
    broker.enrol(name, *rights)
    token = broker.admin("token_create", name=name)["token"]
    if door == "mcp":
        mcp = Modern(f"{broker.http}/mcp?receipts=true", token)
        yield name, lambda text: Heard.of_mcp(mcp.call("greet__run", {"text": text}))
    else:
        yield name, lambda text: Heard.of(a2a.call(broker.http, token, "greet.run", {"text": text}))


@pytest.mark.parametrize("door", ["mcp", "a2a", "didcomm"])
def test_every_door_starts_one_and_its_steps_are_the_callers(broker, door, greet):
    name, call = greet
    heard = call("世界")
    claims = heard.receipt.verify(broker.did)
    assert (heard.text, claims["agent"], claims["door"]) == ("Hello, 世界", name, door)
    [attempt] = next(one["attempts"] for one in broker.admin("workflow_get", id=claims["id"])["steps"] if "tool" in one)
    assert broker.admin("call_get", id=attempt["call"])["agent"] == name
    assert call("fail").reason == "STEP_FAILED"


def fork(agent, id, step, **more):
    return agent.call("substrate.workflow_fork", {"id": id, "step": step, **more}, check=False)


def test_a_filter_on_its_results_also_holds_for_its_trace_and_its_forks(broker):
    agent = broker.enrol("reader", "discreet.run", "shop.echo", "substrate.workflow_fork")
    call = agent.call("discreet.run", {"text": "ada@example.com"})
    assert call.value == "Hello, [redacted:email]"
    trace = agent.call("substrate.workflow_get", {"id": call.id, "values": True}).value
    assert "Hello, ada" not in str(trace)
    assert fork(agent, call.id, "say").error.reason == "NOT_ALLOWED"
    assert broker.admin("workflow_get", id=call.id)["output"] == "Hello, ada@example.com"


def kept_of(broker, id):
    return str(
        [
            broker.sql("SELECT state FROM runs WHERE id = $1", id),
            broker.sql("SELECT entry FROM run_events WHERE run = $1", id),
        ]
    )


def test_the_input_of_an_agents_own_workflow_is_filtered_before_it_is_kept(broker):
    agent = broker.enrol("careless", "substrate.workflow_run")
    call = run(agent, "steps: {a: {value: '${{ input.to }}'}}", "substrate.workflow_run", to="ada@example.com")
    assert "[redacted:email]" in kept_of(broker, call.id) and "ada@" not in kept_of(broker, call.id)


def test_a_token_that_a_step_makes_is_not_kept(broker):
    broker.enrol("bearer")
    call = run(broker.client(), "steps: {a: {call: admin.token_create, with: {name: bearer}}}")
    assert call.value["a"]["token"] == "[shown once, not stored]"
    assert broker.admin("token_create", name="bearer")["token"][:4] not in kept_of(broker, call.id)


def test_a_step_whose_result_is_blocked_is_not_repeated_unless_it_is_idempotent(broker, log):
    agent = broker.enrol("blind", "substrate.workflow_run", "shop.*")
    flow = """
    steps:
      a: {call: shop.%s, with: {log: "${{ input.log }}", what: a@example.com}, retry: {times: 2, backoff: 1ms}, undo: shop.echo}
    """
    details = run(agent, flow % "do", "substrate.workflow_run", log=log.path).error.details
    assert (details["cause"], details["not_undone"], len(log.lines)) == ("BLOCKED", ["a"], 1)
    run(agent, flow % "redo", "substrate.workflow_run", log=log.path)
    assert len(log.lines) == 1 + 3


@pytest.mark.parametrize("era", [Legacy, Modern])
def test_an_mcp_client_that_gives_up_leaves_its_run_going_until_it_cancels_the_call(broker, era):
    agent = broker.enrol(name := fresh("impatient"), "substrate.workflow_run")
    client = era(f"{broker.http}/mcp", broker.admin("token_create", name=name)["token"])
    waiting = document("steps: {a: {signal: one}, b: {needs: a, signal: two}}")
    response = client.begin("substrate__workflow_run", workflow=waiting)
    [begun] = eventually(lambda: client.value("substrate__workflow_list")["runs"])
    client.cancel(response)
    broker.client().call("substrate.workflow_signal", {"id": begun["id"], "name": "one"})
    reaches(agent, begun["id"], "b")
    client.call("substrate__call_cancel", {"id": begun["id"]})
    assert finish(agent, begun["id"]).state == "cancelled"
    client.close()


def test_a_fork_needs_the_right_to_the_workflow(broker):
    rights = "substrate.workflow_run", "substrate.workflow_fork", "shop.echo"
    for agent, state in (
        (broker.enrol("outside", *rights), "refused"),
        (broker.enrol("inside", "greet.run", *rights), "succeeded"),
    ):
        own = {"workflow": "greet", "steps": {"say": {"value": 1}}}
        namesake = agent.call("substrate.workflow_run", {"workflow": own, "input": {"text": "you"}})
        assert fork(agent, namesake.id, "say").value == {"say": 1}
        assert fork(agent, namesake.id, "say", latest=True).state == state


def test_a_rule_holds_it_before_its_first_step(broker, log):
    junior = broker.enrol("junior", "spend.run", "shop.do", "substrate.workflow_fork")
    for decision, state, effects in (("deny", "refused", []), ("approve", "succeeded", ["a", "b", "c"])):
        id = junior.call("spend.run", {"log": log.path, "to": decision}, wait=False).id
        [held] = eventually(lambda: broker.admin("approvals")["approvals"])
        assert (held["tool"], log.lines) == ("spend.run", [])
        broker.admin(decision, id=held["id"])
        assert (finish(junior, id).state, log.lines) == (state, effects)
    assert (fork(junior, id, "each").error.reason, log.lines) == ("NOT_ALLOWED", effects)


def test_the_starters_budget_bounds_its_steps(broker, log):
    call = broker.enrol("thrifty", "spend.run", "shop.do").call("spend.run", {"log": log.path}, check=False)
    assert (call.error.details["cause"], call.error.details["step"], log.lines) == (
        "BUDGET_SPENT",
        "each/2",
        ["a", "b"],
    )


def test_a_grant_bounds_its_steps(broker, log):
    broker.enrol("owner", "*")
    holder = broker.enrol("holder")
    owners, holders = (substrate.load_key(broker.home / "keys" / f"{name}.pem") for name in ("owner", "holder"))

    def spend(*allow, **terms):
        grant = substrate.Grant.issue(owners, holders.did, allow, broker=broker.did, **terms)
        return holder.call("spend.run", {"log": log.path}, grants=grant, check=False)

    assert ("shop.do" in spend("spend.run").error.message, log.lines) == (True, [])
    assert (spend("spend.run", "shop.do", budget="0.25").error.details["step"], log.lines) == ("each/1", ["a"])
    assert spend("spend.run", "shop.do", when="!has(args.what) || args.what != 'c'").error.details["step"] == "each/2"
    assert spend("spend.run", "shop.do").state == "succeeded" and log.lines == [*"aababc"]
