"""Random play on random protocols: whatever the checker accepts ends within the bounds that were reported for it."""

from collections import Counter
from dataclasses import replace
from functools import cache
from random import Random

import pytest

from substrate.base.errors import Reason, SubstrateError
from substrate.features.conversations import checker, graph
from substrate.features.conversations.briefs import brief_of
from substrate.features.conversations.legality import legal_moves
from substrate.features.conversations.position import Elapsed, Judged, Moved, Position
from substrate.features.conversations.protocol import Protocol
from tests.features.conversations.table import Table

PROTOCOLS, GAMES = 1000, 6
ROLES = ("x", "y")
REFUSALS = {Reason.OUT_OF_TURN, Reason.WRONG_ROLE, Reason.BAD_MOVE, Reason.CONFLICT}
CONDITIONS = ["vars.n % 2 == 0", "visit < 3", "size(moves) > 1", "size(awaited) == 0", "true", "6 / (5 - vars.n) > 0"]
AMONG = ["[]", "roles.x", "roles.y", "visit % 2 == 0 ? roles.y : roles.x"]


class Author:
    """Writes protocols with no regard for whether they end."""

    def __init__(self, seed):
        self.random = Random(seed)
        self.names = [f"s{number}" for number in range(self.random.randint(1, 4))]

    def some(self, **chances):
        """Each key, by its chance."""
        return {key: value for key, (chance, value) in chances.items() if self.random.random() < chance}

    def protocol(self):
        pick, states = self.random.choice, {}
        for name, following in zip(self.names, [*self.names[1:], "end"], strict=True):
            states[name] = self.state(following) | self.some(limit=(0.55, self.limit(following)))
        return Protocol.model_validate(
            {
                "protocol": "random",
                "roles": {role: pick([1, 2, "0..1", "0..2", "1..3"]) for role in ROLES},
                "vars": {"n": {"initial": 0}},
                "start": "s0",
                "states": states | {"end": {"end": "success", "result": "vars.n"}},
                "no_progress": {"after": pick([1, 2, 50])} | self.some(to=(0.4, self.target())),
            }
            | self.some(max_moves=(0.6, self.random.randint(1, 12)))
        )

    def target(self):
        return self.random.choice([*self.names, "end"])

    def limit(self, following):
        return {"visits": self.random.randint(1, 4), "to": self.random.choice([following, "end", "end", self.target()])}

    def route(self, last=None):
        first = {"when": self.random.choice(CONDITIONS), "to": self.target()}
        final = {"to": last or self.target()} | self.some(set=(0.3, {"n": "vars.n + 1"}))
        return [first, final] if self.random.random() < 0.3 else [final]

    def state(self, following):
        kind = self.random.choice(["moves"] * 6 + ["judge", "escalate", "pause", "pass"])
        waits = self.some(deadline=(0.98, {"after": self.random.randint(1, 9), "to": self.route(following)}))
        if kind == "moves":
            moves = {f"m{number}": self.move() for number in range(self.random.randint(1, 3))}
            is_awaited = not all(move.get("optional") for move in moves.values())
            return waits | {"moves": moves} | self.some(then=(0.6 * is_awaited, self.route()))
        return {
            "judge": waits
            | {"judge": {"call": "a.b", "to": [{"when": "verdict", "to": self.target()}, *self.route()]}},
            "escalate": waits | {"escalate": {"ask": "Well?", "approved": self.route(), "denied": self.route()}},
            "pause": waits,
            "pass": {"then": self.route(following)},
        }[kind]

    def move(self):
        pick = self.random.choice
        move = {"by": pick([["x"], ["y"], ["x", "y"]])} | self.some(
            among=(0.2, pick(AMONG)),
            when=(0.2, pick([*CONDITIONS, "body != 'a'", "body > 0"])),
            schema=(0.1, {"type": "string"}),
            set=(0.2, {"n": pick(["vars.n + 1", "body"])}),
            seen_among=(0.1, pick(AMONG)),
            repeatable=(0.3, True),
        )
        if self.random.random() < 0.25:
            move |= {"optional": True, "times": self.random.randint(1, 3)}
        if self.random.random() < 0.7:
            move |= {"to": self.route(), "quorum": pick([1, 1, 1, 1, 2, "majority", "all", "2/3"])}
        return move


@cache
def written():
    return [Author(seed).protocol() for seed in range(PROTOCOLS)]


def accepted():
    return (protocol for protocol in written() if not checker.faults_in(protocol))


