"""Each client's file gives the servers that the client would run."""

import codecs
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from substrate import SubstrateError
from substrate.adapter import Home
from substrate.config.variables import escape, expand
from substrate.daemon.config import load_config, review_included
from substrate_adapters.mcp.clients.dialects import DIALECTS
from tests.adapters.mcp.clients.samples import BY_PLACE_ALONE, SAMPLES, SCRIPT, anywhere, servers_in, write

each_sample = pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)

SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16-unmarked": lambda text: text.encode("utf-16-le"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "blank-lines": lambda text: "\n" + text.replace("\n", "  \n\n"),
    "no-final-newline": str.rstrip,
}
RETYPED = {
    "fence": (lambda text: f"```\n{text}\n```\n", "Markdown fence"),
    "no-break-spaces": (lambda text: text.replace(": ", ":\u00a0").replace(" = ", "\u00a0= "), "no-break"),
    "curly-quotes": (lambda text: text.replace('"-S"', "\u201c-S\u201d"), "curly quote"),
    "cp1252": (lambda text: text.encode("cp1252"), "not UTF-8"),
    "backslashes": (lambda text: text.replace('"-S"', r'"C:\Users\me"'), "backslash"),
    "cut-short": (lambda text: text[: text.index('"-S"') + 5], "brackets"),
}


def one(folder, path, server, root="mcpServers", environment=None, **rest):
    return servers_in(write(folder / path, {root: {"a": server}, **rest}), environment or {})["a"]


@each_sample
def test_a_clean_file_gives_its_servers(sample, tmp_path):
    path = sample.write(tmp_path)
    servers = servers_in(path)
    local = servers.pop("local")
    assert load_config(path).owner == DIALECTS[sample.client].title
    assert local.target.args == ("-S", SCRIPT)
    assert local.target.env == {"TOKEN": sample.token, "PLACE": "café"}
    assert (local.call_timeout, local.exclude_tools) == (sample.call_timeout, sample.exclude_tools)
    assert local.secrets.hide(sample.token) == "[hidden]"
    assert servers == ({"off": None} if "off" in sample.template else {})


@each_sample
def test_a_file_as_people_save_it_reads_like_the_clean_one(sample, tmp_path):
    clean = servers_in(sample.write(tmp_path))
    for name, save in SAVED.items():
        assert servers_in(sample.write(tmp_path, save(sample.text))) == clean, name


@each_sample
@pytest.mark.parametrize("variant", RETYPED)
def test_a_retyped_file_reads_like_the_clean_one_or_is_told_why_not(sample, variant, tmp_path):
    clean = servers_in(sample.write(tmp_path))
    retype, cause = RETYPED[variant]
    path = sample.write(tmp_path, retype(sample.text))
    if variant in ("fence", "no-break-spaces") and sample.client != "codex":
        assert servers_in(path) == clean
    else:
        with pytest.raises(SubstrateError, match=rf"{re.escape(str(path))}:\d+: .*{cause}"):
            servers_in(path)


@pytest.mark.parametrize("name", sorted(SAMPLES.keys() - BY_PLACE_ALONE))
def test_a_file_out_of_its_usual_place_is_known_by_its_content(name, tmp_path):
    sample = SAMPLES[name]
    copy = write(tmp_path / "copy.txt", sample.text)
    assert load_config(copy).owner == DIALECTS[sample.client].title
    assert anywhere(servers_in(copy)) == anywhere(servers_in(sample.write(tmp_path)))


def test_a_slip_in_a_json_config_of_our_own_does_not_pass_for_a_clients_setting(tmp_path):
    with pytest.raises(SubstrateError, match="Did you mean agents"):
        load_config(write(tmp_path / "broker.json", {"mcpServers": {"a": {"command": "x"}}, "agnets": {}}))


