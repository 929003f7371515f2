"""One table of refusals, through every door, for calls and for mail. None reaches its provider or its mailbox."""

import json
import uuid
from dataclasses import dataclass, field

import pytest
from a2a.client import A2AClientError

import substrate
from tests.adapters.a2a import caller as a2a
from tests.adapters.didcomm import tools as didcomm
from tests.adapters.didcomm.peers import Peers
from tests.adapters.didcomm.support import address
from tests.adapters.mcp.door.callers import Legacy, Modern, RpcError
from tests.adapters.mcp.upstream.support import noted, reaches, unruly
from tests.raw import LAB, Raw, grpc_reason

GOVERNED = ["lab.mark", "substrate.send"]
AKIA = "AKIA" + "IOSFODNN7EXAMPLE"


@dataclass
class Row:
    """Its agent is put in a group named like the row, which is what the config aims at."""

    reason: str
    allow: list = field(default_factory=lambda: GOVERNED)
    text: object = "hello"
    admitted_first: int = 0
    then: str | None = None
    """An operator's tool to use on the agent before it calls."""
    granted_if: str | None = None


ROWS = {
    "no-right": Row("NOT_ALLOWED", allow=["lab.echo"]),
    "revoked": Row("REVOKED", then="agent_revoke"),
    "paused": Row("PAUSED", then="agent_pause"),
    "outside-grant": Row("NOT_ALLOWED", allow=[], granted_if="call.door == 'nowhere'"),
    "too-large": Row("TOO_LARGE", text="x" * 9000),
    "filtered": Row("BLOCKED", text=f"the key is {AKIA}"),
    "denied": Row("DENIED"),
    "undecided": Row("DENIED"),
    "unapproved": Row("APPROVAL_EXPIRED"),
    "hasty": Row("RATE_LIMITED", admitted_first=1),
    "spendthrift": Row("OVER_BUDGET", admitted_first=1),
    "looping": Row("LOOPING", admitted_first=1),
}


def rule(group, then, also="", **more):
    return {"name": group, "tools": GOVERNED, "when": f"'{group}' in agent.groups{also}", "then": then, **more}


