"""Whose a file is, which project it is for, and what its client has switched off elsewhere."""

import pytest

from substrate.base.textfile import read_text
from substrate.config.model import Include
from substrate_adapters.mcp.clients.client_file import read_client_file
from tests.adapters.mcp.clients.samples import servers_in, write

SERVERS = {"a": {"command": "x", "disabledTools": ["b"], "trust": True}}
PLAIN = {"mcpServers": SERVERS}
LISTED = {"mcp": {"a": {"type": "local", "command": ["x"]}}}
STORAGE = "Library/Application Support/Code/User/globalStorage"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


def read(file):
    return read_client_file(Include(path=file), read_text(file))


@pytest.mark.parametrize(
    ("path", "content", "client", "project"),
    [
        ("shop/.roo/mcp.json", PLAIN, "roo", "shop"),
        (f"{STORAGE}/rooveterinaryinc.roo-cline/settings/mcp_settings.json", PLAIN, "roo", None),
        (f"{STORAGE}/rooveterinaryinc.roo-cline/settings/cline_mcp_settings.json", PLAIN, "roo", None),
        (f"{STORAGE}/saoudrizwan.claude-dev/settings/cline_mcp_settings.json", PLAIN, "cline", None),
        (".cline/data/settings/cline_mcp_settings.json", PLAIN, "cline", None),
        (f"{STORAGE}/kilocode.kilo-code/settings/mcp_settings.json", PLAIN, "kilocode", None),
        ("shop/.kiro/settings/mcp.json", PLAIN, "kiro", "shop"),
        ("shop/.kiro/agents/reviewer.json", PLAIN, "kiro", "shop"),
        (".kiro/settings/mcp.json", PLAIN, "kiro", None),
        ("shop/.amazonq/cli-agents/reviewer.json", PLAIN, "amazon-q", "shop"),
        (".aws/amazonq/mcp.json", PLAIN, "amazon-q", None),
        (".copilot/mcp-config.json", PLAIN, "copilot", None),
        ("shop/.github/mcp.json", PLAIN, "copilot", "shop"),
        (".qwen/settings.json", PLAIN, "qwen", None),
        (".codeium/windsurf/mcp_config.json", PLAIN, "windsurf", None),
        ("shop/opencode.json", LISTED, "opencode", "shop"),
        ("shop/.opencode/opencode.jsonc", LISTED, "opencode", "shop"),
        (".config/opencode/opencode.json", LISTED, "opencode", None),
        (".config/kilo/kilo.jsonc", LISTED, "kilo", None),
        (".config/nvim/.mcp.json", PLAIN, "claude-code", ".config/nvim"),
        (".codex/worktrees/shop/.cursor/mcp.json", PLAIN, "cursor", ".codex/worktrees/shop"),
        # Clients that we do not know, whose files look like those of others.
        ("shop/.junie/mcp/mcp.json", PLAIN, "other", "shop"),
        ("shop/.iflow/settings.json", PLAIN | {"ui": {}}, "other", "shop"),
        (".gemini/antigravity/mcp_config.json", {"mcpServers": {"a": {"serverUrl": "http://a"}}}, "other", None),
        ("shop/.vs/mcp.json", {"servers": SERVERS}, "other", "shop"),
        (".config/fork/config.json", LISTED, "other", None),
        ("shop/.fork/config.toml", "[mcp_servers.a]\ncommand = 'x'", "other", "shop"),
        (f"{STORAGE}/someone.assistant/settings/mcp.json", PLAIN, "other", None),
        ("shop/servers.json", {"mcpServers": {"a": {"command": "x"}}, "mcp": {}, "projects": []}, "other", "shop"),
    ],
)
def test_a_file_is_known_for_its_clients_and_its_projects(home, path, content, client, project):
    file = read(write(home / path, content))
    [server] = file.servers
    assert (file.dialect.name, server.context.workspace, server.fault) == (client, project and home / project, None)


def test_what_a_client_has_switched_off_in_its_other_files_is_disabled(home):
    servers = {"mcpServers": {"On": {"command": "x"}, "Off": {"command": "x"}}}
    project = "-".join("".join(c if c.isalnum() else " " for c in str(home / "my.shop")).split())
    write(home / ".cursor" / "projects" / project / "mcp-disabled.json", ["Off"])
    write(home / ".copilot" / "settings.json", {"disabledMcpServers": ["Off"]})
    write(home / ".gemini" / "mcp-server-enablement.json", {"off": {"enabled": False}, "on": {"enabled": True}})
    files = [write(home / path, servers) for path in ("my.shop/.cursor/mcp.json", ".copilot/mcp-config.json")]
    files += [write(home / "shop/.gemini/settings.json", servers)]
    files += [write(home / ".qwen/settings.json", servers | {"mcp": {"excluded": ["*ff"]}})]
    for file in files:
        assert [server.name for server in read(file).servers if server.disabled] == ["Off"], file


def test_opencodes_references_and_remote_servers(home):
    write(home / "key", "from-a-file\n")
    web = {"type": "remote", "url": "http://127.0.0.1:9/{env:P}", "headers": {"Key": "{file:./key}"}, "oauth": False}
    local = {"type": "local", "command": ["x", "a{env:UNSET}b", "${P}"]}
    found = servers_in(write(home / "opencode.json", {"mcp": {"web": web, "servers": local}}), {"P": "mcp"})
    assert (found["web"].target.url, found["web"].target.headers) == ("http://127.0.0.1:9/mcp", {"Key": "from-a-file"})
    assert (found["web"].target.transport, found["servers"].target.args) == (None, ("ab", "${P}"))


def test_copilots_list_of_tools_and_geminis_are_filters(home):
    copilot = write(home / ".copilot/mcp-config.json", {"mcpServers": {"a": {"command": "x", "tools": ["read"]}}})
    gemini = write(home / ".gemini/settings.json", {"mcpServers": {"a": {"command": "x", "includeTools": ["read(a)"]}}})
    assert [servers_in(file)["a"].include_tools for file in (copilot, gemini)] == [("read",), ("read",)]
