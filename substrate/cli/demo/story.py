"""The chapters. Each shows what the broker really answered, and ends the demo if that contradicts its text."""

import json
import shlex
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from substrate.base.errors import SubstrateError
from substrate.base.names import OPERATOR
from substrate.cli.demo import bridges
from substrate.cli.demo.narrator import brief, heading, outcome, prose, table, typed
from substrate.cli.demo.stage import PROPS, SCRIPTS, Stage, expect, open_stage
from substrate.model.call import Call, CallError, State

_RIGHTS = {"ada": ["clock.*", "billing.*", "substrate.conversation_open"], "bob": ["clock.get_*"]}
_COLUMNS = ("agent", "door", "tool", "state")
_REVIEW = [
    ("ada", "submit", {"text": "Refunded."}),
    ("ada", "accept", None),
    ("bob", "revise", {"comment": "Say how much."}),
    ("ada", "submit", {"text": "We have refunded 900."}),
    ("bob", "accept", None),
]


def wrap(stage: Stage) -> None:
    prose("A broker starts, with an unmodified MCP server, Python functions and a rule:")
    typed((PROPS / "tour.yaml").read_text().rstrip())
    stage.start("tour.yaml")
    operator = stage.client(OPERATOR)
    providers = operator.call("admin.status", {"wait": True}).value["providers"]
    tools = [tool["name"] for tool in operator.tools()]
    for provider in (provider for provider in providers if provider["kind"] != "builtin"):
        expect(provider["state"] == "ready", f"{provider['name']} did not start: {provider['cause']}")
        outcome(provider["state"], ", ".join(tool for tool in tools if tool.startswith(provider["name"] + ".")))
    prose(f"It listens on {stage.url} and signs as {brief(stage.did)}.")


def enrol(stage: Stage) -> None:
    prose("Each agent has a key of its own, and only the rights that it is given.")
    agents = [stage.enrol(name, rights) for name, rights in _RIGHTS.items()]
    table(
        ["agent", "identity", "rights"],
        ([agent["name"], brief(agent["did"]), " ".join(agent["allow"])] for agent in agents),
    )


def call_tools(stage: Stage) -> None:
    prose("They sign each call and send it over gRPC, whatever the tool speaks.")
    clock = json.loads(_call(stage, "bob", "clock.get_current_time", {"timezone": "Asia/Tokyo"}).text)
    outcome(State.SUCCEEDED, f"{clock['day_of_week']}, {clock['datetime']}")
    outcome(State.SUCCEEDED, _call(stage, "ada", "billing.refund", {"order": "A-1001", "amount": 40}).text)


def refuse(stage: Stage) -> None:
    prose("Bob tries the same refund. The function never hears of it.")
    call = _call(stage, "bob", "billing.refund", {"order": "A-1001", "amount": 40}, ending=State.REFUSED)
    outcome(call.state, str(call.error), good=False)


def cross_bridges(stage: Stage) -> None:
    prose("Other protocols reach the same function, through the same checks.")
    ada, tool, order = bridges.HttpAgent(stage, "ada"), "billing.balance", {"order": "A-1001"}
    typed(f"ada, as an MCP client: {tool} {json.dumps(order)}")
    result = ada.over_mcp(tool, order)
    expect(not result.get("isError"), f"the MCP door answered {result}")
    outcome(State.SUCCEEDED, result["content"][0]["text"])
    if bridges.has_extra("a2a"):
        typed(f"ada, as an A2A client: {tool} {json.dumps(order)}")
        task = ada.over_a2a(tool, order)
        expect(task["status"]["state"] == "TASK_STATE_COMPLETED", f"the A2A door answered {task['status']}")
        outcome("completed", next(part["text"] for part in task["artifacts"][0]["parts"] if "text" in part))
    if bridges.has_extra("didcomm"):
        typed(f"another broker, over DIDComm: {tool} {json.dumps(order)}")
        bridges.pair(stage, carrier := bridges.start_carrier(stage))
        call = bridges.ask_as_carrier(carrier, tool, order)
        expect(call.state is State.SUCCEEDED, f"the other broker's call ended as {call.state}. {call.error}")
        outcome(call.state, call.text)
    if advice := bridges.missing_extras():
        prose(advice)


