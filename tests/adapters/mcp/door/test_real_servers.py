"""Unmodified servers that ask their caller, behind callers of every kind."""

import sys

import pytest

from tests.adapters.mcp.door.callers import ERAS, Agent, text
from tests.adapters.mcp.upstream.support import SERVERS
from tests.harness import program

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: tmp_path_factory.mktemp(name) for name in ("configured", "first", "second")}


@pytest.fixture(scope="module")
def broker(serve_for_module, folders):
    curious = {"command": sys.executable, "args": [SERVERS / "curious.py"], "forward_roots": True}
    files = {"command": program("mcp-server-filesystem"), "args": [folders["configured"]]}
    servers = {era: curious | {"protocol": era} for era in ERAS} | {
        "everything": {"command": program("mcp-server-everything"), "args": ["stdio"]},
        "files": files,
        "rooted": files | {"forward_roots": True},
    }
    return serve_for_module({"mcpServers": servers})


@pytest.fixture(scope="module")
def user(broker):
    """One for all tests, so that each server starts once."""
    agent = Agent(broker, broker.client())
    yield agent
    agent.close()


def model(params):
    said = {"type": "text", "text": params["messages"][0]["content"]["text"].upper()}
    return {"role": "assistant", "content": said, "model": "loud"}


def person(params):
    return {"action": "accept"} | ({} if "url" in params else {"content": {"name": "Ada"}})


def roots_at(folder):
    return lambda params: {"roots": [{"uri": folder.as_uri()}]}


def test_a_python_sdk_server_elicits_samples_and_lists_roots_in_one_call(user, folders, kind, server):
    client = user.caller(kind, server, elicitation=person, sampling=model, roots=roots_at(folders["first"]))
    assert text(client.call("welcome")) == f"GREET ADA in {folders['first'].as_uri()}"


def test_the_everything_server_elicits_and_samples(user, kind):
    client = user.caller(kind, "everything", elicitation=person, sampling=model)
    assert "Name: Ada" in str(client.call("trigger-elicitation-request")["content"])
    assert "User completed" in text(client.call("trigger-url-elicitation", {"url": "https://example.com/in"}))
    assert "WHISPER" in text(client.call("trigger-sampling-request", {"prompt": "whisper"}))


def test_a_modern_client_gets_past_the_everything_servers_demand_for_a_visit(user):
    urls = []
    client = user.caller(
        "modern", "everything", elicitation=lambda params: urls.append(params["url"]) or person(params)
    )
    arguments = {"url": "https://example.com/in", "errorPath": True}
    assert "User completed" in text(client.call("trigger-url-elicitation", arguments))
    assert urls[1:] == [arguments["url"]]


def test_the_filesystem_server_keeps_its_folders_whatever_roots_a_caller_has(user, folders, kind):
    client = user.caller(kind, "files", roots=roots_at(folders["first"]))
    assert text(client.call("list_allowed_directories")).splitlines()[1:] == [str(folders["configured"])]


def test_with_forward_roots_the_filesystem_server_follows_its_callers_roots(user, folders, kind):
    client = user.caller(kind, "rooted", roots=None)
    for name in ("first", "second"):
        client.inputs["roots"] = roots_at(folders[name])
        if kind == "legacy":
            client.notify("notifications/roots/list_changed")
        assert text(client.call("list_allowed_directories")).splitlines()[1:] == [str(folders[name])]
