"""Each protocol of the library: to success through a real broker, and to every other end on the pure referee."""

import json
from base64 import b64decode

import pytest

from substrate.base.errors import SubstrateError
from substrate.features.conversations.checker import from_library, library_names, parse_protocol
from tests.features.conversations.support import Player
from tests.features.conversations.table import Table

SILENCE = None


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module()


@pytest.fixture(scope="module")
def players(broker):
    return [Player(broker, stem) for stem in ("boss", "a", "b", "c")]


def text(words):
    return {"text": words}


def shown(player, id):
    transcript = player.ask("transcript", id=id)
    statement = b64decode(transcript["statement"]["payload"]).decode()
    return json.dumps([player.brief(id), transcript["entries"], statement])


def table(name, roles, **input):
    return Table(parse_protocol(from_library(name).content), roles, input=input)


def test_a_request_is_clarified_and_answered(players):
    boss, a, *_ = players
    id = boss.open("request", {"requester": boss, "responder": a})
    boss.move(id, "ask", text("What time is it?"))
    a.move(id, "clarify", text("Where?"))
    boss.move(id, "ask", text("In Lima."))
    a.move(id, "reply", text("Noon."))
    assert boss.outcome(id)["result"] == text("Noon.")


def test_each_worker_sees_only_its_own_task_and_what_is_missing_is_assigned_again(players):
    boss, a, b, c = players
    id = boss.open("delegation", {"manager": boss, "worker": [a, b, c]})
    assert "name of a worker" in boss.refused(id, "assign", {"tasks": {"nobody": "x"}}).message
    boss.move(id, "assign", {"tasks": {a.name: "count-apples", b.name: "count-pears"}})
    assert a.turn(id)["facts"] == {"task": "count-apples"}
    assert c.refused(id, "deliver", text("Mine.")).reason == "OUT_OF_TURN"
    a.move(id, "deliver", text("seven-apples"))
    b.move(id, "give_up", {"reason": "No ladder."})
    boss.move(id, "assign", {"tasks": {c.name: "count-pears from below"}})
    c.move(id, "deliver", text("nine-pears"))
    outcome = boss.move(id, "accept")["outcome"]
    assert [(one["by"], one["text"]) for one in outcome["result"]] == [(a.name, "seven-apples"), (c.name, "nine-pears")]
    assert "pears" not in shown(a, id) and "apples" not in shown(b, id) + shown(c, id)


def test_a_contract_goes_to_another_when_the_first_winner_fails(players):
    boss, a, b, c = players
    id = boss.open("contract_net", {"manager": boss, "contractor": [a, b, c]})
    boss.move(id, "announce", text("Paint the shed."))
    a.move(id, "offer", {"plan": "with-a-brush", "cost": 5})
    b.move(id, "offer", {"plan": "with-a-roller", "cost": 7})
    c.move(id, "decline")
    assert "candidates" in boss.refused(id, "award", {"to": c.name}).message
    boss.move(id, "award", {"to": a.name})
    assert b.refused(id, "deliver", text("Mine.")).reason == "OUT_OF_TURN"
    a.move(id, "deliver", text("Half of it."))
    boss.move(id, "reject", {"reason": "Only half."})
    assert boss.turn(id)["facts"]["candidates"] == [b.name]
    boss.move(id, "award", {"to": b.name})
    b.move(id, "deliver", text("All of it."))
    assert boss.move(id, "accept")["outcome"]["result"] == {"by": b.name, "text": "All of it."}
    assert "with-a-brush" not in shown(b, id) and "Only half" not in shown(b, id)


def test_a_draft_is_revised_and_accepted(players):
    boss, a, *_ = players
    id = boss.open("review", {"author": boss, "reviewer": a})
    boss.move(id, "submit", text("Frist."))
    a.move(id, "revise", {"comment": "Spelling."})
    boss.move(id, "submit", text("First."))
    assert a.move(id, "accept")["outcome"]["result"] == text("First.")


