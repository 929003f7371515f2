"""The broker gets a new key, and all that it signed and kept under the old one stays good."""

import asyncio
import json
import shutil
import signal
import subprocess
import sys
from base64 import b64decode
from types import SimpleNamespace

import pytest

from substrate import Client, Grant, Key, Receipt, SubstrateError, load_key
from substrate.features.audit import exportfile, remote
from substrate.kernel.ledger.checkpoint import Checkpoint
from substrate.kernel.ledger.records import Record
from substrate.kernel.ledger.verifier import Verifier
from substrate.model.lineage import HANDOVER_TYPE, Handover, Lineage
from substrate.model.receipt import RECEIPT_TYPE
from substrate.store import visiting
from substrate.store.vault import Label, Vault
from substrate_identity import Signed
from tests.harness import PATIENCE, ROOT, eventually

CONFIG = {
    "functions": {"lab": ROOT / "tests" / "lab.py"},
    "rules": [
        {"name": "review", "tools": "lab.mark", "then": "hold"},
        {"name": "trial", "tools": "lab.echo", "when": "has(args.value) && args.value == 0", "then": "deny"}
        | {"mode": "observe"},
    ],
}
LOGIN = Label("test.login", "tickets", "ada", "https://tickets.test/mcp")


def in_vault(broker, key, work):
    async def visit():
        async with visiting(broker.store or str(broker.home / "substrate.db"), read_only=False) as store:
            return await work(Vault(store, key))

    return asyncio.run(visit())


def key_of(broker, name="broker"):
    return load_key(broker.home / "keys" / f"{name}.pem")


@pytest.fixture(scope="module")
def story(serve_for_module, new_store):
    """A broker that was killed with work of every kind under way, rotated twice, and started again."""
    broker = serve_for_module(CONFIG, store=new_store())
    ada, bob = broker.enrol("ada", "lab.*", "substrate.send"), broker.enrol("bob", "substrate.receive", "substrate.ack")
    it = SimpleNamespace(broker=broker, ada=ada, bob=bob, first=key_of(broker), marks=broker.folder / "marks")
    it.token = broker.admin("token_create", name="ada")["token"]
    it.call = ada.call("lab.echo", {"value": 1}, idempotency_key="once")
    it.held = ada.call("lab.mark", {"path": str(it.marks)}, wait=False)
    it.running = ada.call("lab.until", {"gate": str(broker.folder / "never")}, wait=False)
    it.grant = Grant.issue(key_of(broker, "ada"), key_of(broker, "bob").did, "lab.echo", broker=it.first.did)
    ada.send("bob", "signed")
    broker.client(token=it.token).send("bob", "attested")
    (broker.folder / "old.checkpoint").write_text(broker.admin("audit_checkpoint")["checkpoint"])
    (broker.folder / "old.receipt").write_text(json.dumps(it.call.to_json()))
    broker.run("audit", "export", "-o", "joined.jsonl", "--cursor-file", "cursor")
    shutil.copy(broker.folder / "joined.jsonl", broker.folder / "old.jsonl")
    it.refusal = broker.run("key", "rotate-broker", status=1).stderr
    ada.call("lab.echo")  # most likely unsealed as the broker dies
    broker.kill()
    in_vault(broker, it.first, lambda vault: vault.put(LOGIN, b"open sesame"))
    it.rotations = [broker.json("key", "rotate-broker") for _ in range(2)]
    it.announced, it.current = broker.did, key_of(broker)
    it.login = [in_vault(broker, key, lambda vault: vault.get(LOGIN)) for key in (it.first, it.current)]
    broker.start()
    it.handovers = ada.handovers()
    it.lines = list(remote.Export(lambda tool, **arguments: broker.admin(tool.partition(".")[2], **arguments)))
    return it


def test_the_key_is_rotated_only_while_the_broker_is_stopped(story):
    assert "Stop every node" in story.refusal
    first, second = story.rotations
    assert (first["retired"], first["broker"], second["broker"]) == (
        story.first.did,
        second["retired"],
        story.announced,
    )
    assert story.ada.info().broker == story.current.did == story.announced != story.first.did
    assert load_key(story.broker.home / "keys" / f"broker.retired-{story.first.did[-8:]}.pem").did == story.first.did


def test_the_store_and_joined_exports_verify_from_the_first_did_or_the_current_one(story):
    broker, saved = story.broker, ["--checkpoint", "old.checkpoint", "--receipt", "old.receipt"]
    broker.run("audit", "export", "-o", "joined.jsonl", "--cursor-file", "cursor")
    piped = (broker.folder / "joined.jsonl").read_text()
    for source, did in [
        ([], story.first.did),
        (["joined.jsonl"], story.first.did),
        (["/dev/stdin"], story.current.did),
    ]:
        report = broker.json("audit", "verify", *source, "--did", did, *saved, input=piped)
        assert (report["broker"], report["checkpoints"], report["receipts"]) == (story.current.did, 1, 1)
        assert report["retired"] == [rotation["retired"] for rotation in story.rotations]
    assert "give the DID of that time" in broker.run("audit", "verify", "old.jsonl", status=1).stderr


