"""What the command line is given arrives unchanged, and what it prints survives any locale."""

import json
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests import nursery
from tests.harness import PATIENCE

AWKWARD = [
    "one\r\ntwo\rthree\n\x00four\x1a\x00",
    "\ufeffcaf\u00e9 \U0001f44d\r\n",
    "a\x00b\x00",  # which looks like UTF-16
]
ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(store=new_store())


@pytest.fixture(scope="module")
def local(serve_for_module, tmp_path_factory):
    tools = tmp_path_factory.mktemp("tools") / "lab.py"
    tools.write_text("import substrate\n\n@substrate.tool\ndef echo(text: str) -> str:\n    return text\n")
    return serve_for_module({"functions": {"lab": tools}})


def run(broker, *args, input=b"", status=0, env=None):
    """In bytes, since reading the streams as text would hide what is looked for. Returns both outputs."""
    with ExitStack() as stack:
        stdin, stdout, stderr = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(3))
        stdin.write(input)
        stdin.seek(0)
        streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
        process = nursery.launch(args, env=broker.env | (env or {}), cwd=broker.folder, **streams)
        stack.callback(process.kill)
        ended = process.wait(2 * PATIENCE)
        stdout.seek(0)
        stderr.seek(0)
        printed = stdout.read(), stderr.read()
    assert ended == status, printed
    return printed


def test_mail_from_standard_input_arrives_unchanged(broker):
    bob = broker.enrol("bob", "substrate.subscribe:news")
    bob.subscribe("news")
    for text in AWKWARD:
        run(broker, "send", "bob", "-", input=text.encode())
    run(broker, "publish", "news", "-", input=AWKWARD[0].encode())
    assert [message.body for message in bob.receive(mailbox="bob/news")] == AWKWARD[:1]
    lines = run(broker, "receive", "--as", "bob", "--json")[0].splitlines()
    assert [json.loads(line)["body"] for line in lines] == AWKWARD


def test_text_goes_into_memory_and_comes_out_unchanged(broker):
    memory, file = broker.client("operator").memory, broker.folder / "value.txt"
    for number, text in enumerate(AWKWARD):
        file.write_bytes(text.encode())
        run(broker, "memory", "put", f"piped/{number}", "-", "--text", input=text.encode())
        run(broker, "memory", "put", f"saved/{number}", f"@{file}", "--text")
        assert [memory.get(f"{space}/{number}").value for space in ("piped", "saved")] == [text, text]
        assert run(broker, "memory", "get", f"piped/{number}", "--text")[0] == text.encode()


def test_text_that_is_not_utf8_is_refused_and_json_is_still_read_as_an_editor_saved_it(local):
    saved = '{\r\n"name": "caf\u00e9\\r\\n"}\r\n'.encode("utf-16")
    assert b"not UTF-8" in run(local, "send", "operator", "-", input=saved, status=2)[1]
    assert b"not UTF-8" in run(local, "memory", "put", "team/a", "-", "--text", input=b"caf\xe9", status=2)[1]
    run(local, "memory", "put", "team/a", "-", input=saved)
    assert local.client("operator").memory.get("team/a").value == {"name": "caf\u00e9\r\n"}
    assert b"not a string" in run(local, "memory", "get", "team/a", "--text", status=2)[1]


def test_a_result_keeps_its_line_ends_and_a_lone_return_is_shown(local):
    printed = run(local, "call", "lab.echo", json.dumps({"text": "one\r\ntwo\rthree"}))[0]
    assert printed == b"one\r\ntwo\\rthree\n"


def test_an_accent_passes_both_ways_in_an_ascii_locale(local):
    inner = json.dumps({"name": "caf\u00e9 \U0001f44d"}, ensure_ascii=False)
    printed = run(local, "call", "lab.echo", json.dumps({"text": inner}, ensure_ascii=False), env=ASCII)[0]
    assert json.loads(printed.decode("ascii")) == json.loads(inner)


def test_paths_and_options_may_have_accents_in_an_ascii_locale(local):
    (folder := local.folder / "caf\u00e9").mkdir()
    (folder / "lab.py").write_bytes(b"import substrate\n\n@substrate.tool\ndef one() -> int:\n    return 1\n")
    (local.folder / "accented.yaml").write_bytes("functions: {lab: caf\u00e9/lab.py}".encode())
    run(local, "config", "check", "accented.yaml", env=ASCII)
    run(local, "memory", "put", "team/caf\u00e9", "1", env=ASCII)
    assert local.client("operator").memory.get("team/caf\u00e9").value == 1


def test_a_dry_run_of_an_import_shows_an_accent_in_an_ascii_locale(local):
    servers = {"mcpServers": {"notes": {"command": "python3", "args": ["caf\u00e9.py"]}}}
    Path(local.folder, "client.json").write_bytes(json.dumps(servers, ensure_ascii=False).encode())
    printed = run(local, "import", "client.json", "--client", "claude-code", "--dry-run", env=ASCII)[0]
    assert b"caf\\u00e9.py" in printed and b"Nothing was changed" in printed
