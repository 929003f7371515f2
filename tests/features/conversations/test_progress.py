"""What counts as a loop, and when it is broken."""

import pytest

from substrate.features.conversations.checker import from_library, parse_protocol
from substrate.features.conversations.position import Judged
from tests.features.conversations.support import protocol_from
from tests.features.conversations.table import Table

GUESSING = """
protocol: guessing
roles: {guesser: 2}
start: guessing
no_progress: {after: 1}
states:
  guessing:
    deadline: {after: 1m, to: guessing}
    limit: {visits: 9, to: over}
    then: guessing
    moves: {guess: {by: guesser}}
  over: {end: failure}
"""
POLLED = """
protocol: polled
roles: {asker: 1}
start: asking
no_progress: {after: 1, to: stuck}
states:
  asking:
    deadline: {after: 1m, to: over}
    limit: {visits: 9, to: over}
    moves: {ask: {by: asker, to: judging}}
  judging:
    deadline: {after: 1m, to: over}
    judge: {call: lab.status, to: asking}
  stuck: {end: failure}
  over: {end: failure}
"""


def guesses(*turns):
    """Each turn has the guess of a and that of b, or None for silence."""
    game = Table(protocol_from(GUESSING), {"guesser": ["a", "b"]})
    for turn in turns:
        for agent, guess in zip("ab", turn, strict=True):
            if guess is not None:
                game.move(agent, "guess", guess)
        if None in turn:
            game.elapse()
    return game.outcome and game.outcome["cause"]


@pytest.mark.parametrize(
    "turns",
    [
        [("rose", "lily"), ("rose", "lily")],
        [("rose", "lily"), ("iris", "aster"), ("rose", "lily")],
        [({"a": 1, "b": 2}, 1), ({"b": 2, "a": 1}, 1)],
    ],
    ids=["at once", "in a longer circle", "with keys in another order"],
)
def test_a_turn_in_which_every_side_repeats_itself_ends_it(turns):
    assert (guesses(*turns[:-1]), guesses(*turns)) == (None, "no_progress")


@pytest.mark.parametrize(
    "turns",
    [
        [("rose", "lily"), ("rose", "Lily"), ("rose", "lily "), ("rose", "lily!"), ("rose", "l\u0131ly")],
        [("rose", "lily"), ("lily", "rose")],
        [("rose", {"up": 1}), ("rose", {"down": 1}), ("rose", {"down": "1"}), ("rose", {"down": True})],
        [("rose", "lily"), ("rose", None), ("rose", None), ("rose", None)],
    ],
    ids=["spelling", "the other's words", "names and types", "silence"],
)
def test_nothing_else_does(turns):
    assert guesses(*turns) is None


@pytest.mark.parametrize(("verdicts", "state"), [([1, 2, 3, 4], "asking"), ([1, 1, None], "stuck")])
def test_a_judge_is_a_side(verdicts, state):
    game = Table(protocol_from(POLLED), {"asker": ["a"]})
    for verdict in verdicts:
        game.move("a", "ask", "Is it ready?")
        if verdict:
            game.apply(Judged(at_ms=0, call="c", verdict=verdict))
    assert game.position.state == state


@pytest.fixture
def stubborn():
    """A review in which the author and r have just said the same for the third time, and s has twice before."""
    game = Table(parse_protocol(from_library("review").content), {"author": ["a"], "reviewer": ["r", "s"]})
    for draft in range(3):
        game.move("a", "submit", {"text": "The draft"})
        for reviewer in "rs" if draft < 2 else "r":
            game.move(reviewer, "revise", {"comment": "No."})
    return game


def test_a_loop_is_broken_only_once_all_who_are_awaited_have_moved(stubborn):
    assert stubborn.outcome is None
    stubborn.move("s", "revise", {"comment": "No."})
    assert (stubborn.outcome["cause"], stubborn.outcome["note"]) == (
        "no_progress",
        "Every side said nothing new in 2 moves in a row.",
    )


@pytest.mark.parametrize("move", [("revise", {"comment": "Shorter."}), ("accept",)])
def test_one_new_move_keeps_it_going(stubborn, move):
    stubborn.move("s", *move)
    assert (stubborn.outcome, stubborn.position.state) == (None, "drafting")
