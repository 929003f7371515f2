"""`substrate connect`."""

import pytest

from substrate.config.model import Include
from substrate_adapters.mcp.clients.client_file import read_client_file
from substrate_adapters.mcp.clients.dialects import DIALECTS
from substrate_adapters.mcp.servers.entry import Entry
from substrate_adapters.mcp.servers.server import resolve
from tests.harness import BIN


@pytest.fixture(scope="module")
def broker(serve_for_module):
    broker = serve_for_module()
    broker.enrol("my-agent", "*")
    return broker


def target(broker, client, *options):
    """Where the snippet leads, when it is read as that client reads it."""
    snippet = broker.run("connect", client, "--as", "my-agent", *options).stdout
    (server,) = read_client_file(Include(path=broker.folder / "snippet", client=client), snippet).servers
    return resolve(Entry.model_validate(server.entry), broker.folder, {"SUBSTRATE_TOKEN_MY_AGENT": "TOKEN"}).target


@pytest.mark.parametrize("client", ["claude-desktop", "vscode", "codex", "zed"])
def test_the_snippet_launches_this_program_by_its_full_path(broker, client):
    command = target(broker, client)
    assert command.program == str(BIN / "substrate")
    assert command.args == ("stdio", "--as", "my-agent", "--home", str(broker.home))


@pytest.mark.parametrize("client", sorted(DIALECTS.keys() - {"claude-desktop", "other"}))
def test_the_http_snippet_leaves_the_token_to_the_clients_own_variables(broker, client):
    endpoint = target(broker, client, "--http", "--server", "files")
    assert (endpoint.url, endpoint.headers) == (f"{broker.http}/mcp/files", {"Authorization": "Bearer TOKEN"})


def test_the_public_url_is_the_one_given_out(broker):
    broker.configure({"public_url": "https://broker.example/agents/"})
    try:
        assert target(broker, "cursor", "--http").url == "https://broker.example/agents/mcp"
    finally:
        broker.configure({})


@pytest.mark.parametrize(
    ("args", "advice"),
    [
        (["cursor"], "--as NAME"),
        (["cursr", "--as", "my-agent"], "Did you mean cursor?"),
        (["cursor", "--as", "nobody"], "substrate agent add nobody"),
        (["claude-desktop", "--as", "my-agent", "--http"], "Leave out --http"),
    ],
)
def test_a_mistake_is_explained(broker, args, advice):
    assert advice in broker.run("connect", *args, status=2).stderr


@pytest.mark.parametrize(("command", "has_default"), [("connect", False), ("stdio", False), ("tools", True)])
def test_the_help_names_a_default_agent_only_where_there_is_one(broker, command, has_default):
    assert ("operator" in broker.run(command, "--help").stdout) == has_default


def test_a_server_may_be_named_as_the_clients_file_names_it(broker):
    assert target(broker, "cursor", "--http", "--server", "My Files").url == f"{broker.http}/mcp/My-Files"
    assert "My-Files" in target(broker, "cursor", "--server", "My Files").args
