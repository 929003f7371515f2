"""What `substrate call` shows and asks."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.harness import BIN, PATIENCE

FORMS = """
import substrate

FIELDS = {
    "email": {"type": "string", "format": "email", "title": "Address", "description": "Where \\x1b[2J to write."},
    "seats": {"type": "integer", "minimum": 1, "maximum": 9},
    "plan": {"type": "string", "oneOf": [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]},
    "extras": {"type": "array", "items": {"type": "string", "enum": ["tea", "cake"]}},
    "rate": {"type": "number", "default": 1.5},
    "news": {"type": "boolean"},
}

@substrate.tool
async def book(call: substrate.Invocation, short: bool = False) -> dict:
    form = {"type": "object", "properties": {} if short else FIELDS, "required": ["email", "seats"]}
    request = {"method": "elicitation/create", "params": {"message": "Who comes?", "requestedSchema": form}}
    try:
        return (await call.ask({"form": request}))["form"]
    except substrate.SubstrateError as error:
        raise substrate.ToolError(error.message)
"""
LIBRARY = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("library")
server.resource("doc://faq", name="faq")(lambda: "# FAQ\\nAsk away.\\n")
server.resource("doc://logo", name="logo", mime_type="image/png")(lambda: b"\\x89PNG")

@server.prompt()
def review(code: str) -> list:
    return [{"role": "user", "content": f"Review {code}"}, {"role": "assistant", "content": "Gladly."}]

server.run()
"""


@pytest.fixture(scope="module")
def broker(serve_for_module):
    library = {"command": sys.executable, "args": ["-c", LIBRARY], "isolation": "shared"}
    broker = serve_for_module({"functions": {"desk": "desk.py"}, "mcpServers": {"docs": library}}, start=False)
    (broker.folder / "desk.py").write_text(FORMS)
    return broker.start()


@contextmanager
def on_a_terminal(broker, *args):
    """Yields the process, and a function that waits for some text and then types."""
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [BIN / "substrate", *args], env=broker.env, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE
    )

    def reply(awaited, typed):
        shown = b""
        while awaited.encode() not in shown:
            assert select.select([ours], [], [], PATIENCE)[0], shown
            shown += os.read(ours, 4096)
        os.write(ours, typed.encode())
        return shown.decode()

    with process:
        try:
            yield process, reply
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def test_a_form_is_filled_in_and_a_wrong_answer_is_asked_for_again(broker):
    with on_a_terminal(broker, "call", "desk.book") as (process, reply):
        opening = reply("Address: ", "\n")
        assert "desk.book asks: Who comes?" in opening
        assert "\x1b" not in opening
        assert "needs an answer" in reply("Address: ", "zoe\n")
        assert "email" in reply("Address: ", "zoe@example.com\n")
        reply("seats: ", "two\n")
        assert "whole number" in reply("seats: ", "12\n")
        assert "maximum of 9" in reply("seats: ", "2\n")
        reply("one of s = Small, l = Large; optional): ", "large\n")
        reply("any of tea, cake; optional): ", "tea, gin\n")
        assert "Choose from" in reply("optional): ", "tea, cake\n")
        reply("default 1.5): ", "nan\n")
        reply("default 1.5): ", "\n")
        reply("news (y/n; optional): ", "n\n")
        reply("Send this (y/n): ", "y\n")
        answer = json.loads(process.communicate(timeout=PATIENCE)[0])

    filled = {"email": "zoe@example.com", "seats": 2, "plan": "l", "extras": ["tea", "cake"], "rate": 1.5}
    assert answer == {"action": "accept", "content": filled | {"news": False}}


@pytest.mark.parametrize(("typed", "action"), [("no\n", "decline"), ("\x04", "cancel")])
def test_a_form_can_be_declined_or_dismissed(broker, typed, action):
    with on_a_terminal(broker, "call", "desk.book", '{"short": true}') as (process, reply):
        reply("Accept (y/n): ", typed)
        assert json.loads(process.communicate(timeout=PATIENCE)[0]) == {"action": action}


def test_ctrl_c_at_a_question_cancels_the_call(broker):
    broker.enrol("hasty", "desk.*")
    with on_a_terminal(broker, "call", "desk.book", "--as", "hasty") as (process, reply):
        reply("Address: ", "")
        (waiting,) = broker.json("calls", "list", "--as", "hasty")
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 130
    assert broker.admin("call_get", id=waiting["id"])["state"] == "cancelled"


def test_a_script_is_never_asked(broker):
    done = broker.run("call", "desk.book", '{"short": true}', input="y\n", status=1)
    assert "Who comes?" not in done.stderr
    assert "needs elicitation" in done.stdout


def test_resources_and_prompts_are_printed_as_text(broker):
    def shown(method, **params):
        return broker.run("call", f"docs.{method}", json.dumps(params)).stdout

    assert shown("resources/read", uri="doc://faq") == "# FAQ\nAsk away.\n"
    assert shown("resources/read", uri="doc://logo") == "[doc://logo, image/png content: --json shows it]\n"
    assert shown("prompts/get", name="review", arguments={"code": "x"}) == "user: Review x\n\nassistant: Gladly.\n"
    assert json.loads(shown("prompts/list"))["prompts"][0]["name"] == "review"


def test_a_groups_right_to_an_unknown_provider_is_remarked_on_as_an_agents_is(broker):
    broker.enrol("typist")
    rights = ["dcos.*", "docs.*", "substrate.listen", "*.get"]
    remarked = broker.run("group", "allow", "staff", *rights).stderr

    assert "no provider called dcos" in remarked
    assert remarked == broker.run("agent", "allow", "typist", *rights).stderr