@pytest.mark.parametrize(
    ("client", "meaning"),
    [
        ("claude-desktop", "$A ${A} ${env:A} $${A}"),
        ("claude-code", "$A a ${env:A} $${1}"),
        ("cursor", "$A ${A} a $${A}"),
        ("windsurf", "$A ${A} a $${A}"),
        ("gemini", "a a ${env:A} $${1}"),
    ],
)
def test_the_same_text_means_what_the_named_client_takes_it_for(client, meaning, tmp_path):
    text = "$A ${A} ${env:A} " + meaning.split()[-1]
    write(tmp_path / "servers.json", {"mcpServers": {"a": {"command": "x", "args": [text]}}})
    config = write(tmp_path / "substrate.yaml", f"include: [{{path: servers.json, client: {client}}}]")
    assert servers_in(config, {"A": "a"})["a"].target.args == (meaning,)


@given(st.lists(st.sampled_from(["$", "{", "}", "A", "${A}", "${env:A}", "${file:x}", ":-", " "])).map("".join))
def test_text_that_only_looks_like_a_reference_survives(text):
    assert expand(escape(text), {"A": "a"}) == text


def test_paths_start_at_the_project_and_an_env_file_is_read(tmp_path):
    write(tmp_path / ".env", "# Mine\r\nexport FROM_FILE='long secret'\r\nBOTH=file\r\n".encode("utf-16"))
    server = {
        "command": "bin/server",
        "args": ["${workspaceFolder}${/}docs", "${workspaceFolderBasename}"],
        "env": {"BOTH": "entry", "PORT": 3000},
        "envFile": ".env",
    }
    found = one(tmp_path, ".vscode/mcp.json", server, "servers")
    assert (found.target.program, found.target.cwd) == (str(tmp_path / "bin" / "server"), tmp_path)
    assert found.target.args == (f"{tmp_path}/docs", tmp_path.name)
    assert found.target.env == {"FROM_FILE": "long secret", "BOTH": "entry", "PORT": "3000"}
    assert found.secrets.hide("a long secret") == "a [hidden]"


def test_geminis_env_file_fills_references_and_is_not_handed_to_the_server(tmp_path):
    write(tmp_path / ".env", "WANTED=yes\nOTHER=private\n")
    found = one(tmp_path, ".gemini/settings.json", {"command": "x", "env": {"KEY": "$WANTED"}})
    assert (found.target.env, found.call_timeout) == ({"KEY": "yes"}, 600)


