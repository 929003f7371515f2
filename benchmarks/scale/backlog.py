"""A mailbox that stays as full as it was: for each message that is sent, one is received and acknowledged."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import substrate
from benchmarks.mail import BODY_BYTES, CONFIG
from benchmarks.measuring import Plan, require
from benchmarks.processes import Broker
from benchmarks.report import Target
from benchmarks.scale.comparing import FACTOR, Subject, compare

MESSAGES = 2000
_SENT_AT_ONCE = 200


@asynccontextmanager
async def with_backlog(folder: Path, size: int) -> AsyncIterator[Subject]:
    body, queued = "m" * BODY_BYTES, set()

    async def send() -> None:
        queued.add((await alice.send("bob", body)).id)

    async def pass_one() -> None:
        await send()
        (message,) = await bob.receive(1)
        require(message.id in queued and message.body == body, "A message came twice, or was never sent.")
        queued.remove(message.id)
        await bob.ack(message)

    with Broker(folder, CONFIG) as broker:
        async with (
            substrate.AsyncClient("alice", home=broker.home) as alice,
            substrate.AsyncClient("bob", home=broker.home) as bob,
        ):
            for sent in range(0, size, _SENT_AT_ONCE):
                await asyncio.gather(*(send() for _ in range(min(_SENT_AT_ONCE, size - sent))))
            yield Subject(size, broker.pid, {"Send, receive and acknowledge": [pass_one]})
            left = (await bob.call("substrate.mailbox_list")).value["mailboxes"][0]["messages"]
            require(left == size, f"The backlog was to stay at {size}, but is {left}.")


async def run(folder: Path, plan: Plan) -> list[Target]:
    size = plan.count(MESSAGES)
    async with with_backlog(folder / "small", size) as small, with_backlog(folder / "large", FACTOR * size) as large:
        return await compare("messages in a mailbox", small, large, plan, "The backlog was sent through the SDK.")
