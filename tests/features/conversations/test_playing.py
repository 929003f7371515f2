"""Conversations through the SDK and the CLI, beside the broker's other features."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import substrate
from tests.features.conversations.support import Player, write
from tests.harness import PATIENCE, eventually

SECRETIVE = """
protocol: secretive
roles: {teller: 1, other: 1}
vars:
  reserve: {input: {type: string}, seen_by: []}
  kept: {initial: "", seen_by: []}
  latest: {initial: none}
start: telling
states:
  telling:
    deadline: {after: 10m, to: failed}
    moves:
      tell: {by: teller, seen_by: [], set: {kept: body}, to: judging}
      bid: {by: [teller, other], sealed: true, set: {latest: body}, optional: true, times: 100, repeatable: true}
      nag: {by: teller, optional: true, times: 3}
      ask: {by: [teller, other], optional: true, times: 100, repeatable: true}
  judging:
    deadline: {after: 10m, to: failed}
    judge: {call: court.ponder, with: {text: vars.kept}, to: finished}
  finished: {end: success, result: "'settled'"}
  failed: {end: failure}
"""
AUCTION = """
protocol: auction
roles: {seller: 1, bidder: 1}
start: bidding
no_progress: {after: 1}
states:
  bidding:
    tell: {latest: last.nag.body}
    deadline: {after: 10m, to: closed}
    moves:
      bid: {by: bidder, sealed: true, optional: true, times: 2}
      nag: {by: seller, optional: true, times: 2}
  closed: {end: success}
