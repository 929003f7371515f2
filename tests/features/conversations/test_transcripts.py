"""Transcripts of a real broker, as they are and after someone has been at them."""

import json
from base64 import b64decode
from copy import deepcopy
from functools import reduce
from pathlib import Path

import pytest

import substrate
from substrate.base.home import Home
from substrate.features.conversations.transcript import STATEMENT_TYPE, chain, hash_of
from substrate_identity import Signed
from tests.features.conversations.support import Player, write

PROVED = """
protocol: proved
roles: {worker: 1, boss: 1}
start: working
states:
  working:
    deadline: {after: 10m, to: failed}
    moves:
      done: {by: worker, evidence: lab.run_tests, when: evidence.value.passed, to: judging}
  judging:
    deadline: {after: 10m, to: failed}
    judge:
      call: lab.on_topic
      with: {goal: goal, text: last.done.body}
      to: [{when: verdict.ok, to: finished}, failed]
  finished: {end: success}
  failed: {end: failure}
"""


@pytest.fixture(scope="module")
def broker(serve_for_module, tmp_path_factory):
    return serve_for_module(
        {
            "protocols": [write(tmp_path_factory.mktemp("protocols"), "proved", PROVED)],
            "functions": {"lab": Path(__file__).with_name("judges.py")},
            "agents": {"referee": {"allow": ["lab.on_topic"]}},
        }
    )


def review(broker):
    author, reviewer = Player(broker, "author"), Player(broker, "reviewer")
    id = author.open("review", {"author": author, "reviewer": reviewer}, goal="Café\r\n", deadlines={"*": "10m"})
    author.move(id, "submit", {"text": "One"})
    reviewer.move(id, "revise", {"comment": "More", "words": 1}, turn=2)
    author.move(id, "submit", {"text": "Two"})
    reviewer.move(id, "accept")
    return author.client.conversations.join(id).transcript()


@pytest.fixture(scope="module")
def record(broker):
    return review(broker)


@pytest.fixture(scope="module")
def proved(broker):
    """The worker's copy, and the boss's."""
    worker, boss = Player(broker, "worker", "lab.run_tests"), Player(broker, "boss")
    id = boss.open("proved", {"worker": worker, "boss": boss}, goal="budget")
    worker.client.call("lab.run_tests")
    worker.move(id, "done", "The budget")
    boss.outcome(id)
    return [one.client.conversations.join(id).transcript() for one in (worker, boss)]


def fault(broker, record, **options):
    with pytest.raises(substrate.SubstrateError) as caught:
        substrate.verify_transcript(record, broker.did, **options)
    assert caught.value.reason == "BAD_TRANSCRIPT"
    return caught.value.message


def retold(broker, record, change):
    """What a dishonest broker could sign, after `change(entries, statement)`."""
    entries = [json.loads(one["entry"]) for one in record["entries"]]
    statement = json.loads(b64decode(record["statement"]["payload"]))
    change(entries, statement)
    texts = [json.dumps(entry | {"seq": seq}) for seq, entry in enumerate(entries, 1)]
    statement |= {"entries": len(texts), "head": reduce(chain, (hash_of(text.encode()) for text in texts), "")}
    signed = Signed.by(substrate.load_key(Home(broker.home).broker_key), STATEMENT_TYPE, json.dumps(statement).encode())
    return record | {"statement": signed.to_json(STATEMENT_TYPE), "entries": [{"entry": text} for text in texts]}


