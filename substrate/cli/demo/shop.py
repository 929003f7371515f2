"""`substrate demo --console`: a small shop's day, left running. Each scene leaves something on a console's page."""

import itertools
import logging
import shlex
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import httpx2

from substrate.base.errors import SubstrateError
from substrate.base.names import OPERATOR
from substrate.cli.demo import bridges
from substrate.cli.demo.bridges import missing_extras
from substrate.cli.demo.narrator import heading, outcome, prose, verbatim
from substrate.cli.demo.stage import SCRIPTS, TIMEOUT, Stage, expect, open_stage, wait_until
from substrate.cli.output import open_in_browser
from substrate.model.call import Call, State
from substrate.model.marker import ToolError
from substrate_identity import Grant

_RIGHTS = {
    "planner": [
        *("fulfil.run", "billing.*", "warehouse.*", "packer.*", "carrier.*", "forecast.*"),
        *("substrate.approval", "substrate.publish:orders.*", "substrate.conversation_open"),
    ],
    "support": ["billing.balance", "billing.refund", "forecast.*", "substrate.conversation_open"],
    "packer": ["substrate.provide", "carrier.*"],
    "intern": [],
    "assistant": ["billing.balance", "carrier.*"],
    "buyer": [],
}
_KILOS = {"kettle": 2, "lamp": 3, "piano": 240}


class Shop:
    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._as = stage.client
        self._chores: list[Callable[[], object]] = []

    def scenes(self) -> list[Callable[[], str]]:
        """In order. Each says what it has left to look at."""
        return [self._open, self._connect, self._fulfil, self._hold, self._upgrade, self._write, self._confer]

    def chores(self) -> Iterator[Callable[[], object]]:
        """Everyday calls without end, of which a few fail or are refused."""
        mistakes = itertools.cycle(
            [
                partial(self._try, "support", "billing.balance", order="A-9999"),
                partial(self._try, "intern", "billing.refund", order="A-1001", amount=5),
                partial(self._try, "intern", "warehouse.stock", item="zeppelin"),
            ]
        )
        for mistake in mistakes:
            yield from self._chores * 2
            yield mistake

    def _open(self) -> str:
        self._stage.start("shop.yaml")
        for name, rights in _RIGHTS.items():
            self._stage.enrol(name, rights, groups=["staff"])
        self._as(OPERATOR).call("admin.status", {"wait": True})
        self._chores += [
            partial(self._try, "planner", "warehouse.stock", item="lamp"),
            partial(self._try, "support", "billing.balance", order="A-1001"),
            partial(self._try, "intern", "clock.get_current_time", timezone="Asia/Tokyo"),
        ]
        return "agents with budgets, and a server that cannot start"

    def _connect(self) -> str:
        assistant = bridges.HttpAgent(self._stage, "assistant")
        self._chores += [
            partial(assistant.over_mcp, "warehouse.stock", {"item": "kettle"}),
            partial(assistant.over_mcp, "clock.get_current_time", {"timezone": "Europe/Oslo"}),
            partial(assistant.over_mcp, "billing.balance", {"order": "A-1002"}),
        ]
        protocols = ["gRPC", "MCP"]
        if bridges.has_extra("a2a") or bridges.has_extra("didcomm"):
            carrier = bridges.start_carrier(self._stage)
        if bridges.has_extra("a2a"):
            bridges.wrap_forecast(self._stage, carrier)
            self._chores += [
                partial(bridges.HttpAgent(self._stage, "buyer").over_a2a, "warehouse.stock", {"item": "lamp"}),
                partial(self._try, "support", "forecast.send", text="Oslo"),
            ]
            protocols.append("A2A")
        if bridges.has_extra("didcomm"):
            bridges.pair(self._stage, carrier)
            self._chores += [
                partial(bridges.ask_as_carrier, carrier, "billing.balance", {"order": "A-1003"}),
                partial(self._try, "planner", "carrier.parcels.quote", kilos=5),
            ]
            protocols.append("DIDComm")
        self._serve_as_packer()
        for chore in itertools.islice(self.chores(), 2 * len(self._chores) + 1):
            chore()
        return f"calls over {', '.join(protocols)}"

    def _serve_as_packer(self) -> None:
        packer, ready = self._as("packer"), threading.Event()

        def pack(order: str, item: str) -> dict[str, object]:
            """Box an item, and price its postage."""
            left = packer.call("warehouse.stock", {"item": item}).value["result"]
            if (kilos := _KILOS[item]) > 30:
                raise ToolError(f"No box holds a {item} of {kilos} kg.")
            parcel = {"order": order, "kilos": kilos, "in_stock": left}
            if bridges.has_extra("didcomm"):
                parcel["postage"] = packer.call("carrier.parcels.quote", {"kilos": kilos}).value
            return parcel

        def serve() -> None:
            # Ctrl-C stops the broker under it, which is worth neither a warning nor an error.
            logging.getLogger("substrate.client").setLevel(logging.ERROR)
            with suppress(SubstrateError):
                packer.provide([pack], drain=1, on_ready=lambda _: ready.set())

        threading.Thread(target=serve, daemon=True).start()
        expect(ready.wait(TIMEOUT), "the packer could not offer its tool.")

    def _fulfil(self) -> str:
        for agent in ("support", "intern"):
            self._as(agent).subscribe("orders.*")
        for order, item, ending in [("A-1004", "kettle", State.SUCCEEDED), ("A-1005", "piano", State.FAILED)]:
            run = self._try("planner", "fulfil.run", order=order, item=item, amount=480)
            expect(run.state is ending, f"the run for {order} ended as {run.state}. {run.text or run.error}")
        self._as("planner").call("fulfil.run", {"order": "A-1006", "item": "lamp", "amount": 1800}, wait=False)
        wait_until(lambda: self._as(OPERATOR).call("admin.approvals").value["approvals"], "no run waits for approval.")
        return "three runs: one retried, one undone and one waiting"

    def _hold(self) -> str:
        home = self._stage.home
        grant = Grant.issue(
            home.key("support"), home.key("intern").did, "billing.refund", broker=self._stage.did, ttl=86400
        )
        self._as("support").call("billing.refund", {"order": "A-1002", "amount": 1200}, wait=False)
        self._as("intern").call("billing.refund", {"order": "A-1003", "amount": 650}, wait=False, grants=grant)
        return "two refunds to approve, one of them delegated"

    def _upgrade(self) -> str:
        (self._stage.home.path / "upgraded").touch()
        self._stage.run("provider", "restart", "warehouse")
        return "a tool whose description has changed"

    def _write(self) -> str:
        self._as("planner").send("intern", {"task": "Count the shelves", "aisle": 99})
        for message in self._as("intern").receive(wait=TIMEOUT, mailbox="intern"):
            message.nack(dead=True, note="There is no aisle 99.")
        self._as("support").send("planner", "A-1002 arrived broken. I have asked for a refund.")
        self._as("packer").send("planner", "We are short of large boxes.")
        return "mail, subscriptions and a dead letter"

    def _confer(self) -> str:
        goal = "Tell the customer why A-1005 was cancelled"
        review = self._as("support").conversations.open(
            "review", {"author": "intern", "reviewer": "support"}, goal=goal
        )
        self._move("intern", review.id, "submit", text="Your order was cancelled.")
        self._move("support", review.id, "revise", comment="Say why, and that we have paid them back.")
        self._move("intern", review.id, "submit", text="We cannot ship a piano, and have refunded you in full.")
        self._as("support").conversations.join(review.id).move("accept")

        roles = {"manager": "planner", "contractor": ["packer", "intern"]}
        tender = self._as("planner").conversations.open("contract_net", roles, goal="Take stock before the sale")
        self._move("planner", tender.id, "announce", text="Count every shelf. The fewest hours win.")
        self._move("packer", tender.id, "offer", plan="Scan each aisle between parcels.", cost=3)
        self._move("intern", tender.id, "offer", plan="Count by hand.", cost=8)
        self._move("planner", tender.id, "award", to="packer")
        return "a finished conversation, and one that waits for its next move"

    def _move(self, agent: str, conversation: str, move: str, **body: object) -> None:
        self._as(agent).conversations.join(conversation).move(move, body)

    def _try(self, agent: str, tool: str, **arguments: object) -> Call:
        return self._as(agent).call(tool, arguments, check=False)