def next_event(game, random, eagerness, delay, dullness):
    """`delay` is the chance of an event at the last moment of the turn, which is what tries the bound in time.

    `dullness` is the chance of one and the same body, which is what makes loops.
    """
    position, protocol = game.position, game.protocol
    now = position.due_ms - 1 if random.random() < delay else game.now_ms
    body = random.choice(["a", "b", None, 1, {"text": random.random()}, random.random(), random.random()])
    body = "b" if random.random() < dullness else body
    if random.random() < 0.15:
        agent, move = random.choice([*position.participants, "stranger"]), f"m{random.randint(0, 3)}"
        wild = Moved(at_ms=now, by=agent, move=move, body=body, turn=random.choice([None, None, 1]))
        late = wild.model_copy(update={"at_ms": position.due_ms})
        return random.choice([wild, wild, late, Elapsed(at_ms=now), Judged(at_ms=now, call="c")])
    legal = [(agent, move) for agent in position.participants for move in legal_moves(protocol, position, agent)]
    if random.random() < eagerness and legal:
        agent, move = random.choice(legal)
        return Moved(at_ms=now, by=agent, move=move, body=body)
    if random.random() < eagerness and position.question:
        fault = random.choice([None, None, None, "APPROVAL_DENIED", "APPROVAL_EXPIRED", "TOOL_FAILED"])
        return Judged(at_ms=now, call="c", verdict=random.choice([True, False, False, "nonsense"]), fault=fault)
    return Elapsed(at_ms=position.due_ms)


def play(protocol, most, seed):
    random = Random(seed)
    seats = {role: random.choice([least, full, full]) for role, (least, full) in protocol.roles.items()}
    try:
        game = Table(protocol, {role: [f"{role}{number}" for number in range(seats[role])] for role in ROLES})
    except SubstrateError as refusal:
        assert refusal.reason == Reason.BAD_ARGUMENTS
        return None
    eagerness, delay, dullness = map(random.choice, ([0.3, 0.9, 0.99], [0.1, 1], [0, 0, 1]))
    for _ in range(10_000):
        if game.outcome:
            return game
        before, event = game.position.to_bytes(), next_event(game, random, eagerness, delay, dullness)
        try:
            game.apply(event)
        except SubstrateError as refusal:
            assert refusal.reason in REFUSALS and game.position.to_bytes() == before
            assert not (event.kind == "elapsed" and event.at_ms == game.position.due_ms)
        game.position = Position.parse(game.position.to_bytes())
        brief_of("id", protocol, game.position, "x0", game.now_ms)
        assert game.position.moves <= most.moves, "over the bound in moves"
        assert game.now_ms <= most.seconds * 1000, "over the bound in time"
    raise AssertionError("it did not end")


def play_all(bounds_of=graph.bounds_of):
    seen = Counter()
    for number, protocol in enumerate(accepted()):
        most = bounds_of(protocol)
        games = [*filter(None, (play(protocol, most, number * GAMES + seed) for seed in range(GAMES)))]
        seen.update(game.outcome["cause"] for game in games)
        seen["accepted"] += 1
        seen["went round"] += any(max(game.position.visits.values()) > 1 for game in games)
        seen["took all its moves"] += any(0 < game.position.moves == most.moves for game in games)
        seen["took all its time"] += any(0 < game.now_ms == most.seconds * 1000 for game in games)
    return seen


@pytest.mark.slow
def test_every_accepted_protocol_ends_within_its_bounds():
    seen = play_all()
    assert PROTOCOLS / 4 < seen["accepted"] < PROTOCOLS * 3 / 4 and seen["went round"] > 100, seen
    causes = "move all_moved no_quorum deadline limit judge judge_failed approved denied max_moves no_progress error"
    assert all(seen[one] for one in [*causes.split(), "took all its moves", "took all its time"]), seen


@pytest.mark.parametrize(("field", "what"), [("moves", "moves"), ("seconds", "time")])
def test_a_bound_that_is_one_too_small_is_caught(field, what):
    def too_small(protocol):
        most = graph.bounds_of(protocol)
        return replace(most, **{field: getattr(most, field) - (getattr(most, field) > 3)})

    with pytest.raises(AssertionError, match=f"over the bound in {what}"):
        play_all(too_small)


def test_a_checker_that_takes_a_deadline_for_a_move_is_caught(monkeypatch):
    edges_of = graph.edges_of

    def loosely(protocol):
        return [replace(edge, by_move=edge.by_move or "deadline" in edge.label) for edge in edges_of(protocol)]

    for module in (checker, graph):
        monkeypatch.setattr(module, "edges_of", loosely)
    with pytest.raises(AssertionError, match="over the bound"):
        play_all()