def test_a_whole_transcript_replays_to_its_outcome(broker, record):
    verified = substrate.verify_transcript(record, broker.did)
    assert (verified.replayed, verified.entries, verified.outcome["result"]) == (True, 5, {"text": "Two"})
    assert [(one.signed, one.attested) for one in verified.speakers] == [(3, 0), (2, 0)]
    assert substrate.verify_transcript(retold(broker, record, lambda *_: None), broker.did).replayed


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda r: r["entries"][1].update(entry=r["entries"][1]["entry"].replace("One", "Uno")), "was edited"),
        (lambda r: r["entries"].pop(2), "has 4, and the broker signed for 5"),
        (lambda r: r["entries"].pop(), "has 4, and the broker signed for 5"),
        (lambda r: r["entries"].reverse(), "was edited, replaced or moved"),
        (lambda r: r.update(protocol=r["protocol"].replace("majority", "all")), "protocol is not the one"),
        (lambda r: r["statement"].update(payload="e30="), "statement is unsound"),
        *[(lambda r, name=name: r.pop(name), "missing or malformed") for name in ("protocol", "entries", "handovers")],
        (lambda r: r.update(entries=[None, 1, {}, [], {"hash": 2}]), "missing or malformed"),
    ],
)
def test_any_change_to_the_file_is_found(broker, record, change, said):
    change(changed := deepcopy(record))
    assert said in fault(broker, changed)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda e, s: e[1]["event"]["body"].update(text="Uno"), "Entry 2 differs in its body"),
        (lambda e, s: e[2]["event"]["body"].update(words=True), "Entry 3 differs in its body"),
        (lambda e, s: e[2]["event"].update(move="accept"), "Entry 3 differs in its move"),
        (lambda e, s: e[2]["event"].update(turn=None), "Entry 3 differs in its turn"),
        (lambda e, s: e[0]["event"].update(goal="Tea"), "Entry 1 differs in its goal"),
        (lambda e, s: e[0]["event"].update(deadlines={}), "Entry 1 differs in its deadlines"),
        (lambda e, s: e[4]["event"].update(by=e[0]["event"]["by"]), "Entry 5 is put in the mouth of"),
        (lambda e, s: e[2]["call"].update(body=e[4]["call"]["body"]), "Entry 3 has other arguments"),
        (lambda e, s: e[2]["call"].update(signature=e[4]["call"]["signature"]), "nor the broker signed"),
        (lambda e, s: e[2].pop("call"), "Entry 3 is missing or malformed"),
        (lambda e, s: e.insert(3, e[1]), "Entry 4 has the same envelope"),
        (lambda e, s: e.pop(0), "Entry 1 must be the opening"),
        (lambda e, s: e.pop(2), "Entry 3 gives the turn as 3, and the replay 2"),
        (lambda e, s: e.pop(), 'gives the state as "accepted", and the replay "reviewing"'),
        (lambda e, s: e[2].update(then="accepted"), 'Entry 3 gives the next state as "accepted"'),
        (lambda e, s: e[4].update(event={"kind": "elapsed", "at_ms": 1}), "Entry 5 is refused in the replay"),
        (lambda e, s: s["outcome"].update(result={"text": "One"}), "gives the outcome's result"),
        (lambda e, s: s.update(conversation="0" * 32), "Entry 2 differs in its conversation"),
    ],
)
def test_a_false_story_is_found_though_the_broker_signs_it(broker, record, change, said):
    assert said in fault(broker, retold(broker, record, change))


def test_the_keys_of_the_broker_and_of_the_agents_can_be_pinned(broker, record):
    stranger, author = substrate.Key.generate().did, substrate.verify_transcript(record, broker.did).speakers[0]
    assert substrate.verify_transcript(record, broker.did, signers={author.agent: author.did}).replayed
    assert "Entry 1 is signed by" in fault(broker, record, signers={author.agent: stranger})
    assert "has no part in it" in fault(broker, record, signers={"mistyped": stranger})
    assert "names another key" in broker.run(*saved(broker, record), "--did", stranger, status=1).stderr


def test_evidence_comes_with_its_receipt_and_what_it_returned_stays_the_movers(broker, proved):
    own, others = proved
    assert substrate.verify_transcript(own, broker.did).replayed
    assert "passed" not in json.dumps(others["entries"])
    moved = retold(broker, own, lambda e, s: e[1]["event"]["evidence"].update(started_ms=2**41))
    assert "cites another call than its receipt" in fault(broker, moved)
    overruled = retold(broker, own, lambda e, s: e[2]["event"].update(verdict={"ok": False}))
    assert 'and the replay "failed"' in fault(broker, overruled)


def saved(broker, record, encoding="utf-8"):
    text = json.dumps(record, indent=2, sort_keys=True, ensure_ascii=False).replace("\n", "\r\n")
    (broker.folder / "saved.json").write_bytes(text.encode(encoding))
    return "conversation", "verify", "saved.json"


def test_a_copy_with_hidden_entries_verifies_and_says_that_it_was_not_replayed(broker, proved):
    said = broker.run(*saved(broker, proved[1])).stdout
    assert "Not replayed: 1 of its 3 entries" in said and "needs the whole transcript" in said


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_verifies_with_no_broker(broker, record, encoding):
    said = broker.run(*saved(broker, record, encoding), "--did", broker.did, "--home", "nowhere").stdout
    assert "Replayed all 5 entries" in said


def test_a_file_that_is_no_transcript_is_named(broker, record):
    for text, said in ((json.dumps(record)[:500], "cut short"), ("[]", "holds no transcript")):
        (broker.folder / "bad.json").write_text(text)
        assert said in broker.run("conversation", "verify", "bad.json", status=2).stderr


def test_a_transcript_verifies_across_a_rotation_of_the_brokers_key(serve):
    broker = serve()
    old = broker.did
    id = substrate.verify_transcript(review(broker), old).conversation
    broker.stop()
    broker.run("key", "rotate-broker")
    record = broker.start().client().conversations.join(id).transcript(whole=True)
    assert old != broker.did and all(substrate.verify_transcript(record, did).replayed for did in (old, broker.did))
