"""A secret in a held call's result, such as a new token, waits encrypted for its caller.

A result's secrets are not stored with it. They go to the request that ran the call, and a held call runs under none.
"""

from dataclasses import replace

from substrate.base import strictjson
from substrate.base.strictjson import JsonObject
from substrate.kernel.calls.runner import Runner
from substrate.kernel.gate.commission import CLAIM
from substrate.model.call import Call, State
from substrate.store import Store, Transaction
from substrate.store.cluster.queue import Item, Queue
from substrate.store.vault import Label, Vault

_QUEUE = "held-secrets"
_KEPT_MS = 3600 * 1000


class HeldSecrets:
    def __init__(self, store: Store, queue: Queue, runner: Runner, vault: Vault) -> None:
        self._store = store
        self._queue = queue
        self._runner = runner
        self._vault = vault

    async def keep(self, tx: Transaction, call: Call, claims: JsonObject) -> None:
        """In the transaction that ends a held call. A run's step has nobody to show a secret to."""
        if CLAIM in claims or call.state is not State.SUCCEEDED:
            return
        if (live := self._runner.live(call.id)) and live.secrets:
            await self._vault.put_within(tx, _label(call.id, call.agent), strictjson.dump(live.secrets))
            whose = {"call": call.id, "agent": call.agent}
            await self._queue.put(tx, _QUEUE, whose, due_ms=self._store.now_ms() + _KEPT_MS)

    async def put_back(self, call: Call) -> Call:
        """For the agent that made the call."""
        if call.state is not State.SUCCEEDED or not (call.receipt and "held_by" in call.receipt.claims):
            return call
        kept = await self._vault.get(_label(call.id, call.agent))
        return replace(call, secrets=strictjson.load(kept.value)) if kept else call

    async def run(self) -> None:
        await self._queue.serve(_QUEUE, self._forget)

    async def _forget(self, item: Item) -> None:
        await self._vault.delete(_label(item.data["call"], item.data["agent"]))


def _label(call_id: str, agent: str) -> Label:
    return Label("approvals.result", call_id, agent, "")
