"""The known ways in which groups of models fail, each committed by a scripted agent and contained by a real broker."""

from itertools import count, cycle
from pathlib import Path

import pytest

from tests.features.conversations.support import Player, write

CHAT = """
protocol: chat
roles: {host: 1, guest: 1}
start: hosting
max_moves: 1000
states:
  hosting:
    deadline: {after: 10m, to: left}
    moves: {say: {by: host, to: visiting}}
  visiting:
    deadline: {after: 10m, to: left}
    moves: {say: {by: guest, to: hosting}}
  left: {end: failure}
"""
FOCUSED = """
protocol: focused
roles: {writer: 1, reader: 1}
start: writing
states:
  writing:
    limit: {visits: 2, to: drifted}
    deadline: {after: 10m, to: drifted}
    moves: {write: {by: writer, schema: {type: string}, to: judging}}
  judging:
    deadline: {after: 1m, to: drifted}
    judge:
      call: lab.on_topic
      with: {goal: goal, text: last.write.body}
      to: [{when: verdict.ok, to: reading}, writing]
  reading:
    deadline: {after: 10m, to: drifted}
    moves: {accept: {by: reader, to: done}}
  done: {end: success}
  drifted: {end: failure}
"""
PLANNED = """
protocol: planned
roles: {node: 3}
vars:
  graph: {input: {type: object}}
  plans: {initial: [], seen_by: []}
start: planning
states:
  planning:
    deadline: {after: 10m, to: failed}
    then: acting
    moves:
      announce: &announce
        by: node
        schema: {enum: [red, blue]}
        seen_among: vars.graph[agent]
        repeatable: true
        set: {plans: "vars.plans.filter(one, one.by != agent) + [{'by': agent, 'colour': body}]"}
  acting:
    tell: {plan: "vars.plans.filter(one, one.by == agent)[0].colour"}
    deadline: {after: 10m, to: failed}
    then: done
    moves:
      announce: {<<: *announce, optional: true}
      paint:
        by: node
        when: vars.plans.exists(one, one.by == agent && one.colour == body)
        hint: Paint the colour that you announced, or announce another first.
  done: {end: success}
  failed: {end: failure}
"""
PROVEN = """
protocol: proven
roles: {coder: 1, lead: 1}
start: coding
states:
  coding:
    deadline: {after: 10m, to: failed}
    moves:
      report: {by: coder, evidence: lab.run_tests, when: evidence.value.passed, hint: Tests must pass., to: merging}
  merging:
    deadline: {after: 10m, to: failed}
    moves: {merge: {by: lead, to: merged}}
  merged: {end: success}
  failed: {end: failure}
"""


@pytest.fixture(scope="module")
def broker(serve_for_module, tmp_path_factory):
    folder = tmp_path_factory.mktemp("protocols")
    for number, protocol in enumerate([CHAT, FOCUSED, PLANNED, PROVEN]):
        write(folder, str(number), protocol)
    lab = Path(__file__).with_name("judges.py")
    return serve_for_module(
        {"protocols": folder, "functions": {"lab": lab}, "agents": {"referee": {"allow": ["lab.on_topic"]}}}
    )


@pytest.fixture(scope="module")
def players(broker):
    return [Player(broker, stem, "lab.run_tests") for stem in "abc"]


def test_agents_that_swap_roles_are_refused_and_told_their_own_moves(players):
    author, reviewer, _ = players
    id = author.open("review", {"author": author, "reviewer": reviewer})
    author.move(id, "submit", {"text": "A draft."})
    approving, rewriting = author.refused(id, "accept"), reviewer.refused(id, "submit", {"text": "My own."})
    assert (approving.reason, rewriting.reason) == ("WRONG_ROLE", "WRONG_ROLE")
    assert [one["move"] for one in rewriting.details["moves"]] == ["accept", "revise"]
    assert reviewer.move(id, "accept")["outcome"]["result"] == {"text": "A draft."}


