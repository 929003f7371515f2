"""What becomes of a held call: it is checked again and let go, or it expires."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial

from substrate.agents.registry import Registry
from substrate.approvals import rows
from substrate.approvals.quorum import Hold, missing
from substrate.approvals.rows import Held
from substrate.call import Call
from substrate.calls import rows as calls
from substrate.calls.inbox import restore
from substrate.calls.outcome import Outcome
from substrate.calls.placement import Placement
from substrate.calls.recorder import Recorder
from substrate.calls.rows import NOWHERE, Opening
from substrate.cluster.queue import Item, Queue
from substrate.cluster.replicas import Replicas
from substrate.config.model import Config
from substrate.errors import Reason, SubstrateError
from substrate.gate import Gate
from substrate.gate.request import Request
from substrate.store import Transaction
from substrate.strictjson import JsonObject

_AGAIN_MS = 2000
_JOINABLE_MS = 24 * 3600 * 1000


class Releaser:
    def __init__(
        self,
        config: Callable[[], Config],
        replicas: Replicas,
        registry: Registry,
        gate: Gate,
        recorder: Recorder,
        placement: Placement,
        queue: Queue,
        draining: Callable[[], bool],
    ) -> None:
        """`gate` has the checks that must hold again."""
        self._config = config
        self._replicas = replicas
        self._registry = registry
        self._gate = gate
        self._recorder = recorder
        self._placement = placement
        self._queue = queue
        self._draining = draining
        self._store = recorder.store

    async def handle(self, item: Item) -> None:
        """An item may come twice, also to two nodes at once."""
        call_id = item.call_id or ""
        if item.data["do"] == "forget":
            await self._store.write(lambda tx: rows.forget(tx, call_id))
            return
        held, waiting = await rows.held(self._store, call_id), await calls.unfinished(self._store, call_id)
        if held is None or waiting is None:
            return
        opening, envelope = waiting
        opening = replace(opening, claims=opening.claims | decisions(held))
        # After an outage, an item that says to run can come before the one that says that it is too late.
        if item.data["do"] == "expire" or held.expires_ms <= self._store.now_ms():
            why = "It was not approved" if missing(held.holds, held.given) else "It was approved, but could not be run"
            await self._refuse(opening, SubstrateError(Reason.APPROVAL_EXPIRED, f"{why} in time. You may ask again."))
            return
        if self._draining():
            await self._try_later(call_id)
            return
        try:
            await self._replicas.fresh()
            request = restore(opening, envelope, held.caller, self._registry, self._config())
            await self._gate.admit(request)
            _check_same(request, held)
        except SubstrateError as error:
            await (self._try_later(call_id) if error.retryable else self._refuse(opening, error))
        else:
            await self._store.write(lambda tx: self._let_go(tx, opening, request))

    async def closed(self, tx: Transaction, call: Call, claims: JsonObject) -> None:
        if "held_by" in claims:
            await rows.stop_timers(tx, call.id)
            if await tx.fetch_one("SELECT 1 FROM approvals WHERE call_id = $1", call.id):
                due_ms = self._store.now_ms() + _JOINABLE_MS
                await self._queue.put(tx, rows.QUEUE, {"do": "forget"}, call_id=call.id, due_ms=due_ms)

    async def fetched(self, call: Call) -> None:
        """From now on the same request is a new one."""
        if call.receipt and "held_by" in call.receipt.claims:
            await self._store.write(lambda tx: rows.forget(tx, call.id))

    async def _let_go(self, tx: Transaction, opening: Opening, request: Request) -> None:
        await tx.lock(f"approval:{opening.id}")
        node = await self._placement.node_for(tx, request)
        if await calls.release(tx, opening, node):
            await self._placement.run_on(tx, node, opening.id, request.caller)

    async def _refuse(self, opening: Opening, error: SubstrateError) -> None:
        await self._store.write(self._recorder.closing(opening, Outcome.refused(error), NOWHERE))

    async def _try_later(self, call_id: str) -> None:
        await self._store.write(partial(try_later, self._queue, call_id, self._store.now_ms()))


async def try_later(queue: Queue, call_id: str, now_ms: int, tx: Transaction) -> None:
    await queue.put(tx, rows.QUEUE, {"do": "run"}, call_id=call_id, due_ms=now_ms + _AGAIN_MS)


def decisions(held: Held) -> JsonObject:
    """For the receipt."""
    return {"approvals": [asdict(approval) for approval in held.given]} if held.given else {}


def check_same_tool(request: Request, claims: JsonObject) -> None:
    if request.tool.hash != claims["tool_hash"]:
        raise SubstrateError(Reason.CONFLICT, "The tool's definition changed while the call was held. Ask again.")


def _check_same(request: Request, held: Held) -> None:
    check_same_tool(request, held.claims)
    if new := {_demand(hold) for hold in request.holds} - {_demand(hold) for hold in held.holds}:
        raise SubstrateError(Reason.CONFLICT, f"The rule {min(new)[0]} changed while the call was held. Ask again.")


def _demand(hold: Hold) -> tuple[str, int, tuple[str, ...]]:
    return hold.rule, hold.needed, tuple(sorted(hold.approvers))
