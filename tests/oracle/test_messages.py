"""Nothing is added to what a client and a server say to each other, and nothing is lost."""

import json
import sys

import pytest

from tests.adapters.mcp.upstream.support import SERVERS, listening
from tests.harness import ROOT, eventually, program
from tests.oracle.client import ERAS, LEGACY, MODERN
from tests.oracle.programs import installed
from tests.oracle.support import mirror, survey

OBJECT = {"type": "object"}
TEXT = [{"type": "text", "text": "fine"}]
RESULTS = {
    "empty": {"content": []},
    "no_content": {"structuredContent": {"z": 1, "a": {"y": 2, "b": 3}}},
    "nothing": {},
    "unknown_fields": {"content": [{"type": "hologram", "depth": 3}], "colour": "red", "_meta": {"example.com/x": 1}},
    "numbers": {"content": TEXT, "structuredContent": {"n": [1.0, 2**64 + 1, -0.0, 1e-320, 0.1 + 0.2]}},
    "odd_text": {"content": [{"type": "text", "text": "\x00 \x1b[0m \r\n \u2028 \ufeff \U0001f600"}]},
    "cut_emoji": {"content": [{"type": "text", "text": "cut short \ud83d"}]},
    "null_fields": {"content": TEXT, "isError": None, "colour": None},
    "failure": {"content": TEXT, "structuredContent": {"code": 7}, "isError": True},
    "against_its_schema": {"content": TEXT, "structuredContent": {"count": "many"}},
    "media": {"content": [{"type": "audio", "data": "AAAA", "mimeType": "audio/wav", "annotations": {"priority": 1}}]},
}


def journal(client, method):
    """What the mirror has received, off the record."""
    asked = {"name": "journal", "arguments": {"method": method}}
    return json.loads(client.request("tools/call", asked, recorded=False)["content"][0]["text"])


@pytest.mark.parametrize("era", ERAS)
def test_results_and_errors_of_every_shape(oracle, era):
    counted = {"outputSchema": OBJECT | {"properties": {"count": {"type": "integer"}}}}
    tools = [{"name": name, "inputSchema": OBJECT} | (counted if "schema" in name else {}) for name in RESULTS]

    def scenario(route):
        client = survey(route.connect(era=era))
        for code in (-32602, -32603, -32601, -32000, 429, 0):
            client.call("fail", {"code": code, "message": "Nein.", "data": {"retry": [1]}})
        return [client.call(name) for name in RESULTS]

    assert oracle.compare(mirror(tools=tools, results=RESULTS), scenario)[0]["content"] == []


@pytest.mark.parametrize("era", ERAS)
def test_definitions_of_every_shape(oracle, era):
    names = ["z.dotted", "with space", "größe", "a/slash", "x" * 100, "UPPER", "upper", "a*"]
    tools = [{"name": name, "inputSchema": OBJECT} for name in names] + [
        {"name": "untyped", "inputSchema": {}},
        {"name": "ordered", "inputSchema": OBJECT | {"properties": {"z": {}, "a": {}}, "required": ["z", "a"]}},
        {"name": "rich", "inputSchema": OBJECT, "title": "Rich", "icons": [{"src": "data:,"}], "x-vendor": None},
        {"name": "wordy", "inputSchema": OBJECT, "description": "Word. " * 5000, "annotations": {"custom": 1}},
    ]

    def scenario(route):
        client = survey(route.connect(era=era))
        return [client.text(tool["name"], z=1, a=2) for tool in tools]

    about = {"instructions": "Read me. " * 1000, "capabilities": {"tools": {}, "experimental": {"x": {"y": 1}}}}
    assert set(oracle.compare(mirror(tools=tools, about=about), scenario)) == {'{"z": 1, "a": 2}'}


@pytest.mark.parametrize("era", ERAS)
def test_the_server_is_sent_what_the_client_sent(oracle, era):
    def scenario(route):
        client = route.connect(era=era)
        client.call("any", {"n": [1.0, 2**64 + 1], "text": "\x00\u2028", "_meta": 1}, _meta={"example.com/id": "7"})
        sent = journal(client, "tools/call")[0]
        sent["_meta"].pop("progressToken", None)  # the broker asks for progress at every call
        return client.note("sent", sent)

    sent = oracle.compare(mirror(tools=[{"name": "any", "inputSchema": OBJECT}]), scenario, routes=["imported"])
    assert sent["_meta"]["example.com/id"] == "7"


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18"])
def test_an_older_client_is_spoken_to_in_its_own_version(oracle, version):
    def scenario(route):
        return survey(route.connect(era=version)).text("greeting", part="protocolVersion")

    assert version in oracle.compare(mirror(), scenario, routes=["imported"])


