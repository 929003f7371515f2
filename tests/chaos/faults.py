"""The faults. Each strikes while a call is known to be running on its victim, and is mended before the next."""

import asyncio
import itertools
import random
import signal
from asyncio import to_thread
from contextlib import suppress

import psutil

from substrate import SubstrateError
from tests.chaos.setting import LEASE, effects_in

_ANYWHERE = ["kill_broker", "stop_broker", "kill_server", "pause_broker", "cut_clients"]
_OF_NODES = ["lose_node", "cut_database", "flap_database", "lose_commit_answer", "crash_database", "kill_everything"]
FAULTS = {
    "sqlite": _ANYWHERE,
    "postgres": [*_ANYWHERE, *_OF_NODES],
}
RESTARTING = {"kill_broker", "stop_broker", "lose_node", "kill_everything"}

_COMMIT_ANSWER = b"C\0\0\0\x0bCOMMIT\0"


async def until(condition):
    """Whoever runs a fault bounds it."""
    while not (value := condition()):  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    return value


class Faults:
    def __init__(self, cluster, clients, history):
        self._cluster, self._clients, self._history = cluster, clients, history
        self._numbers = itertools.count()
        self._witness = self._gate = self._lasts = self._dice = None

    async def strike(self, fault, dice):
        victim, moment, self._lasts = dice.randrange(len(self._cluster.nodes)), dice.random(), dice.uniform(0.2, 1.5)
        node, self._dice = self._cluster.nodes[victim], random.Random(dice.random())
        name, ended = await self._begin_a_call(victim)
        await asyncio.sleep(moment / 4)
        self._history.add("striking", fault=fault, node=victim, during=name)
        try:
            await getattr(self, fault)(node)
            self._gate.touch()
            self._history.add("struck", fault=fault, node=victim, during=name, state=(await ended).state)
        finally:
            ended.cancel()

    async def _begin_a_call(self, victim):
        """It goes on until the fault is mended. Another is tried if a resend took it to the other node."""
        broker = psutil.Process(self._cluster.nodes[victim].process.pid)
        while True:
            name = f"witness-{next(self._numbers)}"
            self._gate = self._cluster.folder / name
            request = "bob", "shared.do", {"name": name, "until": str(self._gate)}, name
            self._witness = await self._clients.call(*request, wait=False, first=victim)
            ended = asyncio.create_task(self._clients.outcome("bob", self._witness, name))
            while not (pids := [one["pid"] for one in effects_in(self._cluster.folder) if one["name"] == name]):
                if (await asyncio.wait([ended], timeout=0.05))[0]:
                    break
            is_there = any(child.pid in pids for child in broker.children(recursive=True))
            if is_there and not ended.done():
                return name, ended
            self._gate.touch()
            await ended

    async def _until_given_up(self, node):
        """The other node closes the victim's call, which it does only once the lease has run out."""
        other = self._clients.of("bob")[1 - self._cluster.nodes.index(node)]
        while True:
            with suppress(SubstrateError):
                return await other.wait(self._witness.id, check=False)
            await asyncio.sleep(0.1)

    async def kill_broker(self, node):
        await to_thread(node.kill)
        await to_thread(node.start)

    async def lose_node(self, node):
        await to_thread(node.kill)
        await self._until_given_up(node)
        await to_thread(node.start)

    async def stop_broker(self, node):
        asyncio.get_running_loop().call_later(self._lasts / 2, self._gate.touch)
        if status := await to_thread(node.stop):
            self._history.add("surprise", what=f"A broker that was asked to stop ended with the status {status}")
        await to_thread(node.start)

    async def kill_server(self, node):
        """With the node's other servers, and not the process that clears up after it."""
        children = psutil.Process(node.process.pid).children(recursive=True)
        servers = {effect["pid"] for effect in effects_in(self._cluster.folder)}
        for server in (child for child in children if child.pid in servers):
            with suppress(psutil.NoSuchProcess):
                server.kill()

    async def pause_broker(self, node):
        node.process.send_signal(signal.SIGSTOP)
        try:
            await asyncio.sleep(LEASE + self._lasts)
            if self._cluster.database:
                await self._until_given_up(node)
        finally:
            node.process.send_signal(signal.SIGCONT)

    async def cut_clients(self, node):
        node.front.cut()
        await asyncio.sleep(self._lasts)
        node.front.mend()

    async def cut_database(self, node):
        """For so long that the node, which runs on, is given up."""
        node.back.cut()
        await self._until_given_up(node)
        node.back.mend()

    async def lose_commit_answer(self, node):
        """The database has committed, and the node cannot know."""
        for _ in range(5):
            node.back.loses = _COMMIT_ANSWER
            await until(lambda: node.back.loses is None)
            node.back.mend()
            await asyncio.sleep(self._lasts / 3)

    async def flap_database(self, node):
        """Too briefly for a lease to run out, and so often that the breaks fall all along a call's path."""
        for _ in range(40):
            node.back.cut()
            await asyncio.sleep(self._dice.uniform(0, 0.05))
            node.back.mend()
            await asyncio.sleep(self._dice.uniform(0, 0.15))

    async def crash_database(self, node):
        await to_thread(self._cluster.database.crash)
        await asyncio.sleep(self._lasts)
        await to_thread(self._cluster.database.start)

    async def kill_everything(self, node):
        nodes, database = self._cluster.nodes, self._cluster.database
        await asyncio.gather(to_thread(database.crash), *(to_thread(one.kill) for one in nodes))
        await to_thread(database.start)
        await asyncio.gather(*(to_thread(one.start) for one in nodes))