def approve(stage: Stage) -> None:
    prose("The rule holds a large refund, on disk, until somebody else agrees.")
    held = _call(stage, "ada", "billing.refund", {"order": "A-1002", "amount": 900}, ending=State.HELD)
    outcome(held.state, "the function has not run", good=False)
    typed(f"$ substrate approve {held.id}")
    stage.run("approve", held.id)
    call = stage.client("ada").wait(held.id)
    outcome(call.state, call.text)


def confer(stage: Stage) -> None:
    prose("Ada writes and Bob reviews. The broker keeps them to the protocol.")
    roles = {"author": "ada", "reviewer": "bob"}
    review = stage.client("ada").conversations.open("review", roles, goal="A note to the customer")
    for agent, move, body in _REVIEW:
        typed(f"{agent}: {move} {json.dumps(body) if body else ''}")
        try:
            stage.client(agent).conversations.join(review.id).move(move, body)
        except CallError as error:
            outcome(error.call.state, str(error), good=False)
    ending = review.outcome(wait=0)
    expect(ending is not None, "the review did not end.")
    outcome("accepted", json.dumps(ending and ending.result))


def show_ledger(stage: Stage) -> None:
    prose("Every outcome is in the ledger, whichever door it came through.")
    typed("$ substrate audit log --tool 'billing.*'")
    entries = map(json.loads, stage.run("audit", "log", "--tool", "billing.*", "--json").splitlines())
    table(
        ["time", *_COLUMNS],
        ([entry["time"].partition("T")[2], *(entry[name] for name in _COLUMNS)] for entry in entries),
    )


def verify_offline(stage: Stage) -> None:
    stage.stop()
    refund = next(call for call in stage.calls if call.agent == "ada")
    prose("The broker has stopped. Its DID is all that it takes to check Ada's receipt.")
    typed(f"call.verify(broker)  # {refund.text}")
    outcome("genuine", "{agent} called {tool}, and it {state}".format_map(refund.verify(stage.did)))

    altered = replace(refund, result_bytes=(refund.result_bytes or b"").replace(b"40", b"4000"))
    typed(f"call.verify(broker)  # {altered.text}, altered")
    try:
        altered.verify(stage.did)
    except SubstrateError as error:
        outcome("caught", error.message, good=False)
    else:
        expect(False, "an altered result passed as genuine.")

    typed("$ substrate audit verify")
    report = json.loads(stage.run("audit", "verify", "--json"))
    outcome("intact", f"{report['size']} signed entries, the broker's own notes included")


_CHAPTERS: list[tuple[str, Callable[[Stage], None]]] = [
    ("Wrap what you already run", wrap),
    ("Give agents identities", enrol),
    ("Call any tool the same way", call_tools),
    ("Refuse by default", refuse),
    ("Bridge the protocols", cross_bridges),
    ("Wait for a person", approve),
    ("Referee a conversation", confer),
    ("Keep the record", show_ledger),
    ("Prove it offline", verify_offline),
]


def tell() -> None:
    with open_stage() as stage:
        for number, (title, chapter) in enumerate(_CHAPTERS, 1):
            heading(f"{number}. {title}")
            chapter(stage)
    _invite()


def _invite() -> None:
    heading("Your turn")
    prose("The demo's folder is gone. Start a broker of your own:")
    if not shutil.which("substrate") and (activate := SCRIPTS / "activate").exists():
        nearby = activate.relative_to(Path.cwd()) if activate.is_relative_to(Path.cwd()) else activate
        typed(f". {shlex.quote(str(nearby))}  # in each terminal")
    typed("substrate serve")
    prose("Then, in another terminal:")
    typed("substrate wrap clock -- mcp-server-time")
    typed("substrate agent add ada --allow 'clock.*'")
    typed("""substrate call clock.get_current_time '{"timezone": "UTC"}' --as ada""")
    typed("substrate audit log")


def _call(stage: Stage, agent: str, tool: str, arguments: dict[str, object], ending: State = State.SUCCEEDED) -> Call:
    typed(f"{agent}: {tool} {json.dumps(arguments)}")
    call = stage.client(agent).call(tool, arguments, check=False, wait=ending is not State.HELD)
    expect(call.state is ending, f"{agent}'s call to {tool} ended as {call.state}. {call.text or call.error}")
    stage.calls.append(call)
    return call
