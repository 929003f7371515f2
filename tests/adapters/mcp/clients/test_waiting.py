"""`import` makes a client wait for a broker that has yet to start, and an undo takes that back."""

import json
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from substrate_adapters.mcp.clients.files.jsonc import JsonDocument
from tests.adapters.mcp.clients.samples import ARGS, PROGRAM, write
from tests.adapters.mcp.upstream.support import unruly

WAIT = "CLAUDE_CODE_MCP_STARTUP_WAIT_MS"
CODEX = f"# About a\n[mcp_servers.a]\ncommand = {PROGRAM}\nargs = {ARGS}\nstartup_timeout_sec = 5\n"

in_this_process = pytest.mark.usefixtures("commands_in_this_process")


@pytest.fixture
def settings(broker):
    return Path(broker.env["CLAUDE_CONFIG_DIR"], "settings.json")


def project(folder):
    return write(folder / ".mcp.json", {"mcpServers": {"a": unruly()}})


@pytest.mark.slow
@in_this_process
@pytest.mark.parametrize("head", ["", "mcp_optional_startup_grace_ms = 2500\n"])
def test_codex_waits_until_the_import_is_undone(broker, tmp_path, head):
    file = write(tmp_path / ".codex" / "config.toml", head + CODEX)
    assert "+ mcp_optional_startup_grace_ms = 0" in broker.run("import", file, "--yes").stdout
    after = tomllib.loads(file.read_text())
    assert (after["mcp_optional_startup_grace_ms"], after["mcp_servers"]["a"]["startup_timeout_sec"]) == (0, 30)
    assert "# About a\n[mcp_servers.a]" in file.read_text()
    file.write_text(file.read_text() + "[tui]\n")
    broker.run("import", "--undo", file, "--yes")
    assert tomllib.loads(file.read_text()) == tomllib.loads(head + CODEX + "[tui]\n")


@pytest.mark.slow
@in_this_process
@pytest.mark.parametrize(
    "saved", [None, b'\xef\xbb\xbf{\r\n  "model": "opus"\r\n}\r\n', b'{"env": {"%s": "500"}}' % WAIT.encode()]
)
def test_claude_code_waits_until_its_last_import_is_undone(broker, settings, tmp_path, saved):
    if saved:
        write(settings, saved)
    first, second = project(tmp_path / "first"), project(tmp_path / "second")
    assert f"{settings}:\n  + env.{WAIT}" in broker.run("import", first, "--yes").stdout
    assert broker.json("import", second, "--yes")["settings"] == []
    broker.run("import", "--undo", first, "--yes")
    assert json.loads(settings.read_bytes())["env"] == {WAIT: "30000"}
    broker.run("import", "--undo", second, "--yes")
    assert (settings.read_bytes() if settings.exists() else None) == saved


@pytest.mark.slow
@in_this_process
def test_a_setting_that_was_lost_is_reported_and_made_again_and_one_that_was_changed_is_left(
    broker, settings, tmp_path
):
    file = project(tmp_path)
    broker.run("import", file, "--yes")
    settings.write_text("{}")
    assert "will not wait" in broker.run("doctor").stdout
    broker.run("import", file, "--yes")
    assert "will not wait" not in broker.run("doctor").stdout
    write(settings, {"env": {WAIT: "90000"}})
    broker.run("import", "--undo", file, "--yes")
    assert json.loads(settings.read_text()) == {"env": {WAIT: "90000"}}


@pytest.mark.slow
@in_this_process
def test_settings_that_cannot_be_read_are_left_alone_and_do_not_stop_the_import(broker, settings, tmp_path):
    write(settings, '{"env": ')
    done = broker.run("import", project(tmp_path), "--yes")
    assert f"note: {settings}:1:" in done.stdout and "Moved a" in done.stdout
    assert settings.read_text() == '{"env": '


@given(
    members=st.lists(st.sampled_from(['"a": 1', '"b": {"c": "}, //"}', '"d": [1,]']), unique=True),
    gaps=st.lists(st.sampled_from(["", " ", "\n  ", " /* , */ ", " // x\n"]), min_size=3, max_size=3),
    last_comma=st.booleans(),
)
def test_a_json_key_is_added_and_removed_without_disturbing_the_rest(members, gaps, last_comma):
    before = "{" + gaps[0] + f"{gaps[1]},{gaps[0]}".join(members) + "," * (last_comma and bool(members)) + gaps[2] + "}"
    document = JsonDocument(before, Path("settings.json"))
    added = JsonDocument(document.with_value(("new",), {"x": "1"}), document.path)
    assert added.data == document.data | {"new": {"x": "1"}}
    assert added.without(("new",)) == before
    for key in document.data:
        after = JsonDocument(document.without((key,)), document.path)
        assert after.data == {other: value for other, value in document.data.items() if other != key}
        assert [after.text.count(comment) for comment in ("/* , */", "// x")] == [
            *map(before.count, ("/* , */", "// x"))
        ]
