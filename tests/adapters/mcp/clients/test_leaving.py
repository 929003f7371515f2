"""An imported server ends as it would if its client had launched it."""

import sys

import psutil
import pytest

from tests.adapters.mcp.clients.importing import window
from tests.adapters.mcp.clients.samples import SCRIPT, write
from tests.adapters.mcp.upstream.support import is_gone
from tests.harness import eventually

pytestmark = pytest.mark.usefixtures("commands_in_this_process")

WHERE = ("mcpServers", "a")


def imported(broker, folder, script):
    """`script` is for a shell, whose "$@" is a server that exits at the end of its input."""
    entry = {"command": "sh", "args": ["-c", script, "sh", sys.executable, "-S", SCRIPT, "legacy"]}
    file = write(folder / ".mcp.json", {"mcpServers": {"a": entry}})
    broker.run("import", file, "--yes")
    return file


def test_a_client_that_waits_for_it_finds_its_work_saved(broker, tmp_path):
    file = imported(broker, tmp_path, '"$@"; test $SLOW && sleep $SLOW && echo all > saved')
    with window(file, WHERE, tmp_path, variables={"SLOW": "1.5"}):
        pass
    assert (tmp_path / "saved").read_text() == "all\n"


def test_a_client_that_tires_of_waiting_ends_it(broker, tmp_path):
    file = imported(broker, tmp_path, '"$@"; test $STUCK && echo $$ > stuck && exec sleep 60')
    with window(file, WHERE, tmp_path, variables={"STUCK": "yes"}) as (relay, _):
        relay.stdin.close()
        stuck = int(eventually(lambda: (tmp_path / "stuck").exists() and (tmp_path / "stuck").read_text()))
        relay.terminate()
    eventually(lambda: is_gone(stuck))


def test_what_it_detached_for_a_user_outlives_it_but_not_what_it_did_in_the_trial(broker, tmp_path):
    file = imported(broker, tmp_path, 'setsid sleep 60 >/dev/null 2>&1 & echo $! > editor; exec "$@"')
    of_trial = int((tmp_path / "editor").read_text())
    with window(file, WHERE, tmp_path):
        editor = psutil.Process(int((tmp_path / "editor").read_text()))
    try:
        # What is left behind is swept in turn, so once a later trial's is gone, the user's has had its turn.
        (tmp_path / "later").mkdir()
        imported(broker, tmp_path / "later", 'setsid sleep 61 >/dev/null 2>&1 & echo $! > editor; exec "$@"')
        eventually(lambda: is_gone(of_trial) and is_gone(int((tmp_path / "later" / "editor").read_text())))
        assert not is_gone(editor.pid)
    finally:
        editor.kill()
