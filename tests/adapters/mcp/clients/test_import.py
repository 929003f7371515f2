"""`substrate import`, and its undoing."""

import json
import os
import pty
import re
import subprocess
from pathlib import Path

import pytest

from substrate.adapter import Home
from substrate.client import autostart
from substrate.daemon.config import load_config
from substrate_adapters.mcp.clients.client_file import parse
from substrate_adapters.mcp.clients.importer.proposal import masked
from substrate_adapters.mcp.clients.pointers import words_of
from tests.adapters.mcp.clients.importing import CONFIG, entries, rights
from tests.adapters.mcp.clients.samples import ENVIRONMENT, LITERAL, SAMPLES, TOKEN, token_of_local, write
from tests.adapters.mcp.upstream.support import unruly
from tests.harness import BIN, PATIENCE

pytestmark = pytest.mark.usefixtures("commands_in_this_process")

ALIKE = {"kilo", "kilocode", "cline", "amazon-q", "copilot", "qwen", "windsurf", "claude-desktop"}
COMMENTS = re.compile(r"(?://|#|/\*) (?:Shared|Ours|Not|Out)[\w ']+")


@pytest.mark.parametrize(
    "sample", [pytest.param(one, id=name, marks=[pytest.mark.slow] * (name in ALIKE)) for name, one in SAMPLES.items()]
)
def test_each_clients_servers_move_and_come_back_without_losing_later_edits(broker, sample, tmp_path):
    file = sample.write(tmp_path)
    original = entries(file)
    done = broker.run("import", file, "--yes")
    assert TOKEN not in done.stdout + done.stderr + broker.config.read_text()
    assert LITERAL not in done.stdout + done.stderr + file.read_text()
    assert token_of_local(broker.client(sample.client)) == sample.token
    assert rights(broker, sample.client) == ["local.*"]
    assert broker.config.read_text().startswith(CONFIG)
    pointer = entries(file)["local"]
    assert pointer["command"] == str(BIN / "substrate")
    assert pointer["args"] == ["stdio", "--as", sample.client, "--server", "local", "--home", str(broker.home)]
    assert entries(file).get("off") == original.get("off")
    assert sorted(COMMENTS.findall(file.read_text())) == sorted(COMMENTS.findall(sample.text))

    remark = f"{'#' if sample.client == 'codex' else '//'} Added since\n"
    file.write_text(remark + file.read_text())
    broker.run("import", "--undo", file, "--yes")
    assert file.read_text().startswith(remark)
    assert parse(file.read_text(), file).data == parse(sample.text, file).data
    assert sorted(COMMENTS.findall(file.read_text())) == sorted(COMMENTS.findall(sample.text))
    assert (broker.config.read_text(), rights(broker, sample.client)) == (CONFIG, [])


def test_encoding_mode_and_link_are_kept_twice_is_harmless_and_undo_is_exact(broker, tmp_path):
    saved = SAMPLES["vscode"].text.replace("\n", "\r\n").encode("utf-16")
    target = write(tmp_path / "dotfiles" / "mcp.json", saved)
    target.chmod(0o640)
    file = tmp_path / "mcp.json"
    file.symlink_to(target)
    assert Path(broker.json("import", file, "--yes")["backup"]).read_bytes() == saved
    after, config = file.read_bytes(), broker.config.read_text()
    assert after.startswith(saved[:60]) and "\n" not in after.decode("utf-16").replace("\r\n", "")
    assert file.is_symlink() and target.stat().st_mode & 0o777 == 0o640

    assert broker.json("import", file, "--yes")["planned"] == []
    assert (file.read_bytes(), broker.config.read_text()) == (after, config)
    broker.run("import", file, "--undo", "--yes")
    assert file.read_bytes() == saved
    assert "no import" in broker.run("import", file, "--undo", "--yes", status=1).stderr


@pytest.mark.slow
def test_nothing_changes_without_consent(broker, tmp_path):
    file = SAMPLES["cursor"].write(tmp_path)

    def answer(text):
        ours, theirs = pty.openpty()
        os.write(ours, text)
        command = [BIN / "substrate", "import", file]
        done = subprocess.run(command, env=broker.env, stdin=theirs, capture_output=True, timeout=PATIENCE)
        os.close(ours), os.close(theirs)
        return done.returncode

    assert '"TOKEN": "${TOKEN}"' in broker.run("import", file, "--dry-run").stdout
    assert "--yes" in broker.run("import", file, status=2).stderr
    assert answer(b"n\n") == 1
    assert (file.read_text(), broker.config.read_text()) == (SAMPLES["cursor"].text, CONFIG)
    assert answer(b"y\n") == 0
    assert "stdio" in entries(file)["local"]["args"]


def test_a_server_that_does_not_start_stays_with_the_client_until_it_does(broker, tmp_path):
    keyless = {
        "command": "sh",
        "args": ["-c", 'test $KEY = right && exec "$@"; echo Bad key >&2', "sh", *words_of(unruly())],
    }
    keyless["env"] = {"KEY": "wrong"}
    servers = {
        "good": unruly(),
        "absent": {"command": "no-such-program"},
        "keyless": keyless,
        "odd": {"type": "ws", "url": "ws://x"},
    }
    file = write(tmp_path / ".mcp.json", {"mcpServers": servers})
    result = broker.json("import", file, "--yes", "--agent", "patient", status=1)
    assert result["moved"] == ["good"] and "Bad key" in result["failed"]["keyless"] and "odd" in result["staying"]
    assert "`no-such-program` was not found" in result["failed"]["absent"] and rights(broker, "patient") == ["good.*"]
    left = json.loads(file.read_text())["mcpServers"]
    assert (left["keyless"], left["odd"]) == (servers["keyless"], servers["odd"])

    broker.configure(broker.config.read_text().replace("KEY: wrong", "KEY: right"))
    assert broker.json("import", file, "--yes", status=1)["moved"] == ["keyless"]
    assert rights(broker, "patient") == ["good.*", "keyless.*"]
    assert "keyless stays" in broker.run("import", file, "--undo", "--yes").stdout
    assert json.loads(file.read_text()) == {"mcpServers": servers}


