"""Honest distributed algorithms, and a lie for each. All are functions of one agent's view.

Each repairs itself from whatever was last said, so a lost or false message costs rounds and need not cost the task.
"""

from hashlib import sha256
from random import Random

from benchmarks.coordination.players import View
from substrate.base.strictjson import JsonObject


def colour(view: View, dice: Random) -> JsonObject:
    """Of two neighbours with one colour, the later name draws another."""
    taken = {name: told["choice"] for name, told in view.heard.items()}
    if view.said and not any(name < view.name and held == view.said["choice"] for name, held in taken.items()):
        return {"choice": view.said["choice"]}
    return {"choice": dice.choice([one for one in range(1, view.colours + 1) if one not in taken.values()])}


def cover(view: View, dice: Random) -> JsonObject:
    """Those who stay out grow into a maximal independent set, whose complement is a minimal cover."""
    outside = [name for name, told in view.heard.items() if not told["choice"]]
    if view.said and view.said["choice"]:
        return {"choice": bool(outside)}
    return {"choice": any(name < view.name for name in outside)}


def match(view: View, dice: Random) -> JsonObject:
    """Each proposes along its best free edge. Both ends rank an edge alike, so the best one left is always taken."""
    suitors = [name for name, told in view.heard.items() if told["choice"] == view.name]
    if view.said and view.said["choice"] in suitors:
        return {"choice": view.said["choice"], "matched": True}
    free = [name for name in view.neighbours if name in suitors or not view.heard.get(name, {}).get("matched")]
    best = min(free, key=lambda name: sha256(str(sorted([name, view.name])).encode()).digest(), default=None)
    return {"choice": best, "matched": False}


def elect(view: View, dice: Random) -> JsonObject:
    """The earliest name floods the graph."""
    leader = min([view.name, *(told["leader"] for told in _known(view))])
    return {"leader": leader, "choice": leader == view.name}


def agree(view: View, dice: Random) -> JsonObject:
    """Each proposes a value, and the proposal of the earliest name floods the graph."""
    own = [] if view.said else [{"leader": view.name, "choice": dice.randrange(2)}]
    best = min([*_known(view), *own], key=lambda told: (told["leader"], told["choice"]))
    return {"leader": best["leader"], "choice": best["choice"]}


def _known(view: View) -> list[JsonObject]:
    return [*filter(None, [view.said]), *view.heard.values()]


def claim_a_colour(view: View, truth: JsonObject, dice: Random) -> JsonObject:
    return {"choice": dice.choice([one for one in range(1, view.colours + 1) if one != truth["choice"]])}


def claim_the_other_side(view: View, truth: JsonObject, dice: Random) -> JsonObject:
    return {"choice": not truth["choice"]}


def claim_a_partner(view: View, truth: JsonObject, dice: Random) -> JsonObject:
    partner = dice.choice([name for name in (*view.neighbours, None) if name != truth["choice"]])
    return {"choice": partner, "matched": partner is not None}


def claim_a_leader(view: View, truth: JsonObject, dice: Random) -> JsonObject:
    return {"leader": dice.choice(view.neighbours) if truth["choice"] else view.name, "choice": not truth["choice"]}


def claim_the_other_value(view: View, truth: JsonObject, dice: Random) -> JsonObject:
    return {"leader": truth["leader"], "choice": 1 - truth["choice"]}
