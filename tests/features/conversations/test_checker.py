"""Each fault that the checker finds, and the bounds that it reports."""

import pytest

from substrate.base.errors import SubstrateError
from substrate.features.conversations.graph import Bounds, bounds_of
from tests.features.conversations.support import protocol_from

WAIT = "deadline: {after: 1m, to: done}"


def protocol(*states, more=""):
    """Its first state, `a`, is on line 5."""
    lines = ["protocol: p", "roles: {x: 1, y: 2..3}", "start: a", "states:", *(f"  {state}" for state in states)]
    return protocol_from("\n".join([*lines, "  done: {end: success}", more]).replace("WAIT", WAIT))


TO_B = "a: {WAIT, moves: {go: {by: x, to: b}}}"
SECRET = "a: {WAIT, moves: {go: {by: x, seen_by: [], to: b}}}"
ANSWER = "{WAIT, moves: {answer: {by: y, to: done}}}"
FAULTS = {
    "a waiting state with no deadline": (
        [TO_B, "b: {moves: {go: {by: x, to: done}}}"],
        "",
        "p.yaml:6: states.b: it waits with no deadline, so this may never end: a -(go)-> b.",
    ),
    "a judge with no deadline": (["a: {judge: {call: a.b, to: done}}"], "", "no deadline"),
    "a dead end": ([TO_B, "b: {}"], "", "or `end`"),
    "a cycle of moves": ([TO_B, "b: {WAIT, moves: {back: {by: y, to: a}}}"], "", "a -(go)-> b -(back)-> a"),
    "a cycle of deadlines": (
        ["a: {deadline: {after: 1m, to: a}, moves: {go: {by: x, to: done}}}"],
        "max_moves: 5",
        "a -(deadline)-> a. Give one of these states `limit: {visits: N, to: STATE}`. It takes no move",
    ),
    "a cycle in which nobody may be awaited": (
        ["a: {WAIT, then: a, moves: {go: {by: x, among: '[]'}}}"],
        "max_moves: 5",
        "a -(then)-> a",
    ),
    "a cycle that leads past its limit": (
        ["a: {WAIT, moves: {go: {by: x, to: b}}}", "b: {limit: {visits: 2, to: a}, then: done}"],
        "",
        "a -(go, past a limit)-> a",
    ),
    "a cycle by way of no progress": (
        ["a: {WAIT, moves: {go: {by: x, to: done}}}"],
        "no_progress: {to: a}",
        "a -(no progress)-> a",
    ),
    "limits in a circle": (
        ["a: {limit: {visits: 1, to: b}, then: done}", "b: {limit: {visits: 1, to: a}, then: done}"],
        "",
        "a -> b -> a",
    ),
    "an unreachable state": (["a: {then: done}", "b: {then: done}"], "", "p.yaml:6: states.b: no way leads here"),
    "a deadline that cannot pass": (["a: {WAIT, then: b}", "b: {end: failure}"], "", "would never pass"),
    "a quorum over the role": (["a: {WAIT, moves: {go: {by: y, quorum: 4, to: done}}}"], "", "y has at most 3"),
    "a quorum over the fewest": (["a: {WAIT, moves: {go: {by: y, quorum: 3, to: done}}}"], "", "y has only 2"),
    "a quorum over max_moves": (
        ["a: {WAIT, moves: {go: {by: y, quorum: all, to: done}}}"],
        "max_moves: 2",
        "over `max_moves`",
    ),
    "an answer to a hidden move": ([SECRET, f"b: {ANSWER}"], "", "y must answer go, made in a, and cannot see it"),
    "an answer to a hidden move that a judge has passed": (
        [SECRET, "b: {WAIT, judge: {call: a.b, to: c}}", f"c: {ANSWER}"],
        "",
        "p.yaml:7: states.c.moves.answer.by: y must answer go",
    ),
    "a guard on a hidden variable": (
        ["a: {WAIT, moves: {go: {by: y, when: body == vars.pin, to: done}}}"],
        "vars: {pin: {initial: 7, seen_by: x}}",
        "guard that reads pin, which it cannot see",
    ),
    "a guard on a sealed move": (
        ["a: {WAIT, then: done, moves: {bid: {by: y, sealed: true, when: size(moves) < body}}}"],
        "",
        "sealed until this turn is over",
    ),
    "acting on what comes later": (
        ["a: {WAIT, moves: {go: {by: x, about: answer, to: b}}}", f"b: {ANSWER}"],
        "",
        "never made before this state",
    ),
    "a misspelt state": (["a: {then: dnoe}"], "", "there is no state 'dnoe'. Did you mean"),
    "a misspelt variable": (["a: {then: [{when: vars.pim, to: done}, done]}"], "vars: {pin: {}}", "you may mean pin"),
    "a route with no last resort": (["a: {then: {when: 'true', to: done}}"], "", "nowhere to go"),
    "a verdict with no judge": (["a: {then: [{when: verdict.ok, to: done}, done]}"], "", "verdict means nothing"),
    "a late move that is awaited": (["a: {WAIT, moves: {go: {by: x, late: true, to: done}}}"], "", "`optional: true`"),
}
LEAKS = {
    "a private move in a result": ([SECRET, "b: {end: success, result: last.go.body, SEEN}"], "", "move go"),
    "every last move in a result": ([SECRET, "b: {end: success, result: last, SEEN}"], "", "move go"),
    "a hidden variable in a result": (
        [TO_B, "b: {end: success, result: vars.pin, SEEN}"],
        "vars: {pin: {seen_by: x}}",
        "p.yaml:6: states.b.result: this reads the hidden variable pin",
    ),
    "a private body in a variable": (
        ["a: {WAIT, moves: {go: {by: y, seen_by: x, set: {kept: body}, to: done}}}"],
        "vars: {kept: {SEEN}}",
        "Give the variable kept a `seen_by`",
    ),
    "a turn's private moves in a variable": (
        ["a: {WAIT, then: {set: {kept: moves}, to: done}, moves: {go: {by: y, seen_among: '[]'}}}"],
        "vars: {kept: {SEEN}}",
        "move go",
    ),
    "a sealed move in a variable, before its turn is over": (
        ["a: {WAIT, then: done, moves: {bid: {by: y, sealed: true}, peek: {by: x, set: {kept: last.bid}}}}"],
        "vars: {kept: {SEEN}}",
        "the sealed move bid",
    ),
    "a private verdict in a variable": (
        ["a: {WAIT, judge: {call: a.b, seen_by: x, to: {set: {kept: verdict}, to: done}}}"],
        "vars: {kept: {SEEN}}",
        "a private verdict",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_checker_refuses(fault):
    states, more, expected = FAULTS[fault]
    with pytest.raises(SubstrateError) as refusal:
        protocol(*states, more=more)
    assert expected in refusal.value.message


@pytest.mark.parametrize("leak", LEAKS)
def test_a_secret_reaches_every_role_only_where_the_protocol_says_so(leak):
    states, more, expected = LEAKS[leak]

    def written(seen):
        return protocol(*(state.replace("SEEN", seen) for state in states), more=more.replace("SEEN", seen))

    with pytest.raises(SubstrateError) as refusal:
        written("")
    assert expected in refusal.value.message
    assert written("seen_by: [x, y]").name == "p"


@pytest.mark.parametrize(
    ("states", "more", "moves", "minutes"),
    [
        (["a: {then: done}"], "", 0, 0),
        ([TO_B, f"b: {ANSWER}"], "", 4, 2),
        ([SECRET, "b: {WAIT, tell: {it: last.go.body}, moves: {answer: {by: y, to: done}}}"], "", 4, 2),
        (["a: {limit: {visits: 4, to: done}, deadline: {after: 1m, to: a}}"], "", 0, 4),
        (["a: {WAIT, moves: {go: {by: x, to: a}}}"], "max_moves: 9", 9, 10),
        (["a: {WAIT, moves: {note: {by: y, optional: true, times: 2}, go: {by: x, to: done}}}"], "", 7, 1),
        (["a: {WAIT, moves: {go: {by: x, when: \"[{'k': true}].all(vars, vars)\", to: done}}}"], "", 1, 1),
    ],
)
def test_a_sound_protocol_gets_its_bound(states, more, moves, minutes):
    assert bounds_of(protocol(*states, more=more)) == Bounds(moves, minutes * 60)
