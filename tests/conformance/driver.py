"""driver.py URL: the client that the suite runs. It is a real broker, with an agent and a person at a browser."""

import json
import os
import shlex
import signal
import sys
import tempfile
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from substrate import SubstrateError
from tests.adapters.mcp.oauth.world import logging_in
from tests.harness import PATIENCE, Broker

SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
ERA = "modern" if os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"] >= "2026-07-28" else "legacy"
MOST_LOGINS = 3


def config(url):
    oauth = {key: CONTEXT[key] for key in ("client_id", "client_secret", "issuer") if key in CONTEXT}
    if "client-credentials" in SCENARIO:
        oauth |= {"grant": "client_credentials", "private_key": CONTEXT.get("private_key_pem")}
    if SCENARIO == "auth/basic-cimd":
        # Only here: this scenario compares the address, while another would try to fetch it.
        oauth["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
    return {
        "mcpServers": {"suite": {"url": url, "protocol": ERA, "oauth": oauth or None}},
        "outgoing": {"allow": ["127.0.0.1", "::1"]},
    }


def visit(url):
    """One step of a browser. Returns where it is sent next."""
    parts = urlsplit(url)
    assert parts.hostname in ("localhost", "127.0.0.1")
    connection = HTTPConnection("127.0.0.1", parts.port, timeout=PATIENCE)
    connection.request("GET", f"{parts.path}?{parts.query}")
    return connection.getresponse().getheader("location")


class User:
    """Calls tools, and runs whichever login a refusal names."""

    def __init__(self, broker):
        self.broker = broker
        self.agent = broker.enrol("agent", "suite.*")
        self.logins = 0

    def call(self, tool, arguments=None, **options):
        while True:
            try:
                return self.agent.call(f"suite.{tool}", arguments, **options)
            except SubstrateError as error:
                if error.reason != "LOGIN_REQUIRED" or self.logins == MOST_LOGINS:
                    raise
                self.log_in(error.details["command"])

    def log_in(self, command):
        self.logins += 1
        with logging_in(self.broker, *shlex.split(command)[2:]) as (cli, url):
            visit(visit(url))
            assert "Logged in" in (said := cli.stdout.read()), said

    def tools(self):
        return {tool["name"].removeprefix("suite."): tool for tool in self.agent.tools()}


def accept_defaults(params):
    fields = params["requestedSchema"]["properties"]
    return {"action": "accept", "content": {name: field.get("default", True) for name, field in fields.items()}}


def act(user):
    if SCENARIO.startswith("auth/"):
        user.call("test-tool")
    elif SCENARIO == "json-schema-2020-12-preservation":
        user.call("json_schema_echo", {"schema": user.tools()["json_schema_2020_12_tool"]["inputSchema"]})
    elif SCENARIO == "http-custom-headers":
        for call in CONTEXT["toolCalls"]:
            user.call(call["name"], call["arguments"])
    else:
        for name, tool in user.tools().items():
            fields = tool["inputSchema"].get("properties", {})
            arguments = {key: 2 if fields[key].get("type") == "number" else "x" for key in fields}
            # That scenario's server lists a tool and takes no calls. It watches what checking the arguments fetches.
            user.call(name, arguments, inputs={"elicitation": accept_defaults}, check="no-deref" not in SCENARIO)
        if SCENARIO == "http-standard-headers":
            for method, key, field in (("resources/read", "resources", "uri"), ("prompts/get", "prompts", "name")):
                user.call(method, {field: user.call(f"{key}/list").value[key][0][field]})


if __name__ == "__main__":
    # The suite would end only its shell, and leave the broker running.
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("The scenario took too long."))
    signal.alarm(60)
    with tempfile.TemporaryDirectory() as folder:
        broker = Broker(Path(folder), config(sys.argv[1]))
        try:
            act(User(broker.start()))
        finally:
            broker.close()
            print(broker.log, file=sys.stderr)