"""


def config(folder):
    return {
        "protocols": [write(folder, "secretive", SECRETIVE), write(folder, "auction", AUCTION)],
        "functions": {"court": Path(__file__).with_name("slow_judges.py")},
        "agents": {"referee": {"allow": ["court.ponder"]}},
        "filters": [{"name": "addresses", "tools": "substrate.*", "find": "email", "then": "redact"}],
        "rules": [
            {"name": "polite", "tools": "substrate.conversation_move", "when": "args.move == 'rant'", "then": "deny"}
        ],
    }


@pytest.fixture(scope="module")
def broker(serve_for_module, tmp_path_factory):
    return serve_for_module(config(tmp_path_factory.mktemp("protocols")))


@pytest.fixture
def pair(broker):
    return Player(broker, "ann"), Player(broker, "bob")


def secretive(opener, teller, other):
    return opener.open("secretive", {"teller": teller, "other": other}, input={"reserve": "the-reserve"})


def all_shown(player, id):
    refusal = player.refused(id, "nothing").to_json()
    listed = player.ask("list", ended=True)
    return json.dumps([player.brief(id), player.ask("transcript", id=id)["entries"], listed, refusal])


def test_agents_loop_over_their_turns_until_the_end(pair):
    author, reviewer = pair
    review = author.client.conversations.open("review", {"author": author.name, "reviewer": [reviewer.name]})

    def judge():
        for turn in reviewer.client.conversations.next_turn(PATIENCE).conversation:
            turn.move("accept") if turn.last("submit")["text"] == "B" else turn.move("revise", {"comment": "No."})

    with ThreadPoolExecutor() as pool:
        judging = pool.submit(judge)
        for turn, text in zip(review, "AB", strict=True):
            assert [*turn.moves] == ["submit"] and turn.move("submit", {"text": text}) is None
        judging.result(PATIENCE)
    assert review.outcome().result == {"text": "B"}
    assert [one["id"] for one in reviewer.client.conversations.list(ended=True)] == [review.id]
    assert (author.client.conversations.list(), author.client.conversations.next_turn(0)) == ([], None)


@pytest.mark.anyio
async def test_a_turn_that_is_let_pass_comes_once_and_its_deadline_replays(broker, pair):
    async with substrate.AsyncClient(pair[0].name, home=broker.home) as client:
        roles = {"author": pair[0].name, "reviewer": pair[1].name}
        review = await client.conversations.open("review", roles, deadlines={"drafting": 2})
        (turn,) = [turn async for turn in review]
        with pytest.raises(substrate.CallError, match="has ended"):
            await turn.move("submit", {"text": "Late"})
        assert (await review.outcome()).awaited == [pair[0].name]
        assert substrate.verify_transcript(await review.transcript(), broker.did).replayed


def test_optional_turns_are_given_on_request_and_a_long_transcript_comes_whole(broker, pair):
    talk = pair[1].client.conversations.join(secretive(pair[0], *pair))
    assert [*next(talk.turns(optional=True)).moves] == ["bid", "ask"] and talk.outcome(0) is None
    with ThreadPoolExecutor(8) as pool:
        [*pool.map(lambda number: pair[number % 2].move(talk.id, "ask", number), range(200))]
    verified = substrate.verify_transcript(
        broker.client().conversations.join(talk.id).transcript(whole=True), broker.did
    )
    assert (verified.entries, verified.replayed, verified.outcome) == (201, True, None)


def test_importing_the_sdk_loads_no_referee():
    code = "import sys, substrate; sys.exit(any(n.startswith(('substrate.conv', 'pydantic')) for n in sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], timeout=PATIENCE).returncode == 0


def test_a_person_plays_a_role_by_hand(broker, pair):
    def run(who, *args, **options):
        return broker.run("conversation", *args, "--as", who.name, **options)

    ann, bob = pair
    roles = "--role", f"author={ann.name}", "--role", f"reviewer={bob.name}"
    id = run(ann, "open", "review", *roles, "--goal", "A poem", "--deadline", "reviewing=5m").stdout.strip()
    assert f"move {id} submit JSON --turn 1 --as {ann.name}" in run(ann, "wait").stdout
    assert f"Waiting for {ann.name}" in run(bob, "wait", id, "--timeout", "0", status=1).stdout
    assert "JSON must fit" in run(ann, "move", id, "submit", '"Roses"', status=1).stderr
    assert "is not JSON" in run(ann, "move", id, "submit", "Roses", status=2).stderr
    run(ann, "move", id, "submit", "-", input=json.dumps({"text": "Roses\x1b[2J\nEnded in success"}))
    shown = run(bob, "show", id).stdout
    assert "Roses\\x1b[2J\n        Ended in success\n" in shown and "Your turn, with 4 minutes left" in shown
    assert id in run(bob, "list").stdout and id in broker.run("conversation", "show", id).stdout
    assert "who opened it" in run(bob, "cancel", id, status=1).stderr
    assert broker.json("conversation", "cancel", id)["outcome"]["cause"] == "cancelled"
    assert "Ended in failure" in run(ann, "wait", id, "--end", status=1).stdout
    assert "--role cannot be" in run(ann, "open", "review", "--role", "author", status=2).stderr
    (broker.folder / "own.json").write_text(run(bob, "transcript", id).stdout)
    assert broker.json("conversation", "verify", "own.json")["replayed"]


def test_private_moves_variables_and_verdicts_reach_nobody_else(broker, pair):
    teller, other, opener = *pair, Player(broker, "opener")
    id = secretive(opener, teller, other)
    told = teller.client.call("substrate.conversation_move", {"id": id, "move": "tell", "body": "the-secret"})
    assert other.outcome(id)["result"] == "settled"
    whole = broker.client().conversations.join(id).transcript(whole=True)
    judged = json.loads(whole["entries"][-1]["entry"])["event"]
    assert judged["verdict"] == {"about": "the-secret"} and substrate.verify_transcript(whole, broker.did).replayed
    assert "the-reserve" not in all_shown(teller, id) + all_shown(other, id)
    assert "verdict" not in all_shown(teller, id)
    for player in (other, opener):
        assert "the-secret" not in all_shown(player, id)
        for call in (told.id, judged["call"]):
            assert player.client.call("substrate.call_get", {"id": call}, check=False).error.reason == "NOT_FOUND"
    assert other.client.call("substrate.call_get", {"id": id}, check=False).error.reason == "NOT_FOUND"


@pytest.mark.parametrize("cause", ["cancelled", "no_progress"])
def test_cutting_a_turn_short_opens_no_sealed_move(pair, cause):
    opener, bidder = pair
    bidder.move(id := opener.open("auction", {"seller": opener, "bidder": bidder}), "bid", "the-bid")
    if cause == "cancelled":
        opener.ask("cancel", id=id)
    else:
        for _ in range(2):
            opener.move(id, "nag", "Well?")
        bidder.move(id, "bid", "the-bid")
    assert opener.outcome(id)["cause"] == cause
    assert ["the-bid" in all_shown(one, id) for one in pair] == [False, True]


def test_a_fact_that_cannot_be_worked_out_is_not_passed_off_as_null(pair):
    seller, bidder = pair
    id = seller.open("auction", {"seller": seller, "bidder": bidder})
    assert "cannot be worked out" in bidder.brief(id)["unknown"]["latest"]
    seller.move(id, "nag", None)
    brief = bidder.brief(id)
    assert brief["facts"] == {"latest": None} and "unknown" not in brief


def test_rules_and_filters_hold_for_moves_and_a_redacted_one_is_attested(broker, pair):
    id = pair[0].open("review", {"author": pair[0], "reviewer": pair[1]}, goal="Write to bob@example.com")
    assert "polite" in str(pair[0].refused(id, "rant").to_json())
    pair[0].move(id, "submit", {"text": "From ada@example.com"})
    assert "@example.com" not in all_shown(pair[1], id)
    verified = substrate.verify_transcript(pair[1].client.conversations.join(id).transcript(), broker.did)
    assert verified.replayed and [(one.signed, one.attested) for one in verified.speakers] == [(0, 2)]


@pytest.mark.parametrize(("action", "reason"), [("pause", "PAUSED"), ("revoke", "REVOKED")])
def test_an_agent_that_is_stopped_while_it_waits_is_told_nothing_more(broker, pair, action, reason):
    id = pair[0].open("review", {"author": pair[0], "reviewer": pair[1]}, deadlines={"reviewing": 1})
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(pair[1].turn, id)
        pair[1].brief(id)  # on the same connection, and so after it
        broker.run("agent", action, pair[1].name)
        pair[0].move(id, "submit", {"text": "After"})
        assert waiting.exception(PATIENCE).reason == reason
    assert pair[0].outcome(id)["awaited"] == [pair[1].name]


def test_a_judge_that_a_crash_cuts_off_is_not_called_again_and_lets_nothing_through(serve, new_store, tmp_path):
    broker = serve(config(tmp_path), store=new_store())
    teller, judges = Player(broker, "teller"), "SELECT state FROM calls WHERE tool = 'court.ponder'"
    teller.move(id := secretive(teller, teller, Player(broker, "other")), "tell", "slowly")
    eventually(lambda: broker.sql(judges))
    broker.kill()
    talk = broker.start().client(teller.name).conversations.join(id)
    assert (talk.outcome(PATIENCE).cause, broker.sql(judges)) == ("judge_failed", [("unknown",)])
    assert substrate.verify_transcript(
        broker.client().conversations.join(id).transcript(whole=True), broker.did
    ).replayed


def test_pruning_takes_ended_conversations_and_a_copied_store_carries_on_the_rest(serve, postgres):
    broker = serve({"retention": {"content": "1s"}}, store=None)
    author, reviewer = Player(broker, "author"), Player(broker, "reviewer")
    ended, running = (author.open("review", {"author": author, "reviewer": reviewer}) for _ in range(2))
    author.move(running, "submit", {"text": "Kept"})
    author.ask("cancel", id=ended)
    eventually(lambda: broker.admin("store_prune") and len(author.ask("list", ended=True)["conversations"]) == 1)
    assert broker.sql("SELECT DISTINCT conversation FROM conversation_entries") == [(running,)]
    broker.stop()
    broker.run("store", "copy", url := postgres.new_store())
    broker.args += ["--store", url]
    review = broker.start().client(reviewer.name).conversations.join(running)
    assert review.move("accept").result == {"text": "Kept"}
    assert substrate.verify_transcript(broker.client().conversations.join(running).transcript(whole=True), broker.did)
    broker.run("audit", "verify")