def test_a_taken_name_gets_a_suffix_and_a_server_that_two_files_share_outlives_one_undo(broker, tmp_path):
    servers = {"mine": unruly(), "Brave Search": unruly()}
    first, second = (write(tmp_path / name, {"mcpServers": servers}) for name in (".mcp.json", "b/.mcp.json"))
    for file in (first, second):
        result = broker.json("import", file, "--yes", "--agent", "sharer", "--workspace", tmp_path)
        assert result["moved"] == ["mine-claude-code", "Brave-Search"]
    assert list(entries(first)) == ["mine", "Brave Search"]
    broker.run("import", first, "--undo", "--yes")
    assert broker.client("sharer").call("Brave-Search.echo", {"a": 1}).value == {"a": 1}
    broker.run("import", second, "--undo", "--yes")
    assert (broker.config.read_text(), rights(broker, "sharer")) == (CONFIG, [])


def test_an_included_file_can_be_imported_and_its_servers_keep_their_names(broker, tmp_path):
    file = SAMPLES["cursor"].write(tmp_path)
    broker.configure(f"include: [{file}]\n")
    broker.run("reload")
    assert broker.json("import", file, "--yes")["moved"] == ["local"]
    assert broker.json("reload")["warnings"] == []
    assert list(load_config(broker.config).sections["mcpServers"]) == ["local"]


def test_an_import_that_is_refused_half_way_leaves_both_files_as_they_were(broker, tmp_path):
    file = SAMPLES["cursor"].write(tmp_path)
    broker.enrol("clerk", "admin.status", "admin.agent_list")
    broker.run("import", file, "--yes", "--as", "clerk", status=1)
    assert (file.read_text(), broker.config.read_text()) == (SAMPLES["cursor"].text, CONFIG)
    assert "--agent" in broker.run("import", file, "--yes", "--agent", "operator", status=1).stderr


@pytest.mark.slow
def test_an_import_or_an_undo_starts_a_broker_and_the_file_comes_back_even_if_none_will_start(serve):
    broker = serve(start=False, env=ENVIRONMENT)
    file, home = SAMPLES["cursor"].write(broker.folder), Home(broker.home)
    assert "+ local" in broker.run("import", file, "--dry-run").stdout
    assert "--yes" in broker.run("import", file, status=2).stderr
    assert not broker.home.exists()
    broker.home.mkdir(mode=0o700)
    broker.config = write(home.config, "grpc: 127.0.0.1:0\nhttp: 127.0.0.1:0\n")
    try:
        assert broker.run("import", file, "--yes").stdout.count("+ local") == 1
        assert "stdio" in entries(file)["local"]["args"]
        assert autostart.stop(home)
        home.broker_key.rename(kept := broker.folder / "key")
        home.broker_key.write_text("damaged")
        assert "keeps its rights" in broker.run("import", file, "--undo", "--yes").stdout
        assert file.read_text() == SAMPLES["cursor"].text
        kept.replace(home.broker_key)
        broker.run("import", file, "--undo", "--yes")
        assert rights(broker, "cursor") == []
    finally:
        autostart.stop(home)


@pytest.mark.parametrize(
    "entry",
    [
        {"command": "x", "args": ["--api-key", "hunter2"]},
        {"command": "x", "args": ["-e", "DB_PASSWORD=hunter2"]},
        {"command": "x", "args": ["postgres://me:hunter2@db/shop"]},
        {"command": "x", "args": ["mcp-remote", "https://example.com/mcp?k=hunter2"]},
        {"command": "x", "args": ["--header", "Authorization: Bearer hunter2"]},
        {"command": "sh", "args": ["-c", "server --token hunter2"]},
        {"command": "x", "args": ["sk-live-hunter2-0123456789abcdef", "${A:-hunter2}"]},
        {"command": "x", "env": {"ANYTHING": "hunter2", "B": "${B:-hunter2}"}},
        {"url": "https://example.com/mcp", "oauth": {"client_id": "me", "client_secret": "hunter2"}},
        {"url": "https://example.com/mcp?k=hunter2", "headers": {"X": "hunter2 ${A}"}},
    ],
)
def test_the_preview_shows_no_secret(entry):
    assert "hunter2" not in json.dumps(masked(entry))


def test_a_toml_comment_stays_with_the_table_that_it_describes():
    text = '[mcp_servers.a]\nargs = [\n  "x",  # Why\n]\n[mcp_servers.a.env]\nA = "#b"\n\n# About z\n[z]\n'
    changed = parse(text, Path("config.toml")).changed(("mcp_servers", "a"), {"args", "env"}, {"command": "y"})
    assert changed.replace("\n\n", "\n") == '# Why\n[mcp_servers.a]\ncommand = "y"\n# About z\n[z]\n'