_PAUSE = 1.5
_CHORES = 2400
"""An hour's worth, so that a forgotten demo does not fill the disk."""


def show(*, browser: bool) -> None:
    with open_stage() as stage:
        heading("A small shop's agents get to work")
        shop = Shop(stage)
        for scene in shop.scenes():
            outcome("ready", scene())
        if advice := missing_extras():
            prose(advice)
        _invite(stage, browser)
        for chore in itertools.islice(shop.chores(), _CHORES):
            _pause(stage)
            with suppress(SubstrateError, httpx2.HTTPError):  # the visitor may have revoked its agent
                chore()
        prose("The agents have stopped calling. The console stays open.")
        while True:
            _pause(stage)


def _invite(stage: Stage, browser: bool) -> None:
    url = stage.client(OPERATOR).call("substrate.console_link").value["url"]
    command = "substrate" if shutil.which("substrate") else str(SCRIPTS / "substrate")
    heading("Open the console")
    verbatim(url)
    prose("The link works once, within two minutes. For another:")
    verbatim(shlex.join([command, "console", "--home", str(stage.home.path)]))
    prose("Ctrl-C stops the broker and deletes its folder.")
    if browser:
        open_in_browser(url)


def _pause(stage: Stage) -> None:
    time.sleep(_PAUSE)
    expect(stage.is_running, "its broker has stopped.")