def test_a_pipeline_runs_in_order_and_each_stage_sees_only_the_one_before(players):
    boss, a, b, c = players
    id = boss.open("pipeline", {"stage": [c, a, b]}, goal="A story", input={"instructions": ["Outline.", "Write."]})
    assert a.refused(id, "hand_off", text("Early.")).reason == "OUT_OF_TURN"
    for stage, task, work in ((c, "Outline.", "the-outline"), (a, "Write.", "the-draft"), (b, "A story", "the-story")):
        assert stage.turn(id)["facts"]["task"] == task
        stage.move(id, "hand_off", text(work))
    assert "the-draft" in shown(b, id) and "the-outline" not in shown(b, id)
    assert boss.outcome(id)["result"] == text("the-story")
    assert "the-draft" not in shown(c, id) and "the-story" not in shown(c, id) + shown(a, id)
    assert c.outcome(id)["end"] == "success"


def test_a_vote_passes_and_nobody_sees_a_ballot_early(players):
    boss, a, b, c = players
    id = boss.open("vote", {"voter": [a, b, c]}, goal="Ship it")
    a.move(id, "approve", {"reason": "looks-fine"})
    b.move(id, "reject")
    assert "looks-fine" not in shown(c, id) and c.turn(id)["history"] == []
    outcome = c.move(id, "approve")["outcome"]
    assert (outcome["state"], outcome["result"]) == ("passed", {"approve": 2, "reject": 1, "abstain": 0, "absent": 0})


@pytest.mark.parametrize(("wins", "winner", "amount"), [("lowest", 1, 4141.5), ("highest", 2, 9000)])
def test_bids_are_hidden_until_bidding_closes(players, wins, winner, amount):
    boss, a, b, c = players
    id = boss.open("sealed_bids", {"bidder": [a, b, c]}, input={"wins": wins})
    a.move(id, "bid", {"amount": 4141.5})
    b.move(id, "bid", {"amount": 9000})
    assert "4141.5" not in shown(c, id) + shown(boss, id)
    assert c.move(id, "bid", {"amount": 9000.0})["outcome"]["result"] == {"by": players[winner].name, "amount": amount}
    assert "4141.5" in shown(c, id)


def test_consensus_carries_on_without_a_member_that_stalls(players):
    boss, a, b, c = players
    id = boss.open("consensus", {"member": [a, b, c]}, deadlines={"proposing": "3s"})
    a.move(id, "propose", {"value": "red"})
    b.move(id, "propose", {"value": "blue"})
    assert a.turn(id)["facts"]["proposed"] == ["red", "blue"]
    a.move(id, "propose", {"value": "blue"})
    assert c.refused(id, "propose", {"value": "green"}).reason == "OUT_OF_TURN"
    outcome = b.move(id, "propose", {"value": "blue"})["outcome"]
    assert (outcome["result"], outcome["missed"]) == ({"value": "blue", "by": [a.name, b.name]}, {c.name: 1})


ROLES = {
    "request": {"requester": ["m"], "responder": ["a"]},
    "delegation": {"manager": ["m"], "worker": ["a", "b"]},
    "contract_net": {"manager": ["m"], "contractor": ["a", "b"]},
    "review": {"author": ["m"], "reviewer": ["a"]},
    "pipeline": {"stage": ["a", "b"]},
    "vote": {"voter": ["a", "b", "c"]},
    "sealed_bids": {"bidder": ["a", "b"]},
    "consensus": {"member": ["a", "b"]},
}
WHY = {"reason": "No."}
ASSIGN, ANNOUNCE = ("m", "assign", {"tasks": {"a": "Dig."}}), ("m", "announce", text("Dig."))
AWARDED = [ANNOUNCE, ("a", "offer", {"plan": "A spade."}), SILENCE, ("m", "award", {"to": "a"})]


def to_and_fro(times, first, second, field):
    return [one for n in range(times) for one in (("m", first, text(f"Try {n}")), ("a", second, {field: f"Fault {n}"}))]


