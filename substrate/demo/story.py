"""The chapters. Each shows what the broker really answered, and ends the demo if that contradicts its text."""

import json
import shlex
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from substrate.call import Call, State
from substrate.demo.narrator import brief, heading, outcome, prose, table, typed
from substrate.demo.stage import CONFIG, SCRIPTS, Stage, open_stage
from substrate.errors import Reason, SubstrateError
from substrate.names import OPERATOR
from substrate_identity import Key, save_key

_RIGHTS = {"ada": ["clock.*", "billing.*"], "bob": ["clock.get_*"]}


def wrap(stage: Stage) -> None:
    prose("A broker starts, with an unmodified MCP server and a Python function:")
    typed(CONFIG.rstrip())
    stage.start()
    operator = stage.client(OPERATOR)
    providers = operator.call("admin.status", {"wait": True}).value["providers"]
    tools = [tool["name"] for tool in operator.tools()]
    for provider in (provider for provider in providers if provider["kind"] != "builtin"):
        _expect(provider["state"] == "ready", f"{provider['name']} did not start: {provider['cause']}")
        outcome(provider["state"], ", ".join(tool for tool in tools if tool.startswith(provider["name"] + ".")))
    prose(f"It listens on {stage.url} and signs as {brief(stage.did)}.")


def enrol(stage: Stage) -> None:
    prose("Each agent has a key of its own, and only the rights that it is given.")
    agents = []
    for name, rights in _RIGHTS.items():
        key = Key.generate()
        save_key(key, stage.home.key_path(name))
        agents.append(stage.client(OPERATOR).call("admin.agent_add", {"name": name, "did": key.did, "allow": rights}))
    table(
        ["agent", "identity", "rights"],
        ([agent["name"], brief(agent["did"]), " ".join(agent["allow"])] for agent in (call.value for call in agents)),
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


def show_ledger(stage: Stage) -> None:
    prose("Every outcome is in the ledger, the enrolments and the refusal too.")
    typed("$ substrate audit log")
    entries = map(json.loads, stage.run("audit", "log", "--json").splitlines())
    table(
        ["time", "agent", "tool", "state"],
        ([entry["time"].partition("T")[2], entry["agent"], entry["tool"], entry["state"]] for entry in entries),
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
        _expect(False, "an altered result passed as genuine.")

    typed("$ substrate audit verify")
    report = json.loads(stage.run("audit", "verify", "--json"))
    outcome("intact", f"{report['size']} signed entries, the broker's own notes included")


_CHAPTERS: list[tuple[str, Callable[[Stage], None]]] = [
    ("Wrap what you already run", wrap),
    ("Give agents identities", enrol),
    ("Call any tool the same way", call_tools),
    ("Refuse by default", refuse),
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
    call = stage.client(agent).call(tool, arguments, check=False)
    _expect(call.state is ending, f"{agent}'s call to {tool} ended as {call.state}. {call.text or call.error}")
    stage.calls.append(call)
    return call


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise SubstrateError(Reason.INTERNAL, f"The demo cannot go on: {otherwise}")
