"""No chain allows what its root does not. The root's own call, through the same broker, is the measure."""

import random
from collections import Counter
from fnmatch import fnmatchcase

import pytest

from substrate import Grant, load_key
from tests.harness import ROOT

NAMES = ["root", "first", "second", "third", "fourth"]
CONFIG = {
    "functions": {"lab": ROOT / "tests" / "lab.py", "other": ROOT / "tests" / "lab.py"},
    "rules": [{"name": "no", "tools": "other.echo", "when": "agent.name == 'root' && args.value == 9", "then": "deny"}],
}
# Each with the object that rights match.
CALLS = [
    *((f"{provider}.echo", {"value": value}, None) for provider in ("lab", "other") for value in (1, 9)),
    ("lab.order", {"lines": []}, None),
    *(("substrate.memory_get", {"key": key}, key) for key in ("team/a", "vault/a")),
    *(("admin.agent_resume", {"name": name}, name) for name in ("root", "first")),
    ("admin.group_list", {}, None),
]
PATTERNS = [
    *["*", "admin.*"] * 4,
    *("lab.*", "*.echo", "lab.ech?", "lab.order", "[lo]*", "*:team/*", "substrate.memory_*:team/*", "lab.echo:1"),
    *("substrate.*", "a*", "admin.agent_*:root", "admin.*:*", "admin.group_list"),
]
CONDITIONS = {
    "has(args.value) && args.value < 5": lambda tool, arguments: arguments.get("value", 5) < 5,
    "args.value > 5": lambda tool, arguments: arguments.get("value", 0) > 5,
    "call.tool != 'lab.echo'": lambda tool, arguments: tool != "lab.echo",
}


def link_allows(link, tool, arguments, thing):
    covers = any(
        fnmatchcase(tool, glob)
        and glob.startswith("admin.") == tool.startswith("admin.")
        and (not scope or (thing is not None and fnmatchcase(thing, scope)))
        for glob, _, scope in (pattern.partition(":") for pattern in link.allow)
    )
    return covers and (not link.when or CONDITIONS[link.when](tool, arguments))


@pytest.mark.slow
def test_a_chain_allows_just_what_its_root_and_every_link_do(serve):
    broker, dice, seen = serve(CONFIG), random.Random(5), Counter()
    clients, operator = [broker.enrol(name) for name in NAMES], broker.client()
    keys = [load_key(broker.home / "keys" / f"{name}.pem") for name in NAMES]
    for key in ("team/a", "vault/a"):
        operator.call("substrate.memory_put", {"key": key, "value": 1})

    for _ in range(70):
        grant, length = None, dice.randint(1, 4)
        for at in range(length):
            allow, when = dice.sample(PATTERNS, 5), dice.choice([*CONDITIONS, *[None] * 12])
            grant = Grant.issue(
                keys[at], keys[at + 1].did, allow, broker=broker.did, parent=grant, when=when, onward=True
            )
        holder, deposited, cut = clients[length], dice.random() < 0.3, dice.random() < 0.1
        if deposited:
            holder.call("substrate.grant_accept", {"grant": grant.text})
        if cut:
            at = dice.randrange(length)
            clients[dice.randint(0, at)].call("substrate.grant_revoke", {"grant": grant.links[at].id})
        rights = {"name": "root", "allow": dice.sample(PATTERNS, dice.randint(0, 4))}
        operator.call("admin.agent_allow", rights)

        for tool, arguments, thing in CALLS:
            by_root = clients[0].call(tool, arguments, check=False).state == "succeeded"
            by_links = not cut and all(link_allows(link, tool, arguments, thing) for link in grant.links)
            call = holder.call(tool, arguments, check=False, grants=None if deposited else grant)
            assert (call.state == "succeeded") == (by_root and by_links), (rights, grant, tool, arguments, call.error)
            assert call.state == "succeeded" or call.error.reason in ("NOT_ALLOWED", "DENIED")
            seen[by_root, by_links] += 1

        operator.call("admin.agent_disallow", rights)
        if deposited:
            holder.call("substrate.grant_revoke", {"grant": grant.id})

    assert len(seen) == 4 and min(seen.values()) > 50, seen