FAILURES = [
    ("request", {}, [("m", "ask", text("?!x")), ("a", "decline", WHY)], "declined", []),
    ("request", {}, [("m", "ask", text("Well?")), SILENCE], "abandoned", ["a"]),
    ("request", {}, to_and_fro(3, "ask", "clarify", "text"), "unclear", []),
    ("delegation", {}, [SILENCE], "abandoned", ["m"]),
    ("delegation", {}, [ASSIGN, SILENCE, ("m", "abandon", WHY)], "unfinished", []),
    ("contract_net", {}, [SILENCE], "abandoned", ["m"]),
    ("contract_net", {}, [ANNOUNCE, ("a", "decline"), SILENCE], "unawarded", ["b"]),
    ("contract_net", {}, [*AWARDED, SILENCE], "unawarded", ["a"]),
    ("contract_net", {}, [*AWARDED, ("a", "give_up", WHY)], "unawarded", []),
    ("review", {}, to_and_fro(5, "submit", "revise", "comment"), "rejected", []),
    ("review", {}, [("m", "submit", text("Here.")), SILENCE], "abandoned", ["a"]),
    ("pipeline", {}, [("a", "hand_off", text("Here.")), SILENCE], "abandoned", ["b"]),
    ("pipeline", {}, [("a", "stop", WHY)], "stopped", []),
    ("vote", {}, [("a", "approve"), ("b", "reject"), ("c", "abstain")], "rejected", []),
    ("vote", {"needed": 3}, [("a", "approve"), ("b", "approve"), SILENCE], "undecided", ["c"]),
    ("vote", {"needed": 4}, [], "impossible", []),
    ("sealed_bids", {}, [("a", "pass"), SILENCE], "no_bids", ["b"]),
    ("consensus", {}, [("a", "propose", {"value": 1}), SILENCE], "too_few", ["b"]),
    ("consensus", {"rounds": 3}, [(one, "propose", {"value": one}) for one in "ababab"], "no_agreement", []),
]


@pytest.mark.parametrize(("name", "input", "script", "state", "awaited"), FAILURES)
def test_each_failure_is_named_with_whoever_was_awaited(name, input, script, state, awaited):
    game = table(name, ROLES[name], **input)
    for line in script:
        game.move(*line) if line else game.elapse()
    assert (game.outcome["end"], game.outcome["state"], game.outcome["awaited"]) == ("failure", state, awaited)


def test_the_scripts_reach_every_failure_of_the_library():
    states = {name: parse_protocol(from_library(name).content).states for name in {*library_names()} - {"rounds"}}
    failures = {(name, label) for name in states for label, state in states[name].items() if state.end == "failure"}
    assert failures == {(name, state) for name, _, _, state, _ in FAILURES}


NO, PANEL = {"comment": "No."}, {"author": ["m"], "reviewer": ["a", "b", "c"]}
DRAFTED = ("m", "submit", text("Here."))
VOTERS, MEMBERS = {"voter": ["a", "b", "c"]}, {"member": ["a", "b", "c"]}


@pytest.mark.parametrize(
    ("name", "roles", "script", "state"),
    [
        ("review", PANEL, [DRAFTED, ("a", "revise", NO), ("b", "revise", NO)], "drafting"),
        ("review", PANEL, [DRAFTED, ("a", "accept"), ("b", "accept")], "accepted"),
        ("review", PANEL, [DRAFTED, ("a", "accept"), ("b", "revise", NO), SILENCE], "abandoned"),
        ("review", PANEL | {"reviewer": ["a", "b"]}, [DRAFTED, ("a", "revise", NO), SILENCE], "drafting"),
        ("review", PANEL | {"reviewer": ["a", "b"]}, [DRAFTED, ("a", "revise", NO), ("b", "accept")], "drafting"),
        ("review", PANEL, [DRAFTED, ("a", "revise", NO), ("b", "revise", NO), DRAFTED, SILENCE], "abandoned"),
        ("vote", VOTERS, [("a", "approve"), ("b", "approve"), SILENCE], "passed"),
        ("vote", VOTERS, [("a", "reject"), ("b", "reject"), SILENCE], "rejected"),
        ("consensus", MEMBERS, [("a", "propose", {"value": 1}), ("b", "propose", {"value": 1}), SILENCE], "agreed"),
        ("sealed_bids", ROLES["sealed_bids"], [("a", "bid", {"amount": 1}), SILENCE], "won"),
        ("contract_net", ROLES["contract_net"], AWARDED, "working"),
        (
            "delegation",
            ROLES["delegation"],
            [("m", "assign", {"tasks": {"a": "Dig.", "b": "Fill."}}), ("a", "deliver", text("Dug.")), SILENCE],
            "checking",
        ),
    ],
)
def test_silence_decides_nothing_that_the_others_have_settled(name, roles, script, state):
    game = table(name, roles)
    for line in script:
        game.move(*line) if line else game.elapse()
    assert game.position.state == state


