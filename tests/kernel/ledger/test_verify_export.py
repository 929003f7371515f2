import json
from base64 import b64decode, b64encode
from hashlib import sha256

import pytest

from substrate_identity import Key, PublicKey


@pytest.fixture
def verify(history, auditor):
    def run(lines, *args, status=1):
        (auditor.folder / "export.jsonl").write_text("".join(f"{line}\n" for line in lines))
        done = auditor.run("audit", "verify", "export.jsonl", "--did", history.broker.did, *args, status=status)
        return done.stderr if status else done.stdout

    return run


def test_an_export_verifies_with_only_the_did(history, verify):
    said = verify(history.lines, "--checkpoint", history.last_checkpoint, "--receipt", history.last_call, status=0)
    assert f"The ledger is intact: {history.size} entries" in said


def forge_payload(line):
    fields = json.loads(line)
    payload = b64decode(fields["payload"]).replace(b"succeeded", b"failed")
    return json.dumps(fields | {"state": "failed", "payload": b64encode(payload).decode()})


@pytest.mark.parametrize(
    "edit",
    [
        pytest.param(lambda line: line.replace("shop.price", "shop.other"), id="a readable field"),
        pytest.param(lambda line: line.replace("{", '{"approved":true,', 1), id="an added field"),
        pytest.param(lambda line: line.replace("{", '{"agent":"mallory",', 1), id="a repeated key"),
        pytest.param(lambda line: line.replace('"position":', '"position":9'), id="the position"),
        pytest.param(forge_payload, id="the signed bytes too"),
    ],
)
def test_an_edited_line_is_named(history, verify, edit):
    lines, number = history.lines, history.line_of(history.victim)
    lines[number] = edit(lines[number])
    said = verify(lines)
    assert history.names_victim("edited", said)
    assert f"line {number + 1}" in said


def renumbered(lines):
    positions = iter(range(len(lines)))
    for fields in map(json.loads, lines):
        yield json.dumps(fields | {"position": next(positions)} if "position" in fields else fields)


def test_a_removed_line_is_named_though_the_rest_was_renumbered(history, verify):
    lines = history.lines
    del lines[history.line_of(history.victim)]
    assert history.names_victim("removed", verify(renumbered(lines)))


def test_swapped_lines_are_named_though_they_were_renumbered(history, verify):
    lines, number = history.lines, history.line_of(history.victim)
    lines.insert(number + 1, lines.pop(number))
    assert history.names_victim("reordered", verify(renumbered(lines)))


def test_an_export_cut_at_either_end_does_not_pass(history, verify):
    lines = history.lines
    last_seal = max(number for number, line in enumerate(lines) if json.loads(line)["kind"] == "seal")
    assert f"Entry {history.size - 1} and all after it are missing" in verify(lines[:last_seal])
    assert "cut off" in verify([*lines[:-1], lines[-1][:100]])
    assert "start was cut off" in verify(lines[1:])


def test_another_brokers_did_does_not_pass(history, auditor):
    stranger = Key.generate().did
    said = auditor.run("audit", "verify", history.export, "--did", stranger, status=1).stderr
    assert f"not signed by {stranger}" in said


def test_what_is_not_an_export_a_checkpoint_or_a_receipt_is_a_bad_file(history, verify):
    assert "it is empty" in verify([], status=2)
    assert "not an export" in verify(["id,agent", "1,bob"], status=2)
    assert "not a checkpoint" in verify(history.lines, "--checkpoint", history.last_call, status=2)
    assert "holds no receipt" in verify(history.lines, "--receipt", history.last_checkpoint, status=2)


def test_files_saved_on_windows_read_the_same(history, auditor):
    for path in (history.export, history.last_checkpoint, history.last_call):
        text = "\n" + path.read_text(encoding="utf-8").replace("\n", "\n\n")
        (auditor.folder / path.name).write_text(text, encoding="utf-16", newline="\r\n")
    saved = ["--checkpoint", history.last_checkpoint.name, "--receipt", history.last_call.name]
    report = auditor.json("audit", "verify", history.export.name, "--did", history.broker.did, *saved)
    assert (report["size"], report["checkpoints"], report["receipts"]) == (history.size, 1, 1)


def test_a_receipt_verifies_alone_unless_what_is_beside_it_was_edited(history, auditor):
    call = json.loads(history.last_call.read_text())
    (auditor.folder / "bare.json").write_text(json.dumps(call["receipt"]))
    (auditor.folder / "edited.json").write_text(json.dumps(call).replace("costs 3", "costs 4"))
    command = ["audit", "verify", "--did", history.broker.did, "--receipt"]
    assert auditor.json(*command, "bare.json")["id"] == call["id"]
    assert "the result beside it" in auditor.run(*command, "edited.json", "--alone", status=1).stderr


def test_a_checkpoint_may_be_cosigned_but_not_edited(history, auditor, verify):
    note = history.last_checkpoint.read_text(encoding="utf-8")
    (auditor.folder / "cosigned").write_text(f"{note}— witness.example {'A' * 92}\n", encoding="utf-8")
    (auditor.folder / "edited").write_text(note.replace(f"\n{history.size}\n", "\n1\n"), encoding="utf-8")
    assert "agrees with: 1" in verify(history.lines, "--checkpoint", "cosigned", status=0)
    assert "changed after the broker signed it" in verify(history.lines, "--checkpoint", "edited", status=2)


def test_the_documented_formats_are_enough_to_verify_an_export_and_its_checkpoint(history):
    key, leaves = PublicKey.from_did(history.broker.did), []
    for line in map(json.loads, history.lines):
        payload, signature = b64decode(line["payload"]), b64decode(line["signature"])
        kind = f"application/vnd.substrate.{line['kind']}.v1+json".encode()
        signed = b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)
        key.ed25519.verify(signature, signed)
        if "position" in line:
            leaves.append(sha256(b"\0" + signed + signature).digest())
    while len(leaves) > 1:
        pairs = [leaves[start : start + 2] for start in range(0, len(leaves), 2)]
        leaves = [sha256(b"\1" + pair[0] + pair[1]).digest() if pair[1:] else pair[0] for pair in pairs]

    text, signature_line = history.last_checkpoint.read_bytes().split(b"\n\n")
    name = f"substrate/{key.did}".encode()
    assert text == b"%b\n%d\n%b" % (name, history.size, b64encode(leaves[0]))
    signature = b64decode(signature_line.removeprefix("— ".encode() + name + b" "))
    assert signature[:4] == sha256(name + b"\n\1" + key.raw).digest()[:4]
    key.ed25519.verify(signature[4:], text + b"\n")