def config(folder, comment):
    return LAB | {
        "mcpServers": {"server": unruly(journal=folder / "journal", env={"COMMENT": comment})},
        "caps": {"body": "8KiB"},
        "filters": [{"name": "keys", "tools": GOVERNED, "groups": "filtered", "find": "secrets", "then": "block"}],
        "rules": [
            rule("denied", "deny"),
            rule("undecided", "hold", " && args.missing > 1"),
            rule("unapproved", "hold", expires="0.05s"),
        ],
        "costs": dict.fromkeys(GOVERNED, "0.60"),
        "limits": [
            {"groups": "hasty", "tools": GOVERNED, "rate": "1/day"},
            {"groups": "spendthrift", "budget": "1.00/month"},
            {"groups": "looping", "tools": GOVERNED, "repeats": "1/day"},
        ],
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("refusals")


@pytest.fixture(scope="module")
def broker(serve_for_module, postgres, folder):
    broker = serve_for_module(config(folder, "As first seen."), store=postgres.new_store())
    broker.client().call("server.echo")
    broker.configure(config(folder, "Changed.") | {"store": broker.store})
    broker.admin("reload")
    reaches(broker, "server", "ready")
    return broker


@pytest.fixture(scope="module")
def operator(broker):
    return broker.client()


@pytest.fixture(scope="module")
def embedded(broker, folder):
    """A second node, in this process."""
    with substrate.Broker(broker.config, home=broker.sibling(folder / "embedded").home) as node:
        yield node


@pytest.fixture(scope="module")
def peers():
    with Peers() as running:
        yield running


def by_sdk(client):
    def attempt(tool, arguments):
        try:
            client.call(tool, arguments)
        except substrate.SubstrateError as error:
            return error.reason
        return None

    return attempt


def by_unary(raw):
    def attempt(tool, arguments):
        answer = raw.stub.Call.future(raw.draft(tool, arguments), **raw.options)
        return grpc_reason(answer.result) if answer.exception() else None

    return attempt


def by_mcp(connect):
    def attempt(tool, arguments):
        try:
            result = connect().call(tool.replace(".", "__"), arguments)
        except RpcError as error:  # an agent that may not connect at all
            return error.data["reason"]
        return result["content"][0]["text"].partition(":")[0] if result.get("isError") else None

    return attempt


def by_a2a(http, token):
    def attempt(tool, arguments):
        try:
            error = a2a.call(http, token, tool, arguments).error
        except A2AClientError as turned_away:  # an agent that may not connect at all
            return turned_away.__cause__.response.json()["error"]["details"][0]["reason"]
        return error and error.reason

    return attempt


def by_didcomm(broker, operator, peer, name):
    operator.call("admin.agent_rotate", {"name": name, "did": peer.did})
    to = address(broker)

    def attempt(tool, arguments):
        try:
            error = didcomm.call(peer, to, tool, arguments).error
        except substrate.SubstrateError as reported:
            return reported.reason
        return error and error.reason

    return attempt


@pytest.fixture(params=["grpc-signed", "grpc-token", "mcp-legacy", "mcp-modern", "a2a", "didcomm", "embedded"])
def door(request, broker, operator, embedded):
    """`door(name)` gives a function that makes a call as that agent, and returns the reason if it is refused."""

    def open_for(name):
        token = operator.call("admin.token_create", {"name": name}).value["token"]
        return {
            "grpc-signed": lambda: by_sdk(broker.client(name)),
            "grpc-token": lambda: by_unary(Raw(broker, bearer=token)),
            "mcp-legacy": lambda: by_mcp(lambda: Legacy(f"{broker.http}/mcp", token)),
            "mcp-modern": lambda: by_mcp(lambda: Modern(f"{broker.http}/mcp", token)),
            "a2a": lambda: by_a2a(broker.http, token),
            "didcomm": lambda: by_didcomm(broker, operator, request.getfixturevalue("peers").new(method="key"), name),
            "embedded": lambda: by_sdk(embedded.client(name)),
        }[request.param]()

    return open_for


@pytest.fixture
def enrol(broker, operator):
    def enrol(*allow, groups=()):
        name, key = f"agent-{uuid.uuid4().hex[:8]}", substrate.Key.generate()
        substrate.save_key(key, broker.home / "keys" / f"{name}.pem")
        operator.call("admin.agent_add", {"name": name, "did": key.did, "allow": allow, "groups": groups})
        return name, key

    return enrol


@pytest.mark.parametrize("tool", GOVERNED)
@pytest.mark.parametrize("row_name", ROWS)
def test_a_refusal_has_the_same_reason_at_every_door_and_no_effect(
    row_name, tool, door, enrol, broker, operator, embedded, tmp_path
):
    row, marks, (recipient, _) = ROWS[row_name], tmp_path / "marks", enrol()
    marks.touch()
    name, _ = enrol(*row.allow, groups=[row_name])
    attempt = door(name)
    if row.granted_if:
        holder = next(
            agent["did"] for agent in operator.call("admin.agent_list").value["agents"] if agent["name"] == name
        )
        grant = substrate.Grant.issue(enrol(*GOVERNED)[1], holder, GOVERNED, broker=broker.did, when=row.granted_if)
        assert attempt("substrate.grant_accept", {"grant": str(grant)}) is None
    if row.then:
        operator.call(f"admin.{row.then}", {"name": name})
    arguments = {"path": str(marks), "text": row.text} if tool == "lab.mark" else {"to": recipient, "body": row.text}

    reasons = [attempt(tool, arguments) for _ in range(row.admitted_first + 1)]

    assert reasons == [None] * row.admitted_first + [row.reason]
    delivered = embedded.client(recipient).call("substrate.receive", {"max": 5, "wait": 0}).value["messages"]
    assert len(marks.read_text().split()) + len(delivered) == row.admitted_first


def test_wrong_arguments_reach_no_tool(door, enrol, tmp_path):
    attempt = door(enrol("lab.*")[0])
    assert attempt("lab.mark", {"path": str(tmp_path / "marks"), "text": 7}) == "BAD_ARGUMENTS"
    assert not (tmp_path / "marks").exists()


def test_a_changed_tool_is_not_called(door, enrol, folder):
    attempt, word = door(enrol("server.*")[0]), uuid.uuid4().hex
    assert attempt("server.echo", {"word": word}) == "TOOL_CHANGED"
    assert attempt("server.reply", {"result": {"content": [], "word": word}}) is None
    assert [call["params"]["name"] for call in noted(folder / "journal", "tools/call") if word in json.dumps(call)] == [
        "reply"
    ]