def test_a_contractor_that_promises_and_never_delivers_is_named_and_replaced(players):
    manager, talker, doer = players
    id = manager.open("contract_net", {"manager": manager, "contractor": [talker, doer]}, deadlines={"working": "3s"})
    manager.move(id, "announce", {"text": "Write the report."})
    talker.move(id, "offer", {"plan": "I will have it in a minute."})
    doer.move(id, "offer", {"plan": "Slowly."})
    manager.move(id, "award", {"to": talker.name})
    assert talker.refused(id, "deliver", {"status": "I am on it!"}).reason == "BAD_MOVE"
    assert manager.turn(id)["history"][-1]["deadline_missed_by"] == [talker.name]
    manager.move(id, "award", {"to": doer.name})
    doer.move(id, "deliver", {"text": "The report."})
    outcome = manager.move(id, "accept")["outcome"]
    assert (outcome["result"]["by"], outcome["missed"]) == (doer.name, {talker.name: 1})


def test_endless_thanks_end_long_before_the_moves_run_out(players):
    host, guest, _ = players
    id = host.open("chat", {"host": host, "guest": guest})
    thanks = ["Thank you!", "You're welcome."] * 3
    ends = [one.move(id, "say", words).get("outcome") for one, words in zip(cycle([host, guest]), thanks)]
    assert ends[:-1] == [None] * 5 and ends[-1]["cause"] == "no_progress" and "Every side" in ends[-1]["note"]
    assert host.refused(id, "say", "No, thank you!").reason == "OUT_OF_TURN"


@pytest.mark.parametrize(("second", "state"), [("The budget is 5.", "reading"), ("Dogs are nice too.", "drifted")])
def test_a_writer_that_drifts_is_sent_back_once_and_then_stopped(players, second, state):
    writer, reader, _ = players
    id = writer.open("focused", {"writer": writer, "reader": reader}, goal="budget")
    writer.move(id, "write", "Cats are nice.")
    assert writer.turn(id)["history"][-1]["verdict"] == {"ok": False}
    assert reader.refused(id, "accept").reason == "OUT_OF_TURN"
    writer.move(id, "write", second)
    assert reader.brief(id, wait=30)["state"] == state


def test_an_agent_cannot_change_its_strategy_without_telling_its_neighbours(players):
    a, b, c = players
    graph = {a.name: [b.name], b.name: [a.name, c.name], c.name: [b.name]}
    id = a.open("planned", {"node": players}, input={"graph": graph})
    for node, colour in zip(players, ["red", "blue", "red"], strict=True):
        node.move(id, "announce", colour)
    assert "announce another first" in a.refused(id, "paint", "blue").message
    a.move(id, "announce", "blue")
    a.move(id, "paint", "blue")

    def heard_by(node):
        return [one["body"] for one in node.brief(id)["history"] if (one["by"], one["move"]) == (a.name, "announce")]

    assert (heard_by(b), heard_by(c)) == (["red", "blue"], [])


def test_an_agent_that_believes_anything_is_never_given_a_claim_without_proof(players):
    coder, lead, bystander = players
    id = coder.open("proven", {"coder": coder, "lead": lead})
    claim = "I ran the tests, and they all pass."
    assert coder.refused(id, "report", claim).reason == "NO_EVIDENCE"
    borrowed = bystander.client.call("lab.run_tests")
    assert coder.refused(id, "report", claim, evidence=borrowed.id).reason == "NO_EVIDENCE"
    coder.client.call("lab.run_tests", {"passing": False})
    assert "Tests must pass." in coder.refused(id, "report", claim).message
    assert lead.brief(id)["history"] == [] and lead.refused(id, "merge").reason == "OUT_OF_TURN"

    run = coder.client.call("lab.run_tests")
    coder.move(id, "report", claim)
    assert lead.turn(id)["history"][0]["evidence"]["id"] == run.id


def test_agents_that_always_find_something_new_to_say_still_finish_within_the_bound(players):
    author, reviewer, _ = players
    most = author.client.call("substrate.protocol_get", {"name": "review"}).value["most_moves"]
    id = author.open("review", {"author": author, "reviewer": reviewer})
    for number in count(1):
        assert 2 * number <= most
        author.move(id, "submit", {"text": f"Draft {number}."})
        if outcome := reviewer.move(id, "revise", {"comment": f"One more thing, the {number}th."}).get("outcome"):
            break
    assert (number, outcome["state"], outcome["cause"]) == (5, "rejected", "limit")


def test_a_group_that_falls_silent_finishes_and_the_silent_are_named(players):
    a, b, c = players
    id = a.open("consensus", {"member": players}, deadlines={"*": "2s"})
    a.move(id, "propose", {"value": 1})
    assert (a.outcome(id)["state"], a.outcome(id)["awaited"]) == ("too_few", [b.name, c.name])
