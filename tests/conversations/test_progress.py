"""What counts as a loop, and when it is broken."""

import pytest

from substrate.conversations.loading import from_library, parse_protocol
from tests.conversations.support import protocol_from
from tests.conversations.table import Table

WHISPER = """
protocol: whisper
roles: {keeper: 1, guesser: 2}
start: hiding
no_progress: {after: 1}
states:
  hiding:
    deadline: {after: 1m, to: over}
    moves: {hide: {by: keeper, seen_by: [], to: guessing}}
  guessing:
    deadline: {after: 1m, to: over}
    limit: {visits: 3, to: over}
    then: guessing
    moves: {guess: {by: guesser, about: []}}
  over: {end: failure}
"""


def test_two_who_agree_echo_nothing_although_another_once_said_it_in_private():
    game = Table(protocol_from(WHISPER), {"keeper": ["k"], "guesser": ["a", "b"]})
    game.move("k", "hide", "tulip")
    game.move("a", "guess", "tulip")
    game.move("b", "guess", "tulip")
    assert game.outcome is None
    game.move("a", "guess", "rose")
    game.move("b", "guess", "Tulip!")
    assert game.outcome["note"].startswith("b said nothing new")


@pytest.fixture
def stubborn():
    """A review in which r has just made the same comment on a third draft."""
    game = Table(parse_protocol(from_library("review").content), {"author": ["a"], "reviewer": ["r", "s", "t"]})
    for draft in range(3):
        game.move("a", "submit", {"text": f"Draft {draft}"})
        game.move("r", "revise", {"comment": "No."})
        for other in "st" if draft < 2 else "":
            game.move(other, "revise", {"comment": f"Mend line {draft}."})
    return game


def test_a_reviewer_that_repeats_itself_cannot_overrule_the_majority(stubborn):
    stubborn.move("s", "accept")
    stubborn.move("t", "accept")
    assert stubborn.outcome["state"] == "accepted"


def test_a_loop_is_broken_once_the_others_have_moved_and_the_repeater_is_named(stubborn):
    stubborn.move("s", "accept")
    stubborn.move("t", "revise", {"comment": "Shorter."})
    assert (stubborn.outcome["cause"], stubborn.outcome["note"]) == (
        "no_progress",
        "r said nothing new in 2 moves in a row.",
    )


def test_a_deadline_does_not_carry_a_loop_into_another_turn():
    protocol = protocol_from(WHISPER.replace("1m, to: over}\n    limit", "1m, to: guessing}\n    limit"))
    game = Table(protocol, {"keeper": ["k"], "guesser": ["a", "b"]})
    game.move("k", "hide", "tulip")
    for _ in range(2):
        game.move("a", "guess", "rose")
        game.elapse()
    assert (game.outcome["cause"], game.outcome["awaited"]) == ("no_progress", ["b"])
