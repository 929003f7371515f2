"""Orders, makes and reports broker calls. Their table, queue and claim are stored under the name `commission`."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields, replace
from functools import cached_property, partial

import anyio

from substrate.base.background import cancelled_once, spawn
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.agents.agent import WITHIN
from substrate.kernel.calls import rows
from substrate.kernel.calls.following import Follow
from substrate.kernel.calls.hooks import OutcomeHook
from substrate.kernel.calls.request import ORDERED_AS, Request
from substrate.kernel.calls.route import LOOKUP, Check, Route
from substrate.kernel.calls.states import NOWHERE, STORED
from substrate.kernel.feature import CallListener, Feature, Host
from substrate.kernel.record import CallRecord, Note
from substrate.model.call import Call, State
from substrate.model.envelope import Draft
from substrate.store import Transaction
from substrate.store.cluster.queue import Item

IDEMPOTENT = Note[bool]("idempotent")
"""Its tool is safe to repeat, which whoever closes the call after a crash may not know yet."""

_PREFIX = "broker/"
_QUEUE = "commissions"
# The node that ordered one makes it at once. The queue is for when that node dies, or the broker cannot take it yet.
_AGAIN_MS = 3000
_LONGEST_PAUSE_MS = 300_000
_NOT_NOW = (Reason.SHUTTING_DOWN, Reason.STORE_UNAVAILABLE, Reason.PAUSED, Reason.TOO_MANY_CALLS)
_FIELDS = [field.name for field in fields(Draft) if field.compare]
_UNMADE = "SELECT 1 FROM commissions WHERE key = $1 AND call_id IS NULL"
_WITHDRAWN = SubstrateError(Reason.CANCELLED, "What this call was made for no longer waits for it.")


class Scheduler(Feature):
    """Owns the broker calls that have been ordered and not yet reported."""

    tables = "substrate.commissions"

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._store, self._queue, self._runner = host.store, host.queue, host.runner
        self._making: dict[str, anyio.CancelScope] = {}
        self._serving = asyncio.Event()

    def access_checks(self, route: Route) -> Iterator[Check]:
        if route.keyed:
            yield Check("commission", _check_key)

    def checks(self, route: Route) -> Iterator[Check]:
        if route.within and route.tool.idempotent:
            yield Check(LOOKUP, _note_idempotent)

    def outcome_hooks(self) -> Iterator[OutcomeHook]:
        yield OutcomeHook(lambda tx, call, record: self._report(tx, ORDERED_AS.get(record, ""), call), [ORDERED_AS])

    @cached_property
    def _listeners(self) -> dict[str, CallListener]:
        return {owner: listener for one in self.host.features for owner, listener in one.call_listeners().items()}

    async def order(self, tx: Transaction, key: str, who: JsonObject | str, draft: Draft) -> None:
        """`key` is `OWNER/anything`, and is never used twice. `who` is a stored caller, or an agent's name."""
        said = {name: value for name in _FIELDS if (value := getattr(draft, name))} | {"body": draft.body.decode()}
        order = {"key": key, "who": who, "draft": said, "at_ms": self._store.now_ms()}
        await tx.execute("INSERT INTO commissions VALUES ($1, NULL)", key)
        await self._remind(tx, order)
        tx.after_commit(partial(self._start, order))

    async def withdraw(self, tx: Transaction, key: str, *, running: bool = True) -> bool:
        """True if its call will never be made, and so never reported. Otherwise that call is cancelled.

        Without `running`, one that its tool is working on is left to end, so that its outcome will be known.
        """
        if await self._strike(tx, key, None):
            return True
        row = await tx.fetch_one("SELECT call_id FROM commissions WHERE key = $1", key)
        if row and (running or await rows.node_of(tx, row[0]) in (NOWHERE, STORED)):
            await self._queue.put(tx, _QUEUE, {"cancel": row[0]})
        return False

    async def give_up(self, tx: Transaction, why: SubstrateError, most: int) -> bool:
        """Report as `unknown` up to `most` of those that have not been made. False if there are none."""
        unmade = await tx.fetch("SELECT key FROM commissions WHERE call_id IS NULL LIMIT $1", most)
        for (key,) in unmade:
            await self._report(tx, key, Call("", "", "", State.UNKNOWN, error=why))
        return bool(unmade)

    async def run(self) -> None:
        self._serving.set()
        try:
            await self._queue.serve(_QUEUE, self._handle)
        finally:
            for making in self._making.values():
                making.cancel()

    async def _handle(self, item: Item) -> None:
        async def remind(tx: Transaction) -> None:
            if await tx.fetch_one(_UNMADE, item.data["key"]):
                await self._remind(tx, item.data)
                tx.after_commit(partial(self._start, item.data))

        if "cancel" in item.data:
            await self._runner.cancel(item.data["cancel"], _WITHDRAWN)
        else:
            await self._store.write(remind)

    async def _remind(self, tx: Transaction, order: JsonObject) -> None:
        """One that has waited long, for a paused agent for instance, is tried less often."""
        now = self._store.now_ms()
        pause = min(max((now - order.get("at_ms", now)) // 10, _AGAIN_MS), _LONGEST_PAUSE_MS)
        await self._queue.put(tx, _QUEUE, order, call_id=order["key"], due_ms=now + pause)

    def _start(self, order: JsonObject) -> None:
        key = order["key"]
        if key not in self._making and not self._runner.draining:
            self._making[key] = anyio.CancelScope()
            spawn(self.host.tasks, self._make_unless_struck(order))

    async def _make_unless_struck(self, order: JsonObject) -> None:
        try:
            with self._making[order["key"]]:
                await cancelled_once(self._make(order))
        finally:
            del self._making[order["key"]]

    async def _make(self, order: JsonObject) -> None:
        key, who, said = order["key"], order["who"], order["draft"]
        draft = replace(Draft(**said), body=said["body"].encode(), idempotency_key=_PREFIX + key, detach=True)
        # A node that starts closes the calls of its predecessor, and so may order more, before it has its providers.
        await self._serving.wait()
        call = await self._call(who, draft)
        while most := _cap_met_by(call):
            if not await self._has_its_turn(key, call.agent, most):
                return
            call = await self._call(who, draft)
        if not call.id:  # it left no record, so no hook has heard of it
            with suppress(SubstrateError):
                await self._store.write(lambda tx: self._report(tx, key, call))

    async def _has_its_turn(self, key: str, agent: str, most: int) -> bool:
        """False once it is no longer to be made. It looks again now and then, since a turn may go unused."""
        while True:
            has_room = False
            with suppress(TimeoutError):
                async with asyncio.timeout(_AGAIN_MS / 1000):
                    await self._runner.until_fewer(agent, most)
                has_room = True
            try:
                is_wanted = bool(await self._store.fetch_one(_UNMADE, key))
            except SubstrateError:
                return False  # the queue will see to it
            if has_room or not is_wanted:
                return is_wanted

    async def _call(self, who: JsonObject | str, draft: Draft) -> Call:
        try:
            caller = who if isinstance(who, str) else self.host.registry.recall(who)
            return await self.host.gateway.call_within(caller, draft, Follow(wait=False))
        except SubstrateError as error:
            return Call("", "", draft.tool, State.REFUSED, error=error)

    async def _report(self, tx: Transaction, key: str, call: Call) -> None:
        may_pass = call.error is not None and call.error.reason in _NOT_NOW and call.state is not State.UNKNOWN
        if await self._strike(tx, key, call.id) or (not may_pass and await self._strike(tx, key, None)):
            await self._listeners[key.partition("/")[0]](tx, key, call)

    async def _strike(self, tx: Transaction, key: str, call_id: str | None) -> bool:
        if call_id is None:
            struck = await tx.execute("DELETE FROM commissions WHERE key = $1 AND call_id IS NULL", key)
        else:
            struck = await tx.execute("DELETE FROM commissions WHERE key = $1 AND call_id = $2", key, call_id)
        if struck:
            await self._queue.drop(tx, _QUEUE, key)
            if call_id is None and (making := self._making.get(key)):
                tx.after_commit(making.cancel)  # it may be a wait that leaves no record
        return bool(struck)


def _cap_met_by(call: Call) -> int | None:
    """The most calls in flight that its agent may have, if that is why it was refused."""
    details = call.error.details if call.error and call.state is State.REFUSED else {}
    return details.get("maximum") if details.get("limit") == "caps.calls_in_flight" else None


def _check_key(request: Request) -> None:
    """A request under such a key is the broker's own, and is the only call that the order becomes."""
    key = request.header.idempotency_key
    if not (key and key.startswith(_PREFIX)):
        return
    if request.caller.door != WITHIN:
        advice = f"Idempotency keys that begin with {_PREFIX} are the broker's own. Choose another."
        raise SubstrateError(Reason.IDEMPOTENCY_CONFLICT, advice)
    ORDERED_AS.set(request, key.removeprefix(_PREFIX))
    request.on_record += (_take,)


async def _take(tx: Transaction, record: CallRecord) -> None:
    sql = "UPDATE commissions SET call_id = $2 WHERE key = $1 AND call_id IS NULL"
    if not await tx.execute(sql, ORDERED_AS.get(record), record.id):
        raise SubstrateError(Reason.CANCELLED, "The call is no longer wanted.")


def _note_idempotent(request: Request) -> None:
    if ORDERED_AS.on(request):
        IDEMPOTENT.set(request, True)