def test_a_manager_may_repeat_a_task_that_nobody_delivered():
    game = table("delegation", ROLES["delegation"])
    for _ in range(3):
        game.move(*ASSIGN)
        game.elapse()
    game.move(*ASSIGN)
    assert (game.outcome["state"], game.outcome["missed"]) == ("unfinished", {"a": 3})


def crowd(size):
    return [f"agent-with-quite-a-long-name-{number}" for number in range(size)]


@pytest.mark.parametrize(
    ("name", "role", "size", "move", "body"),
    [
        ("vote", "voter", 200, "approve", {"reason": "\U0001f44d" * 500}),
        ("sealed_bids", "bidder", 128, "bid", {"amount": 10**15}),
        ("consensus", "member", 128, "propose", {"value": "\U0001f44d" * 1000, "reason": "\U0001f44d" * 2000}),
        ("pipeline", "stage", 100, "hand_off", text("word " * 2000)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_expressions_hold_with_every_seat_taken_and_the_largest_bodies(name, role, size, move, body):
    game = table(name, {role: crowd(size)})
    for agent in crowd(size):
        game.move(agent, move, body)
    assert game.outcome["end"] == "success", game.outcome["note"]


def test_a_hundred_workers_deliver_and_a_hundred_contractors_offer():
    game = table("delegation", {"manager": ["m"], "worker": crowd(100)})
    game.move("m", "assign", {"tasks": dict.fromkeys(crowd(100), "dig " * 600)})
    for agent in crowd(100):
        game.move(agent, "deliver", text("x" * 32000))
    game.move("m", "accept")
    assert len(game.outcome["result"]) == 100

    game = table("contract_net", {"manager": ["m"], "contractor": crowd(100)})
    game.move(*ANNOUNCE)
    for agent in crowd(100):
        game.move(agent, "offer", {"plan": "A spade."})
    game.move("m", "award", {"to": agent})
    assert game.position.awaited(game.protocol) == [agent]


@pytest.mark.slow
@pytest.mark.parametrize("answer", ["\U0001f44d" * 2000, {f"{n:064}": "\U0001f44d" * 200 for n in range(16)}], ids=type)
def test_rounds_hold_on_the_densest_graph_with_the_largest_answers(answer):
    game = table("rounds", {"node": crowd(128)}, graph=dict.fromkeys(crowd(128), crowd(128)), rounds=1)
    game.elapse()
    for agent in crowd(128):
        game.move(agent, "answer", answer)
    assert game.outcome["end"] == "success", game.outcome["note"]


def test_rounds_need_every_node_in_the_graph():
    game = table("rounds", {"node": ["a", "b"]}, graph={"a": ["b"], "stranger": []}, rounds=1)
    assert game.outcome["state"] == "malformed"


BULK = {"more": [0] * 30_000}
ASKED = [("m", "ask", text("Well?"))]
PAIR = {"graph": {"a": ["b"], "b": ["a"]}, "rounds": 1}


@pytest.mark.parametrize(
    ("name", "input", "script", "move"),
    [
        ("review", {}, [], ("m", "submit", text("Here.") | BULK)),
        ("request", {}, ASKED, ("a", "reply", text("Here.") | BULK)),
        ("request", {}, ASKED, ("a", "decline", WHY | BULK)),
        ("pipeline", {}, [], ("a", "hand_off", text("Here.") | BULK)),
        ("consensus", {}, [], ("a", "propose", {"value": 10**400})),
        ("rounds", PAIR, [SILENCE], ("a", "answer", BULK)),
        ("rounds", PAIR, [SILENCE], ("a", "answer", [10**400])),
    ],
)
def test_a_body_that_a_later_expression_could_not_read_is_refused_to_its_mover(name, input, script, move):
    game = table(name, ROLES.get(name, {"node": ["a", "b"]}), **input)
    for line in script:
        game.move(*line) if line else game.elapse()
    with pytest.raises(SubstrateError, match="is wrong"):
        game.move(*move)


def test_a_worker_that_keeps_giving_up_does_not_cost_the_manager_the_other_results():
    game = table("delegation", ROLES["delegation"])
    for round in range(3):
        game.move("m", "assign", {"tasks": {"a": "Dig.", "b": "Fill."}})
        game.move("a", "give_up", WHY)
        game.move("b", "deliver", text(f"Hole {round}"))
    game.move("m", "accept")
    assert len(game.outcome["result"]) == 3
