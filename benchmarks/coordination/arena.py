"""A real broker, a client for each agent, and the two media on top of them."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path

from benchmarks.coordination.graphs import names
from benchmarks.coordination.mailed import Mailed
from benchmarks.coordination.refereed import Refereed, protocol_for
from benchmarks.coordination.runs import CHAIR
from benchmarks.coordination.tasks import TASKS
from substrate import AsyncClient
from substrate.base.names import fit_name
from substrate.base.strictjson import JsonObject
from tests.harness import Broker


@contextmanager
def broker_for(folder: Path, size: int, models: JsonObject | None = None) -> Iterator[Broker]:
    """`models` is that section of a config. Every agent may ask each of them."""
    (protocols := folder / "protocols").mkdir()
    for task in TASKS.values():
        (protocols / f"{task.name}.yaml").write_text(json.dumps(protocol_for(task), indent=2))
    allow = ["substrate.send:*", *(f"{fit_name(model)}.ask" for model in models or ())]
    agents = {name: {"allow": allow} for name in names(size)}
    agents[CHAIR] = {"allow": ["substrate.send:*", "substrate.conversation_open"]}
    broker = Broker(folder, {"protocols": [protocols], "agents": agents, "models": models or {}})
    try:
        yield broker.start()
    finally:
        broker.close()


@asynccontextmanager
async def media(broker: Broker, size: int) -> AsyncIterator[tuple[Mailed, Refereed]]:
    async with AsyncExitStack() as stack:
        everyone = (CHAIR, *names(size))
        clients = {name: await stack.enter_async_context(AsyncClient(name, home=broker.home)) for name in everyone}
        await asyncio.gather(*(client.info() for client in clients.values()))
        mailed, group = Mailed(clients), await stack.enter_async_context(asyncio.TaskGroup())
        for name in everyone:
            stack.callback(group.create_task(mailed.sort_mail(name)).cancel)
        yield mailed, Refereed(clients)
