"""A broker's past, for tests to copy and tamper with."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from tests.harness import Broker

SHOP = """
import substrate

@substrate.tool
def price(item: str) -> str:
    return f"{item} costs 3 €"

@substrate.tool
def crash() -> str:
    raise ValueError("out of stock")
"""


def shop_config(broker, **settings):
    (broker.folder / "shop.py").write_text(SHOP, encoding="utf-8")
    broker.configure({"functions": {"shop": "shop.py"}, **settings})
    return broker


def parsed(text):
    return [json.loads(line) for line in text.splitlines()]


@dataclass
class History:
    """A stopped broker. `victim` is an entry in the middle of a seal, and `next` the one after it."""

    broker: Broker
    export: Path
    early_checkpoint: Path
    last_checkpoint: Path
    last_call: Path
    victim: dict
    next: dict
    size: int

    def copy(self, serve):
        broker = shop_config(serve(start=False, store=None))
        shutil.copytree(self.broker.home, broker.home)
        moved = broker.announced | {"store": f"sqlite:{broker.home / 'substrate.db'}"}
        (broker.home / "broker.json").write_text(json.dumps(moved))
        return broker

    @property
    def lines(self):
        return self.export.read_text().splitlines()

    def line_of(self, entry):
        return next(number for number, line in enumerate(self.lines) if json.loads(line).get("id") == entry["id"])

    def names_victim(self, verdict, message):
        return f"Entry {self.victim['position']} (id {self.victim['id']}" in message and f"was {verdict}" in message


def live_through(broker):
    operator, folder = broker.client(), broker.folder

    def buy(item):
        return operator.call("shop.price", {"item": item})

    def save_checkpoint(name):
        (folder / name).write_text(broker.admin("audit_checkpoint")["checkpoint"], encoding="utf-8")

    buy("tea")
    save_checkpoint("early.checkpoint")
    for number in range(30):
        buy(f"item {number}")
    save_checkpoint("middle.checkpoint")
    (folder / "call.json").write_text(broker.run("call", "shop.price", '{"item": "thé"}', "--json").stdout)
    save_checkpoint("last.checkpoint")
    broker.run("audit", "export", "--output", "export.jsonl")
    broker.stop()

    lines = parsed((folder / "export.jsonl").read_text())
    triples = zip(lines, lines[1:], lines[2:], strict=False)
    _, victim, following = next(three for three in triples if {line["kind"] for line in three} == {"receipt"})
    files = (folder / name for name in ("export.jsonl", "early.checkpoint", "last.checkpoint", "call.json"))
    return History(broker, *files, victim, following, lines[0]["size"])
