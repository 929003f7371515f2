"""After an import: what `doctor` notices, what importing again mends, and what becomes of the imports of 0.1.0."""

import json
import shutil

import pytest

from substrate.adapter import Home
from substrate.daemon.config import load_config
from substrate_adapters.mcp.clients.importer.record import Record, digest
from tests.adapters.mcp.clients.importing import CONFIG, launch, rights
from tests.adapters.mcp.clients.samples import write
from tests.adapters.mcp.upstream.support import unruly
from tests.harness import BIN

pytestmark = [pytest.mark.usefixtures("commands_in_this_process"), pytest.mark.slow]

WHERE = ("mcpServers", "a")


def findings(broker, status=0):
    found = broker.json("doctor", status=status)["findings"]
    return [(one["level"], one["message"]) for one in found if one["check"] == "imports"]


def edit(file, **servers):
    write(file, {"mcpServers": json.loads(file.read_text())["mcpServers"] | servers})


def imported_by_0_1_0(broker, file, server, copy, *, client, agent, edits=None):
    """Leave the client's file, the config and the record as that release did."""
    saved = write(file, {"mcpServers": {"a": server}}).read_bytes()
    args = ["stdio", "--as", agent, "--server", "a", "--home", str(broker.home)]
    write(file, {"mcpServers": {"a": {"command": str(BIN / "substrate"), "args": args}}})
    folder = broker.home / "imports" / digest(bytes(file))[:16]
    move = {"where": WHERE, "name": "a", "entry": copy, "reach": server, "ours": True, "agent": agent, "granted": True}
    record = {"file": str(file), "client": client, "config": str(broker.config), "moves": [move]}
    backup = write(folder / f"1-{file.name}", saved)
    write(folder / "record.json", record | {"backup": str(backup), "written": digest(file.read_bytes())})
    broker.configure(f"{CONFIG}  a: {json.dumps(copy | (edits or {}))}\n")
    broker.admin("reload")
    broker.enrol(agent, "a.*")
    return saved


def test_an_import_of_0_1_0_is_undone_as_it_is(broker, tmp_path):
    file, server = tmp_path / ".mcp.json", unruly(env={"A": "a"})
    saved = imported_by_0_1_0(broker, file, server, server | {"cwd": str(tmp_path)}, client="claude-code", agent="old")
    assert launch(file, WHERE, tmp_path.parent)[1] == str(tmp_path)
    broker.run("import", "--undo", file, "--yes")
    assert (file.read_bytes(), broker.config.read_text(), rights(broker, "old")) == (saved, CONFIG, [])


def test_importing_again_renews_an_import_of_0_1_0_and_keeps_what_the_operator_has_decided(broker, tmp_path):
    file, server = tmp_path / ".roo" / "mcp.json", unruly(env={"KEY": "${env:TOKEN}"})
    copy = unruly(env={"KEY": "${TOKEN}"}, cwd=str(file.parent), exclude_tools=["crash"])
    saved = imported_by_0_1_0(broker, file, server, copy, client="windsurf", agent="older", edits={"pin": False})
    broker.admin("agent_disallow", name="older", allow=["a.*"])
    broker.admin("agent_allow", name="older", allow=["a.whoami"])
    [(level, message)] = findings(broker)
    assert level == "warning" and "0.1.0 imported a" in message and f"`substrate import {file}`" in message

    assert "Updated a. Restart Roo Code." in broker.run("import", file, "--yes").stdout
    _, folder, variables = launch(file, WHERE, tmp_path.parent, values={"${env:TOKEN}": "the client's"})
    assert (folder, variables["KEY"]) == (str(tmp_path.parent), "the client's")
    entry = load_config(broker.config).sections["mcpServers"]["a"]
    assert (entry.pin, entry.exclude_tools, entry.default_cwd) == (False, ("crash",), str(tmp_path))
    assert rights(broker, "older") == ["a.whoami"]
    assert [level for level, _ in findings(broker)] == ["ok"]
    assert broker.json("import", file, "--yes")["planned"] == []
    broker.run("import", "--undo", file, "--yes")
    assert file.read_bytes() == saved


def test_a_copy_that_the_operator_has_confined_is_not_given_a_sessions_variables(broker, tmp_path):
    file, server = tmp_path / ".cursor" / "mcp.json", unruly(env={"A": "a"})
    copy = server | {"cwd": str(tmp_path)}
    imported_by_0_1_0(broker, file, server, copy, client="cursor", agent="oldest", edits={"launcher": ["env"]})
    config = broker.config.read_text()
    broker.run("import", file, "--yes")
    assert broker.config.read_text() == config
    assert [level for level, _ in findings(broker)] == ["ok"]


def test_doctor_names_a_server_that_was_added_since_until_it_is_moved(broker, tmp_path):
    odd = {"type": "ws", "url": "ws://127.0.0.1:9"}
    file = write(tmp_path / ".cursor" / "mcp.json", {"mcpServers": {"a": unruly(), "odd": odd}})
    broker.run("import", file, "--yes")
    assert [level for level, _ in findings(broker)] == ["ok"]
    edit(file, later=unruly("x"), off=unruly(disabled=True))
    [(level, message)] = findings(broker)
    assert level == "warning" and "mcpServers.later: it was added since the import" in message
    assert broker.json("import", file, "--yes")["moved"] == ["later"]
    assert [level for level, _ in findings(broker)] == ["ok"]


@pytest.mark.parametrize("gone", ["program", "python", "copy"])
def test_doctor_names_a_pointer_that_leads_nowhere_and_importing_again_mends_it(broker, tmp_path, gone):
    file = write(tmp_path / ".cursor" / "mcp.json", {"mcpServers": {"a": unruly()}})
    broker.run("import", file, "--yes")
    program = tmp_path / "old" / "substrate"
    if gone == "python":
        write(program, f"#!{tmp_path}/python3.10\n").chmod(0o755)
    if gone == "copy":
        broker.configure(CONFIG)
    else:
        edit(file, a=json.loads(file.read_text())["mcpServers"]["a"] | {"command": str(program)})
    [(level, message)] = findings(broker, status=1)
    cause = {"program": f"{program} is gone", "python": "python3.10 is gone", "copy": "does not have"}[gone]
    assert level == "broken" and cause in message
    broker.run("import", file, "--yes")
    assert launch(file, WHERE, tmp_path)[1] == str(tmp_path)


def test_the_import_of_a_project_that_was_deleted_can_be_undone(broker, tmp_path):
    file = write(tmp_path / "project" / ".mcp.json", {"mcpServers": {"a": unruly()}})
    broker.run("import", file, "--yes")
    shutil.rmtree(file.parent)
    assert f"`substrate import --undo {file}`" in findings(broker)[0][1]
    broker.run("import", "--undo", file, "--yes")
    assert (broker.config.read_text(), Record.all(Home(broker.home)), file.exists()) == (CONFIG, [], False)