@pytest.mark.parametrize("word", ["${workspaceFolder}", "."])
def test_a_file_for_all_projects_never_gives_a_server_the_home_in_a_projects_place(word, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "`workspace`" in one(tmp_path, ".cursor/mcp.json", {"command": "x", "args": [word]}).cause
    config = write(tmp_path / "substrate.yaml", "include: [{path: ~/.cursor/mcp.json, workspace: shop}]")
    command = servers_in(config)["a"].target
    assert command.cwd / command.args[0] == tmp_path / "shop"


def test_urls_and_headers_are_read_in_each_spelling(tmp_path):
    url = "http://127.0.0.1:9/mcp"
    write(tmp_path / "token", "from-a-file\n")
    windsurf = one(tmp_path, "mcp_config.json", {"serverUrl": url, "headers": {"Key": "${file:token}"}})
    assert (windsurf.target.url, windsurf.target.headers) == (url, {"Key": "from-a-file"})
    assert one(tmp_path, ".gemini/settings.json", {"url": "x", "httpUrl": url}).target.transport == "streamable"
    assert one(tmp_path, ".mcp.json", {"type": "sse", "url": url}).target.transport == "sse"
    codex = f"""[mcp_servers."a"]\nurl = "{url}"\nbearer_token_env_var = "T"\nhttp_headers = {{A = "${{T}}"}}
env_http_headers = {{B = "T", C = "UNSET"}}\nstartup_timeout_ms = 2500\nenabled_tools = []"""
    found = servers_in(write(tmp_path / "config.toml", codex), {"T": "t"})["a"]
    assert found.target.headers == {"Authorization": "Bearer t", "A": "${T}", "B": "t"}
    assert (found.start_timeout, found.include_tools) == (2.5, ())


@pytest.mark.parametrize(
    ("path", "settings", "meaning"),
    [
        (
            ".mcp.json",
            {"oauth": {"clientId": "me", "callbackPort": 8080, "scopes": "read write"}},
            {"client_id": "me", "redirect_uri": "http://localhost:8080/callback", "scopes": ("read", "write")},
        ),
        (
            ".cursor/mcp.json",
            {"auth": {"CLIENT_ID": "me", "CLIENT_SECRET": "${env:SECRET}", "scopes": ["read"]}},
            {"client_id": "me", "client_secret": "hush", "scopes": ("read",)},
        ),
        (
            ".gemini/settings.json",
            {"oauth": {"enabled": True, "clientId": "me", "clientSecret": "$SECRET", "tokenUrl": "https://a.example"}},
            {"client_id": "me", "client_secret": "hush"},
        ),
        (".mcp.json", {"scopes": ["read"], "oauth": {"client_id": "me"}}, {"client_id": "me", "scopes": ("read",)}),
        (".mcp.json", {"oauth_resource": "api://shop"}, {"resource": "api://shop"}),
        (".gemini/settings.json", {"oauth": {"audiences": ["a", "b"]}}, {"parameters": {"audience": "a b"}}),
        (
            ".amazonq/mcp.json",
            {"oauthScopes": ["mcp"], "oauth": {"redirectUri": "127.0.0.1:7778"}},
            {"scopes": ("mcp",), "redirect_uri": "http://127.0.0.1:7778"},
        ),
        (".mcp.json", {"oauth": {"callback_port": 8080}}, {"redirect_uri": "http://127.0.0.1:8080/callback"}),
        (
            ".mcp.json",
            {"oauth": {"callback_port": 8080, "callback_url": "http://127.0.0.1/back"}, "environment_id": "local"},
            {"redirect_uri": "http://127.0.0.1:8080/back"},
        ),
        (
            ".mcp.json",
            {"oauth": {"callback_url": "https://devbox.example/back", "callback_port": 8080}},
            {"redirect_uri": "https://devbox.example/back"},
        ),
    ],
)
def test_oauth_settings_are_read_in_each_spelling(path, settings, meaning, tmp_path):
    file = write(tmp_path / path, {"mcpServers": {"a": {"url": "http://127.0.0.1:9/mcp", **settings}}})
    assert servers_in(file, {"SECRET": "hush"})["a"].target.oauth.model_dump(exclude_defaults=True) == meaning
    notes = "".join(review_included(load_config(file), Home(tmp_path)))
    assert ("`tokenUrl` has no effect" in notes) == ("tokenUrl" in str(settings))


def test_claude_codes_projects_may_share_a_name(tmp_path):
    projects = {f"/src/{name}": {"mcpServers": {"db": {"command": name}}} for name in ("shop", "blog")}
    servers = servers_in(
        write(tmp_path / ".claude.json", {"mcpServers": {"db": {"command": "x"}}, "projects": projects})
    )
    assert {name: server.target.program for name, server in servers.items()} == {
        "db": "x",
        "db-shop": "shop",
        "db-blog": "blog",
    }
    assert str(servers["db-shop"].target.cwd) == "/src/shop"


@pytest.mark.parametrize(
    ("path", "root", "server", "cause"),
    [
        (
            ".mcp.json",
            "mcpServers",
            {"url": "http://127.0.0.1:9", "headersHelper": "x"},
            ":5: mcpServers.a.headersHelper",
        ),
        (
            ".mcp.json",
            "mcpServers",
            {"type": "ws", "url": "ws://127.0.0.1:9"},
            ":4: mcpServers.a.type: the broker speaks",
        ),
        (".mcp.json", "mcpServers", {"command": "x", "args": "-y z"}, "a.args: this must be a list"),
        (".mcp.json", "mcpServers", {"command": "x", "timeout": "soon"}, "a.timeout: this must be a number of milli"),
        (".mcp.json", "mcpServers", {"command": "x", "disabled": "maybe"}, "a.disabled: this must be true or false"),
        (".mcp.json", "mcpServers", {"command": "${UNSET}"}, "UNSET, used in `command`"),
        (".mcp.json", "mcpServers", {"comand": "x"}, ":3: mcpServers.a: a server needs either"),
        (".mcp.json", "mcpServers", {"url": "http://127.0.0.1:9", "oauth": {"scopes": "${S}"}}, "a.oauth: only the"),
        (".mcp.json", "mcpServers", {"url": "http://127.0.0.1:9", "auth": {"CLIENT_SECRET": "x"}}, "`client_id`"),
        ("c.json", "mcp_servers", {"url": "http://127.0.0.1:9", "http_headers_helper": "x"}, "helper: the broker runs"),
        ("c.json", "mcp_servers", {"url": "http://127.0.0.1:9", "auth": "chatgpt"}, "a.auth: only Codex"),
        ("c.json", "mcp_servers", {"command": "x", "environment_id": "devbox"}, "remote host"),
        (".mcp.json", "mcpServers", "npx x", "mcpServers.a: this must be a mapping"),
        ("mcp.json", "servers", {"command": "x", "sandboxEnabled": True}, "servers.a.sandboxEnabled"),
        (".mcp.json", "mcpServers", {"command": "x", "launcher": ["bwrap"]}, "a.launcher: only the broker's own"),
        ("mcp.json", "servers", {"command": "${command:pick}"}, "servers.a.command: only the editor knows"),
        ("mcp.json", "servers", {"command": "x", "args": ["${input:my.key}"]}, "MCP_INPUT_MY_KEY"),
        ("mcp.json", "servers", {"command": "x", "envFile": "gone.env"}, "gone.env: No such file"),
        ("settings.json", "context_servers", {"settings": {"key": 1}}, "only Zed can start it"),
    ],
)
def test_what_cannot_be_honoured_stops_that_server_alone(path, root, server, cause, tmp_path):
    servers = servers_in(write(tmp_path / path, {root: {"a": server, "b": {"command": "x"}}}))
    assert cause in servers["a"].cause
    assert servers["b"].target.program == "x"


def test_keys_without_effect_are_reported_by_server_and_line(tmp_path):
    text = (
        '{"mcpServers": {\n"a": {"command": "y"},\n"a": {"command": "x", "arg": ["${HOME}"], "args": ["${HOME:-/}"]}}}'
    )
    notes = "\n".join(review_included(load_config(write(tmp_path / ".cursor/mcp.json", text)), Home(tmp_path)))
    assert "mcp.json:3: mcpServers.a: `arg`: this key has no effect in the broker. Did you mean args?" in notes
    assert "write ${env:HOME}" in notes
    assert "replaces the same key on line 2" in notes


@pytest.mark.parametrize(
    ("server", "ours"),
    [
        ({"command": "/opt/bin/substrate", "args": ["stdio", "--as", "a"]}, True),
        ({"command": "python", "args": ["-m", "substrate", "stdio", "--home=HOME"]}, True),
        ({"command": "substrate", "args": ["stdio", "--home", "/srv/other"]}, False),
        ({"command": "npx", "args": ["mcp-remote", "http://localhost:7451/mcp"]}, True),
        ({"url": "http://[::1]:7451/mcp/files"}, True),
        ({"url": "https://broker.example/agents/mcp"}, True),
        ({"url": "https://broker.example/other/mcp"}, False),
        ({"url": "http://127.0.0.1:7452/mcp"}, False),
    ],
)
def test_an_entry_that_points_at_this_broker_is_skipped(server, ours, tmp_path):
    write(tmp_path / ".mcp.json", json.dumps({"mcpServers": {"a": server}}).replace("HOME", str(tmp_path / "home")))
    config = write(tmp_path / "substrate.yaml", "public_url: https://broker.example/agents\ninclude: .mcp.json")
    assert list(servers_in(config)) == ([] if ours else ["a"])