def test_old_entries_and_checkpoints_are_proven_under_the_new_key(story):
    assert "Proven" in story.broker.run("audit", "proof", story.call.id, "--as", "ada").stdout
    assert "Proven" in story.broker.run("audit", "proof", "--checkpoint", "old.checkpoint").stdout


def test_an_old_receipt_verifies_against_the_current_did_with_the_handovers(story):
    assert story.call.verify(story.current.did, handovers=story.handovers)["broker"] == story.first.did
    assert story.ada.call("lab.echo").verify(story.first.did, handovers=story.handovers)["broker"] == story.current.did
    for did, handovers in [
        (story.current.did, []),
        (story.current.did, story.handovers[1:]),
        (Key.generate().did, story.handovers),
    ]:
        with pytest.raises(SubstrateError, match="names another key"):
            story.call.verify(did, handovers=handovers)
    story.broker.run("audit", "handovers", "--as", "bob", "-o", "handovers.json")
    story.broker.run("audit", "verify", "--alone", "--receipt", "old.receipt", "--handovers", "handovers.json")


def test_a_receipt_dated_after_its_keys_retirement_is_false(story):
    late = json.dumps(story.call.receipt.claims | {"time": "2999-01-01T00:00:00.000Z"}).encode()
    receipt = Receipt(late, Signed.by(story.first, RECEIPT_TYPE, late).signature)
    with pytest.raises(SubstrateError, match="was retired"):
        receipt.verify(story.current.did, handovers=story.handovers)


def test_calls_that_were_under_way_end_with_receipts_by_the_new_key(story):
    story.broker.admin("approve", id=story.held.id)
    for call, state in [(story.held, "succeeded"), (story.running, "unknown")]:
        claims = story.ada.wait(call.id, check=False).verify(story.current.did)
        assert (claims["broker"], claims["state"]) == (story.current.did, state)
    assert story.marks.read_text().split() == ["x"]


def test_tokens_grants_idempotency_keys_and_mail_are_carried_over(story):
    assert story.broker.client(token=story.token).call("lab.echo", {"value": 2}).value == 2
    assert story.bob.call("lab.echo", {"value": 3}, grants=story.grant).value == 3
    assert story.ada.call("lab.echo", {"value": 1}, idempotency_key="once").id == story.call.id
    assert [(one.body, one.signed) for one in story.bob.receive()] == [("signed", True), ("attested", False)]


def test_secrets_open_under_the_new_key_alone(story):
    assert (story.login[0], story.login[1].value) == (None, b"open sesame")


def test_a_client_that_pins_the_old_did_is_turned_away(story):
    with (
        Client("ada", home=story.broker.home, broker=story.first.did) as pinned,
        pytest.raises(SubstrateError) as error,
    ):
        pinned.call("lab.echo")
    assert story.current.did in error.value.message


def test_a_backup_from_after_the_rotation_restores(story, serve, new_store):
    story.broker.run("store", "backup", "saved.db")
    other = serve(CONFIG, store=new_store(), start=False)
    shutil.copytree(story.broker.home / "keys", other.home / "keys")
    restored = other.run("store", "restore", story.broker.folder / "saved.db", *other.args)
    assert "The ledger verifies" in restored.stdout


def verify(lines, did):
    verifier = Verifier(Lineage.of(did, exportfile.handovers_in(lines)))
    for reading in exportfile.readings(lines, "the export"):
        verifier.read(reading)
    return verifier.finish()


def resigned(line, key):
    fields = json.loads(line)
    record = Record.sign(key, fields["kind"], json.loads(b64decode(fields["payload"])) | {"broker": key.did})
    return Record(record.kind, record.payload, record.signature, fields.get("position")).to_line()


def test_nothing_that_a_retired_key_signs_after_its_handover_is_accepted(story):
    lines, last_seal = story.lines, max(n for n, line in enumerate(story.lines) if '"kind":"seal"' in line)
    assert verify(lines, story.first.did).broker == story.current.did
    for number in (0, last_seal, len(lines) - 1):
        forged = [*lines[:number], resigned(lines[number], story.first), *lines[number + 1 :]]
        with pytest.raises(SubstrateError, match=f"retired at entry {story.rotations[0]['position']}"):
            verify(forged, story.current.did)
    late = Checkpoint(story.rotations[0]["position"] + 1, bytes(32)).sign(story.first)
    with pytest.raises(SubstrateError, match="was retired"):
        Checkpoint.verified(late, Lineage.of(story.current.did, story.handovers), "It")


def test_an_unsealed_entry_by_a_retired_key_is_named(story):
    verifier = Verifier(Lineage.of(story.current.did, story.handovers))
    with pytest.raises(SubstrateError, match=r"unsealed entry late .* was retired"):
        verifier.read_unsealed(Record.sign(story.first, "note", {"id": "late"}), None)


def test_a_ledger_that_stops_short_of_a_handover_is_not_the_new_keys(story):
    verifier = Verifier(Lineage.of(story.current.did, story.handovers))
    for reading in exportfile.readings(exportfile.file_lines(story.broker.folder / "old.jsonl"), "the export"):
        verifier.read(reading)
    with pytest.raises(SubstrateError, match="all after it are missing"):
        verifier.finish()


