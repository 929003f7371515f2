"""What the agents do, each with dice of its own. Every request has a name, which is its key and marks its effect."""

import asyncio
import itertools
import random
from contextlib import suppress
from functools import partial

from substrate import Invocation, SubstrateError
from tests.adapters.didcomm.peers import PeerError
from tests.adapters.didcomm.support import TEXT
from tests.chaos.routes import MAIL, ROUTES
from tests.chaos.setting import LEASE, PURSES, effects_in, note_effect

COUNTERS = ["team/a", "team/b"]
WORK = ["call", "serve", "send", "receive", "swap", "pay", "approve", "deny", "conversation", "run", "undo"]
"""Each of these must go well between any two faults."""
RARER_WORK = ["conflict", "overdraft", "deadline", "repeat"]
"""And each of these once in a run."""
DOOR_WORK = [*(route.name for route in ROUTES), *MAIL]
RARER_DOOR_WORK = [f"{route.name} {what}" for route in ROUTES for what in ("repeat", *["denial"] * bool(route.denied))]


class Workload:
    def __init__(self, clients, history, cluster, seed):
        self._clients, self._history, self._folder, self._seed = clients, history, cluster.folder, seed
        self._wallet = cluster.wallet
        self._purse = 0
        self._ended = []
        self._stopping, self._serving = False, True
        self._workers, self._servants, self._providers = [], [], []

    def start(self):
        crew = {self.call: 4, self.swap: 3, self.pay: 3}
        crew |= dict.fromkeys([self.send, self.converse, self.call_carol, self.run, self.run_to_fail], 2)
        crew |= dict.fromkeys([self.hold, self.hold_forbidden, self.abandon, self.repeat], 1)
        for job, count in crew.items():
            self._workers += [asyncio.create_task(self._work(job, f"{job.__name__}{one}")) for one in range(count)]
        for job in (self.read_mail, self.read_mail, self.decide, self.resolve):
            self._servants.append(asyncio.create_task(self._serve(job)))
        for client in self._clients.of("carol"):
            self._providers.append(asyncio.create_task(self._noting_surprises(self.provide(client))))
        if self._wallet:
            jobs = {route.name: partial(self.call_by, route) for route in ROUTES}
            jobs |= {kind: partial(self.send_by, *way) for kind, way in MAIL.items()}
            self._workers += [asyncio.create_task(self._work(job, kind)) for kind, job in jobs.items()]
            for job in (partial(self.read_mail, "dora"), self.read_wallet):
                self._servants.append(asyncio.create_task(self._serve(job)))

    async def finish(self):
        """Nothing new is begun. Those who read mail, approve and resolve go on."""
        self._stopping = True
        await asyncio.wait(self._workers)

    async def finish_serving(self):
        self._serving = False
        await asyncio.wait(self._servants)

    def cancel(self):
        for task in (tasks := [*self._workers, *self._servants, *self._providers]):
            task.cancel()
        return asyncio.gather(*tasks, return_exceptions=True)

    async def _work(self, job, worker):
        dice = random.Random(f"{self._seed}/{worker}")
        for number in itertools.count():
            if self._stopping:
                return
            await self._noting_surprises(job(f"{worker}-{number}", number, dice))
            await asyncio.sleep(dice.uniform(0, 0.3))

    async def _serve(self, job):
        while self._serving:
            await self._noting_surprises(job())
            await asyncio.sleep(0.1)

    async def _noting_surprises(self, work):
        try:
            await work
        except Exception as error:
            self._history.add("surprise", what=f"{work.__name__} raised {error!r}")

    def _did(self, work, call):
        if call.state == "succeeded":
            self._history.did(work)

    async def call(self, name, number, dice):
        agent, tool = dice.choice(["alice", "bob"]), dice.choice(["shared.do", "own.do"])
        request = agent, tool, {"name": name, "seconds": dice.uniform(0, 0.2)}, name
        self._did("call", await self._clients.call(*request))
        self._ended.append(request)

    async def call_by(self, route, name, number, dice):
        """Every fourth is sent again once it has ended, and followed by one that a rule denies."""
        request = route.request(name, dice.choice(route.tools), seconds=round(dice.uniform(0, 0.2), 3))
        self._did(route.name, await self._clients.call(*request, door=route.door))
        if number % 4 == 0:
            self._did(f"{route.name} repeat", await self._clients.call(*request, door=route.door))
        if number % 4 == 0 and route.denied:
            call = await self._clients.call(*route.request(f"{name}-denied", route.denied), door=route.door)
            if call.state == "refused" and "DENIED" in (call.error.reason, call.error.details.get("remote_reason")):
                self._history.did(f"{route.name} denial")
        await asyncio.sleep(dice.uniform(0, 0.5))

    async def send_by(self, agent, door, to, name, number, dice):
        await self._clients.call(agent, "substrate.send", {"to": to, "body": name}, name, door=door)
        await asyncio.sleep(dice.uniform(0.2, 0.8))

    async def read_wallet(self):
        while self._wallet.pending():
            with suppress(PeerError):  # its sender was killed before all of it was written
                if (message := self._wallet.next())["type"] == TEXT:
                    self._delivered(message["body"]["content"], message["id"], self._history.now())

    def _delivered(self, name, id, began):
        self._history.add("delivered", name=name, id=id, began=began)
        if (kind := name.rpartition("-")[0]) in MAIL:
            self._history.did(kind)

    async def provide(self, client):
        async def serve(name: str, seconds: float, call: Invocation) -> str:
            note_effect(self._folder, "serve", name, call.traceparent)
            await asyncio.sleep(seconds)
            return name.upper()

        await client.provide([serve], drain=1)

    async def call_carol(self, name, number, dice):
        arguments = {"name": name, "seconds": dice.uniform(0, 0.2)}
        self._did("serve", await self._clients.call("alice", "carol.serve", arguments, name))

    async def repeat(self, name, number, dice):
        """As a program does that has lost its own notes."""
        if self._ended:
            self._did("repeat", await self._clients.call(*dice.choice(self._ended)))

    async def repeat_the_first(self):
        for request in self._ended[:3]:
            self._did("repeat", await self._clients.call(*request))

    async def send(self, name, number, dice):
        """The sleeper reads its mail only at the end, so that some has lain through every fault."""
        arguments = {"to": "bob" if number % 4 else "sleeper", "body": name}
        self._did("send", await self._clients.call("alice", "substrate.send", arguments, name))

    async def read_mail(self, agent="bob"):
        async def receive(client):
            return self._history.now(), await client.receive(100, wait=0.3, lease=LEASE)

        began, messages = await self._clients.ask(agent, receive)
        for message in messages:
            self._delivered(message.body, message.id, began)
        try:
            await self._clients.ask(agent, lambda client: client.ack(*messages))
        except SubstrateError as error:
            if error.reason != "LEASE_LOST":
                raise
            return
        for message in messages:
            self._history.add("acknowledged", id=message.id)
            self._history.did("receive")

    async def read_counter(self, key):
        began = self._history.now()
        entry = await self._clients.ask("alice", lambda client: client.memory.get(key))
        count, version = (entry.value, entry.version) if entry else (0, 0)
        self._history.add("read", key=key, count=count, began=began)
        return count, version

    async def swap(self, name, number, dice):
        count, version = await self.read_counter(key := dice.choice(COUNTERS))
        await asyncio.sleep(dice.uniform(0, 0.1))
        arguments = {"key": key, "value": count + 1, "version": version}
        # Now and then two write from the same reading, of whom one must lose.
        names = [name] if number % 5 else [name, f"{name}-rival"]
        puts = (self._clients.call("alice", "substrate.memory_put", arguments, one) for one in names)
        for call in await asyncio.gather(*puts):
            self._did("swap", call)
            if call.error and call.error.reason == "CONFLICT":
                self._history.did("conflict")

    async def pay(self, name, number, dice):
        purse = min(self._purse, PURSES - 1) if number % 4 else dice.randrange(min(self._purse + 1, PURSES))
        await self.pay_from(purse, name, dice.choice(["alice", "bob"]), dice.uniform(0, 0.2))
        await asyncio.sleep(dice.uniform(0, 0.5))

    async def pay_from(self, purse, name, agent="alice", seconds=0):
        call = await self._clients.call(agent, f"shared.pay{purse}", {"name": name, "seconds": seconds}, name)
        self._did("pay", call)
        if call.error and call.error.reason == "BUDGET_SPENT":
            self._history.did("overdraft")
            self._purse = max(self._purse, purse + 1)

    @property
    def is_broke(self):
        return self._purse >= PURSES

    async def hold(self, name, number, dice, forbidden=False):
        arguments = {"name": name, "seconds": dice.uniform(0, 0.1), "forbidden": forbidden}
        call = None
        # An approved call is refused if its node ends before it has started it. Its key is then free.
        while call is None or (call.state == "refused" and call.error.retryable):
            call = await self._clients.call("alice", "shared.guarded", arguments, name, wait=False)
            call = await self._clients.outcome("alice", call, name)
        self._did("approve", call)
        if call.error and call.error.reason == "APPROVAL_DENIED":
            self._history.did("deny")

    async def hold_forbidden(self, name, number, dice):
        await self.hold(name, number, dice, forbidden=True)

    async def decide(self):
        async def decide(held):
            tool = "admin.deny" if held["arguments"].get("forbidden") else "admin.approve"
            await self._clients.call("operator", tool, {"id": held["id"]}, f"{held['id']}@{self._history.now()}")

        await asyncio.gather(*map(decide, await self._clients.listing("admin.approvals", "approvals")))

    async def _open(self, name, **terms):
        terms |= {"protocol": "errand", "roles": {"asker": "alice", "helper": "bob"}, "input": {"name": name}}
        call = await self._clients.call("alice", "substrate.conversation_open", terms, name)
        return call.value["id"]

    async def _end_of(self, id):
        return await self._clients.ask("alice", lambda client: client.conversations.join(id).outcome())

    async def converse(self, name, number, dice):
        id = await self._open(name)
        for agent, move in (("alice", "ask"), ("bob", "help")):
            await self._clients.ask(agent, lambda client: client.conversations.join(id).wait())
            await self._clients.call(agent, "substrate.conversation_move", {"id": id, "move": move}, f"{name}/{move}")
        if (await self._end_of(id)).end == "success":
            self._history.did("conversation")

    async def abandon(self, name, number, dice):
        """Nobody moves, or even waits, for every other one."""
        id = await self._open(name, deadlines={"*": f"{dice.randint(200, 1000)}ms"})
        if number % 2 == 0:
            await self._end_of(id)
            self._history.did("deadline")

    async def run(self, name, number, dice, succeeds=True):
        call = await self._clients.call("alice", "saga.run", {"name": name, "succeeds": succeeds}, name, wait=False)
        call = await self._clients.outcome("alice", call, name)
        self._did("run", call)
        if call.error and (undone := call.error.details.get("undone")):
            self._history.add("undone", name=name, steps=undone)
            self._history.did("undo")

    async def run_to_fail(self, name, number, dice):
        await self.run(name, number, dice, succeeds=False)

    async def resolve(self):
        """As a person would, from the tool's own records. Never `retry`: a paused node may yet make the call."""
        runs = await self._clients.listing("admin.workflow_list", "runs")
        for id in (run["id"] for run in runs if run["status"] == "unknown"):
            run = await self._clients.query("operator", "admin.workflow_get", id=id)
            for step in (step["path"] for step in run["steps"] if step["state"] == "unknown"):
                name = f"{run['input']['name']}/{step}"
                has_run = bool(effects_in(self._folder, name))
                arguments = {"id": id, "step": step, "outcome": "succeeded" if has_run else "failed"}
                await self._clients.call(
                    "operator", "admin.workflow_resolve", arguments, f"{name}@{self._history.now()}"
                )
