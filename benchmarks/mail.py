"""Durable messages a second: each is sent and confirmed, delivered, checked, and acknowledged."""

import asyncio
import os
import shutil
import socket
import statistics
import subprocess
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import nats
import psutil
from nats.js.api import RetentionPolicy, StorageType

import substrate
from benchmarks.contenders import accepts
from tests.harness import PATH, Broker, eventually

SENDERS = 32
CREDIT = 256
BODY_BYTES = 128
MOST_MESSAGES = 100_000
_ROUND_SECONDS = 600


@dataclass(frozen=True)
class Carrier:
    name: str
    sync: str
    pid: int
    carry: Callable[[list[str]], Awaitable[tuple[list[str], float]]]
    """Gives what arrived, and the seconds from the first send until the server had every acknowledgement."""
    peer: bool = False


async def _timed(send: Callable[[str], Awaitable], texts: list[str], read: Awaitable) -> tuple[list[str], float]:
    async def send_share(number: int) -> None:
        for text in texts[number::SENDERS]:
            await send(text)

    began = time.perf_counter()
    arrived, *_ = await asyncio.gather(read, *map(send_share, range(SENDERS)))
    return arrived, time.perf_counter() - began


@contextmanager
def ours(folder: Path) -> Iterator[list[Carrier]]:
    broker = Broker(folder, {"agents": {"alice": {"allow": ["substrate.send:bob"]}, "bob": {}}})

    async def read(bob: substrate.AsyncClient, count: int) -> list[str]:
        arrived = []
        async with bob.messages(credit=CREDIT) as inbox:
            while len(arrived) < count:
                arrived.append((await anext(inbox)).body)
        if (await bob.call("substrate.mailbox_list")).value["mailboxes"][0]["messages"]:
            raise SystemExit("Substrate still holds messages that were acknowledged")
        return arrived

    async def carry(texts: list[str]) -> tuple[list[str], float]:
        async with (
            substrate.AsyncClient("alice", home=broker.home) as alice,
            substrate.AsyncClient("bob", home=broker.home) as bob,
        ):
            await asyncio.gather(alice.info(), bob.info())
            return await _timed(lambda text: alice.send("bob", text), texts, read(bob, len(texts)))

    try:
        broker.start()
        sync = "before each send, delivery and ack is answered (SQLite, `synchronous=FULL`)"
        yield [Carrier("Substrate, Python SDK, signed and verified", sync, broker.process.pid, carry)]
    finally:
        broker.close()


@contextmanager
def jetstream(folder: Path) -> Iterator[list[Carrier]]:
    program = shutil.which("nats-server", path=os.pathsep.join([PATH, "/usr/sbin"]))
    if program is None:
        print("nats-server is not on the PATH, so mail is measured without its peer. Debian has it by that name.\n")
        yield []
        return
    version = subprocess.run([program, "--version"], capture_output=True, text=True, check=True).stdout.split()[-1]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    async def read(inbox, count: int) -> list[str]:
        arrived = []
        while len(arrived) < count:
            with suppress(TimeoutError):
                for message in await inbox.fetch(min(CREDIT, count - len(arrived))):
                    arrived.append(message.data.decode())
                    await message.ack()
        while (await inbox.consumer_info()).num_ack_pending:
            pass
        return arrived

    async def carry(texts: list[str]) -> tuple[list[str], float]:
        url = f"nats://127.0.0.1:{port}"
        async with await nats.connect(url) as sending, await nats.connect(url) as receiving:
            alice, bob = sending.jetstream(), receiving.jetstream()
            await alice.add_stream(
                name="mail", subjects=["bob"], storage=StorageType.FILE, retention=RetentionPolicy.WORK_QUEUE
            )
            inbox = await bob.pull_subscribe("bob", durable="bob")
            return await _timed(lambda text: alice.publish("bob", text.encode()), texts, read(inbox, len(texts)))

    command = [program, "--addr", "127.0.0.1", "--port", str(port), "--jetstream", "--store_dir", folder]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: accepts(port))
            sync = "not before it answers (its default: files are synced in the background)"
            yield [Carrier(f"NATS JetStream {version}, nats-py", sync, server.pid, carry, peer=True)]
        finally:
            server.terminate()


async def measure(carrier: Carrier, count: int) -> tuple[float, float]:
    """Messages a second, and the server's microseconds of CPU for each."""
    texts, process = [f"{number:0{BODY_BYTES}}" for number in range(count)], psutil.Process(carrier.pid)
    cpu = sum(process.cpu_times()[:2])
    async with asyncio.timeout(_ROUND_SECONDS):
        arrived, took = await carrier.carry(texts)
    if sorted(arrived) != texts:
        raise SystemExit(f"{carrier.name} did not deliver each message once")
    return count / took, (sum(process.cpu_times()[:2]) - cpu) / count * 1e6


async def compare(carriers: list[Carrier], rounds: int, count: int) -> None:
    samples: dict[Carrier, list[tuple[float, float]]] = {carrier: [] for carrier in carriers}
    for carrier in carriers:
        await measure(carrier, min(count, 500))
    for _ in range(rounds):
        for carrier in carriers:
            samples[carrier].append(await measure(carrier, count))
    medians = {carrier: list(map(statistics.median, zip(*samples[carrier], strict=True))) for carrier in carriers}
    best = max((medians[carrier][0] for carrier in carriers if carrier.peer), default=None)
    print(f"| Mail, {count:,} messages of {BODY_BYTES} bytes | Messages/s | Ratio | CPU per message | Syncs to disk |")
    print("|---|--:|--:|--:|---|")
    for carrier, (rate, cpu) in medians.items():
        ratio = f"{rate / best:.2f}" if best else ""
        print(f"| {carrier.name} | {rate:,.0f} | {ratio} | {cpu:.0f} µs | {carrier.sync} |")