def test_logs_arrive_whatever_their_level_and_the_server_is_told_the_clients(oracle):
    def scenario(route):
        client = route.connect()
        for level in ("debug", "error"):
            client.call("say", {"method": "notifications/message", "params": {"level": level, "data": {"n": 1}}})
        client.hears("notifications/message")
        client.request("logging/setLevel", {"level": "notice"})
        return client.text("journal", method="logging/setLevel")

    assert "notice" in oracle.compare(mirror(), scenario)


def test_a_tool_that_appears_is_announced_and_can_be_called(oracle):
    def scenario(route):
        client = route.connect()
        client.list()
        client.call("grow", {"name": "late"})
        said = client.text("late", at="once")
        client.hears("notifications/tools/list_changed")
        client.list()
        return said

    assert "once" in oracle.compare(mirror(), scenario, routes=["imported", "door", "combined"])


def test_calls_that_are_sent_together_arrive_in_order(oracle):
    def scenario(route):
        client = survey(route.connect())
        client.request("logging/setLevel", {"level": "debug"})
        calls = [client.begin("tools/call", {"name": "any", "arguments": {"n": n}}) for n in range(30)]
        for call in calls:
            client.finish(call)
        return client.note("order", [one["arguments"].get("n") for one in journal(client, "tools/call")])

    server = mirror(tools=[{"name": "any", "inputSchema": OBJECT}])
    assert oracle.compare(server, scenario, routes=["imported"]) == [*range(30), None]


def test_a_cancellation_reaches_the_server(oracle):
    def scenario(route):
        client = route.connect()
        call = client.begin("tools/call", {"name": "work", "arguments": {"seconds": 60}}, recorded=False)
        eventually(lambda: any(one["name"] == "work" for one in journal(client, "tools/call")))
        client.notify("notifications/cancelled", {"requestId": call, "reason": "The user pressed Esc."})
        return client.note("cancelled", len(eventually(lambda: journal(client, "notifications/cancelled"))))

    assert oracle.compare(mirror(), scenario) == 1


def test_a_call_of_many_megabytes(oracle):
    def scenario(route):
        client = route.connect()
        asked = {"name": "remember", "arguments": {"file": "x" * 10_000_000}}
        return client.note("length", len(client.request("tools/call", asked, recorded=False)["content"][0]["text"]))

    assert oracle.compare(mirror(), scenario, routes=["imported"]) > 10_000_000


def test_a_client_that_falls_back_to_the_legacy_era_does_so_for_an_imported_server(oracle):
    def scenario(route):
        client = route.connect(era=MODERN)
        refused = "error" in client.server
        client.era = LEGACY
        client.greet()
        return refused, client.text("greeting", part="protocolVersion")

    assert oracle.compare(mirror(eras=["legacy"]), scenario, routes=["imported"]) == (True, f'"{LEGACY}"')


def test_a_legacy_server_on_http(oracle, tmp_path):
    def scenario(route):
        client = survey(route.connect(answers={"elicitation": {"action": "decline"}}))
        client.call("trigger-long-running-operation", {"duration": 0.1, "steps": 2}, progress=True)
        client.prompt("args-prompt", city="Köln")
        return client.text("trigger-elicitation-request")

    command = [program("node"), "--require", ROOT / "tests/node/loopback.cjs", installed("mcp-server-everything")]
    with listening([*command, "streamableHttp"], tmp_path, PORT="0") as url:
        assert "decline" in oracle.compare({"type": "http", "url": f"{url}/mcp"}, scenario)


@pytest.mark.parametrize("era", [LEGACY, MODERN])
def test_a_server_of_both_eras_on_http(oracle, tmp_path, era):
    def scenario(route):
        return survey(route.connect(era=era)).call("steps", {"count": 3}, progress=True)["content"][0]["text"]

    with listening([sys.executable, SERVERS / "modern.py"], tmp_path) as url:
        assert oracle.compare({"type": "http", "url": f"{url}/mcp"}, scenario) == "done"
