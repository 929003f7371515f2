import json
import os
import pty
import re
import signal
import subprocess

import pytest

from tests.harness import BIN, PATIENCE, eventually


def test_call_prints_the_fields_of_the_contract(broker):
    call = broker.json("call", "lab.echo", '{"value": 9007199254740993}')
    assert call["result"]["structuredContent"] == {"result": 9007199254740993}
    assert (call["state"], call["error"], len(call["id"])) == ("succeeded", None, 32)
    assert call["receipt"]["payloadType"].startswith("application/vnd.substrate.receipt")


def test_arguments_come_from_the_line_a_file_or_standard_input(broker, tmp_path):
    (tmp_path / "args.json").write_text('{\r\n"value": "café"}\r\n', encoding="utf-16")
    assert broker.run("call", "lab.echo", f"@{tmp_path / 'args.json'}").stdout == "café\n"
    assert broker.run("call", "lab.echo", "-", input='\ufeff{"value": "piped"}').stdout == "piped\n"


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["call", "lab.fail", '{"politely": true}'], 1, "TOOL_ERROR"),
        (["call", "lab.ecko"], 1, "Did you mean lab.echo?"),
        (["call", "lab.echo", "{value: 1}"], 2, "is not JSON"),
        (["call", "lab.echo", "@missing.json"], 2, "Cannot read missing.json"),
        (["call", "lab.echo", "--timeout", "soon"], 2, "--timeout: 'soon' is not a duration"),
        (["call", "lab.echo", "--as", "nobody"], 2, "substrate agent add nobody"),
        (["call", "lab.echo", "--url", "http://127.0.0.1:1"], 2, "gRPC address"),
        (["agent", "add", "../escape"], 2, "is not a name"),
        (["agent", "add", "lab"], 1, "A provider is called lab"),
        (["agent", "add", "x", "--allow", "lab"], 1, "you may mean lab.*"),
        (["provider", "restart", "lap"], 1, "There is no provider called lap"),
        (["stats"], 2, "status"),
    ],
)
def test_a_mistake_gets_its_exit_status_and_a_remedy(broker, arguments, status, complaint):
    assert complaint in broker.run(*arguments, status=status).stderr


def test_a_refused_enrolment_leaves_no_key_behind(broker):
    broker.run("agent", "add", "stillborn", "--did", "nonsense", status=1)
    broker.run("agent", "add", "stillborn", "--allow", "nonsense", status=1)
    assert not (broker.home / "keys" / "stillborn.pem").exists()


def test_a_refusal_is_data_with_json_and_shared_options_may_come_first(broker, name):
    broker.enrol(name)
    call = json.loads(broker.run("--as", name, "--json", "call", "lab.echo", status=1).stdout)
    assert (call["state"], call["error"]["reason"]) == ("refused", "NOT_ALLOWED")


def test_with_no_broker_a_command_says_how_to_start_one(serve):
    broker = serve(start=False)
    assert "substrate serve" in broker.run("status", status=1).stderr
    broker.start().kill()
    assert "substrate serve" in broker.run("status", status=1).stderr


def test_a_call_can_be_left_running_listed_and_waited_for(broker, agent, name, gate):
    call_id = broker.run("call", "lab.until", json.dumps({"gate": str(gate)}), "--no-wait", "--as", name).stdout.strip()
    assert [call["id"] for call in broker.json("calls", "list", "--as", name)] == [call_id]
    assert call_id in broker.run("calls", "list").stdout
    gate.touch()
    waited = broker.run("calls", "wait", call_id, "--as", name)
    assert (waited.stdout, waited.stderr) == ("done\n", "progress 0 started\n")
    assert str(gate) in broker.run("calls", "show", call_id).stdout


def test_ctrl_c_cancels_the_call(broker, agent, name, gate, marks):
    arguments = json.dumps({"gate": str(gate), "marks": str(marks)})
    command = [BIN / "substrate", "call", "lab.until", arguments, "--as", name]
    with subprocess.Popen(command, env=broker.env, stderr=subprocess.PIPE, text=True) as cli:
        eventually(marks.read_text)
        cli.send_signal(signal.SIGINT)
        assert "Traceback" not in cli.communicate(timeout=PATIENCE)[1]
    assert [entry["state"] for entry in broker.admin("audit_log", agent=name)["entries"]] == ["cancelled"]


def test_foreign_text_cannot_drive_the_terminal(broker, agent, name):
    hostile = "[red]x\x1b]0;title\x07"
    broker.run("token", "create", name, "--label", hostile)
    shown = broker.run("token", "list").stdout + broker.run("call", "lab.echo", json.dumps({"value": hostile})).stdout
    assert shown.count("[red]x\\x1b]0;title\\x07") == 2


def test_the_shell_can_complete_commands(broker):
    asking = {"_SUBSTRATE_COMPLETE": "complete_bash", "COMP_WORDS": "substrate agent r", "COMP_CWORD": "2"}
    assert broker.run(env=asking).stdout.split() == ["rotate", "resume", "revoke"]


def test_the_log_fits_a_terminal_of_80_columns_with_its_ids_whole(broker, agent, name):
    calls = [agent.call(tool, check=False) for tool in ("lab.echo", "clock.get_current_time")]
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", 0) as screen, os.fdopen(theirs, "wb") as terminal:
        command, env = [BIN / "substrate", "audit", "log", "--agent", name], {"COLUMNS": "80", "TERM": "xterm"}
        subprocess.run(command, env=broker.env | env, stdout=terminal, check=True, timeout=PATIENCE)
        shown = re.sub(r"\x1b\[[\d;]*m", "", screen.read(65536).decode())
    assert max(map(len, shown.splitlines())) <= 80
    assert {calls[0].id, calls[1].id, "clock.get_current_time", "NOT_ALLOWED", name} <= set(shown.split())
