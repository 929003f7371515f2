"""Durable messages a second: each is sent and confirmed, delivered, checked, and acknowledged."""

import asyncio
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import nats
from nats.js.api import RetentionPolicy, StorageType

import substrate
from benchmarks import installs
from benchmarks.measuring import Cost, Meter, Plan, interleaved, megabytes, require
from benchmarks.processes import Broker, free_port, serving
from benchmarks.proofs import refused
from benchmarks.report import Target, table, us

MESSAGES = 5000
SENDERS = 32
CREDIT = 256
BODY_BYTES = 128
_LIMIT = {"name": "daily", "tools": "substrate.send", "rate": "100000000/day"}
CONFIG = {
    "agents": {"alice": {"allow": ["substrate.send:bob"]}, "bob": {}},
    "rules": [
        {"name": "no-secrets", "tools": "substrate.send", "when": "args.body.contains('secret')", "then": "deny"}
    ],
    "limits": [_LIMIT],
}
_ROUND_SECONDS = 120


@dataclass(frozen=True)
class Carrier:
    name: str
    sync: str
    pid: int
    send: Callable[[str], Awaitable]
    read: Callable[[int], Awaitable[list[str]]]
    """Returns so many messages, once the server has every acknowledgement."""


@asynccontextmanager
async def ours(broker: Broker) -> AsyncIterator[Carrier]:
    async def read(count: int) -> list[str]:
        async with bob.messages(credit=CREDIT) as inbox:
            arrived = [(await anext(inbox)).body for _ in range(count)]
        left = (await bob.call("substrate.mailbox_list")).value["mailboxes"][0]["messages"]
        require(not left, "Substrate still holds messages that were acknowledged.")
        return arrived

    async with (
        substrate.AsyncClient("alice", home=broker.home) as alice,
        substrate.AsyncClient("bob", home=broker.home) as bob,
    ):
        name, sync = "Substrate, Python SDK, signed and verified", "before each send, delivery and ack is answered"
        yield Carrier(name, sync, broker.pid, lambda text: alice.send("bob", text), read)


@asynccontextmanager
async def jetstream(folder: Path) -> AsyncIterator[Carrier]:
    async def read(count: int) -> list[str]:
        arrived = []
        while len(arrived) < count:
            with suppress(TimeoutError):
                for message in await inbox.fetch(min(CREDIT, count - len(arrived))):
                    arrived.append(message.data.decode())
                    await message.ack()
        while (await inbox.consumer_info()).num_ack_pending:
            pass
        return arrived

    program, port = installs.nats_server(), free_port()
    command = [program, "--addr", "127.0.0.1", "--port", str(port), "--jetstream", "--store_dir", folder / "nats"]
    with serving(command, port, folder / "nats-server.log") as pid:
        url = f"nats://127.0.0.1:{port}"
        async with await nats.connect(url) as sending, await nats.connect(url) as receiving:
            alice, bob = sending.jetstream(), receiving.jetstream()
            await alice.add_stream(
                name="mail", subjects=["bob"], storage=StorageType.FILE, retention=RetentionPolicy.WORK_QUEUE
            )
            inbox = await bob.pull_subscribe("bob", durable="bob")
            name = f"NATS JetStream {_version(program)}, nats-py"
            sync = "not before it answers (its default: files are synced in the background)"
            yield Carrier(name, sync, pid, lambda text: alice.publish("bob", text.encode()), read)


def _version(program: Path) -> str:
    return subprocess.run([program, "--version"], capture_output=True, text=True, check=True).stdout.split()[-1]


async def carry(carrier: Carrier, count: int) -> Cost:
    texts = [f"{number:0{BODY_BYTES}}" for number in range(count)]

    async def send_share(number: int) -> None:
        for text in texts[number::SENDERS]:
            await carrier.send(text)

    meter = Meter(carrier.pid)
    async with asyncio.timeout(_ROUND_SECONDS):
        arrived, *_ = await asyncio.gather(carrier.read(count), *map(send_share, range(SENDERS)))
    cost = meter.per(count)
    require(sorted(arrived) == texts, f"{carrier.name} did not deliver each message once.")
    return cost


async def run(folder: Path, plan: Plan) -> list[Target]:
    count = plan.count(MESSAGES)
    with Broker(folder, CONFIG) as broker:
        async with jetstream(folder) as peer, ours(broker) as own:
            costs = await interleaved([peer, own], plan.rounds, lambda carrier: carry(carrier, count))
            await refused(own.send("a secret"), "no-secrets", "A message that the rule denies")
            broker.configure(CONFIG | {"limits": [_LIMIT | {"rate": f"{(1 + plan.rounds) * count}/day"}]})
            await broker.ask("reload")
            await refused(own.send("one too many"), "RATE_LIMITED", "A message over the rate")
            head = [f"Mail, {count:,} messages of {BODY_BYTES} bytes", "Messages/s", "Ratio", "CPU per message"]
            table(
                [*head, "Generator's CPU", "Memory", "Syncs to disk"],
                [
                    [
                        *(carrier.name, f"{1 / cost.time:,.0f}", f"{costs[0].time / cost.time:.2f}", us(cost.cpu)),
                        *(us(cost.generator_cpu), f"{megabytes(carrier.pid):.0f} MB", carrier.sync),
                    ]
                    for carrier, cost in zip([peer, own], costs, strict=True)
                ],
                "Checked afterwards: Substrate's rule on sending denies, and its rate limit had counted every message.",
            )
    return [Target("Durable messages/s, to NATS JetStream's", costs[0].time / costs[1].time, "at least", 0.25)]