def test_a_handover_needs_both_keys_and_its_place_in_the_chain():
    a, b, c = Key.generate(), Key.generate(), Key.generate()

    def envelope(old, new, position):
        return Handover.sign(old, new, id="x", time="t", position=position, root=bytes(32)).signed.to_json(
            HANDOVER_TYPE
        )

    def changed(signer, **claims):
        payload = json.dumps(json.loads(b64decode(ab["payload"])) | claims).encode()
        return Signed.by(signer, HANDOVER_TYPE, payload).to_json(HANDOVER_TYPE)

    ab, bc = envelope(a, b, 3), envelope(b, c, 7)
    assert Lineage.of(b.did, [changed(a), bc]).dids == (a.did, b.did, c.did)
    alone = [changed(b), changed(a, successor=c.did), changed(a, position=4), changed(c, broker=c.did), {}, None]
    for chain in [*([one] for one in alone), [bc, ab], [ab, ab], [ab, envelope(b, c, 3)], [ab, envelope(b, a, 7)]]:
        with pytest.raises(SubstrateError, match="do not verify"):
            Lineage.of(b.did, chain)


def test_the_log_shows_handovers_and_what_an_observing_rule_would_have_stopped(story):
    story.ada.call("lab.echo", {"value": 0})
    table = story.broker.run("audit", "log", "--notes").stdout
    assert (table.count("trial would deny"), table.count("handover")) == (1, 2)


def test_calls_from_before_the_rotation_are_pruned_and_still_never_run_twice(story):
    story.broker.configure(CONFIG | {"retention": {"content": "0.01s"}})
    story.broker.admin("reload")
    assert story.broker.admin("store_prune")["faults"] == []
    again = story.ada.call("lab.echo", {"value": 1}, idempotency_key="once", check=False)
    assert (again.id, again.result) == (story.call.id, None)
    assert "handed over from" in story.broker.run("audit", "verify", "--did", story.current.did).stdout


CRASH = """
import os, sys
from substrate.cli.main import main
from substrate.daemon import rotation
from substrate.base.home import Home

owner, name = {"rotation": rotation, "home": Home}[sys.argv[1]], sys.argv[2]
real = getattr(owner, name)
setattr(owner, name, lambda *args: (real(*args), os._exit(9)))
sys.argv[1:] = ["key", "rotate-broker"]
main()
"""


@pytest.mark.slow
def test_a_rotation_survives_a_crash_after_each_step(serve, new_store):
    broker = serve(store=new_store())
    first = broker.did
    broker.stop()

    def crash(*after):
        assert subprocess.run([sys.executable, "-c", CRASH, *after], env=broker.env, timeout=PATIENCE).returncode == 9
        return load_key(broker.home / "keys" / "broker.next.pem").did

    unused = crash("rotation", "_fresh_key")
    crash("rotation", "reseal")  # within the transaction
    assert broker.sql("SELECT did FROM broker") == [(first,)]
    second = crash("home", "retired_broker_key")  # just after the commit
    assert broker.json("key", "rotate-broker")["broker"] == second != unused
    third = crash("home", "announce")
    assert broker.start().did == key_of(broker).did == third
    assert broker.json("audit", "verify", "--did", first)["retired"] == [first, second]


def test_other_nodes_must_be_stopped_and_then_need_the_new_key(serve, postgres):
    first = serve({"functions": CONFIG["functions"], "timeouts": {"node": "1s"}}, store=postgres.new_store())
    other = serve(beside=first, start=False)
    (other.home / "keys").unlink()
    shutil.copytree(first.home / "keys", other.home / "keys")
    other.start()
    first.stop()
    assert "is running on" in first.run("key", "rotate-broker", status=1).stderr
    assert not (first.home / "keys" / "broker.next.pem").exists()

    other.process.send_signal(signal.SIGSTOP)  # as one that is cut off, it passes for stopped once its lease ends
    try:
        live = "SELECT 1 FROM nodes WHERE expires_ms >= 1000 * EXTRACT(EPOCH FROM now()) - 100"
        eventually(lambda: not first.sql(live))
        first.run("key", "rotate-broker")
    finally:
        other.process.send_signal(signal.SIGCONT)
    eventually(lambda: "key was rotated" in other.log)
    with pytest.raises(SubstrateError) as refused:
        other.client(reconnect=0).call("lab.mark", {"path": str(other.folder / "marks")})
    assert refused.value.retryable
    other.kill()
    assert not (other.folder / "marks").exists()
    assert other.sql("SELECT kind FROM ledger ORDER BY arrival DESC LIMIT 1") == [("handover",)]

    assert (
        "Copy keys/"
        in other.run(
            "serve", other.config, "--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0", *other.args, status=1
        ).stderr
    )
    shutil.copy(first.home / "keys" / "broker.pem", other.home / "keys")
    assert other.start().client().call("lab.echo").verify(first.did)
    other.run("audit", "verify")
