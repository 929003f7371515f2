"""Another broker's receipt for a call of ours. It is checked, and then becomes a claim of our own receipt."""

from base64 import b64decode
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BaseModel, Field

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.model.call import Call, State
from substrate.model.envelope import Draft
from substrate.model.lineage import Lineage
from substrate.model.pending import despite_outages
from substrate.model.provider import Invocation, NoAnswer
from substrate.model.receipt import Receipt
from substrate.store import Transaction
from substrate_adapters.didcomm.parties import Pair
from substrate_adapters.didcomm.problems import value_of
from substrate_adapters.didcomm.tools.messages import BUILT_IN, Outcome
from substrate_adapters.didcomm.transport import Component

_CLAIM = "remote"
_LARGEST = 64 * 2**10
_KEEP = "INSERT INTO didcomm_salts VALUES ($1, $2, $3) ON CONFLICT (call_id) DO UPDATE SET salt = $2"


class RemoteRecord(BaseModel):
    """In the form of `substrate call --json`, which `substrate audit verify --receipt` reads."""

    broker: str = Field(description="The key that signed it.")
    id: str
    agent: str
    tool: str
    state: str
    receipt: dict[str, Any]
    salt: str | None = None
    result: dict[str, Any] | None = Field(None, description="Absent once pruned, or if a filter changed it here.")


_CallId = Annotated[str, Field(description="The call's id.")]


class RemoteReceipts(Component):
    """Checks such receipts, and owns `didcomm_salts`, with which their callers can verify them later."""

    async def keep(self, peer: str, invocation: Invocation, outcome: Outcome) -> None:
        """Raises BAD_RECEIPT. Only a broker that we have paired with is held to a receipt."""
        pair = await despite_outages(lambda: self._peers.pair(peer))
        if pair is None or (outcome.receipt is None and _may_be_unrecorded(invocation.tool, outcome)):
            return
        try:
            lineage = Lineage.of(pair.broker, outcome.handovers)
            receipt = _verified(outcome, invocation.tool, pair, lineage)
        except (SubstrateError, ValueError) as error:
            fault = error.message if isinstance(error, SubstrateError) else "Its salt is not base64."
            advice = f"{peer} answered, and the tool may have run, but the answer is withheld. {fault}"
            raise NoAnswer(advice, reason=Reason.BAD_RECEIPT) from None
        claims = receipt.claims
        invocation.claim(_CLAIM, {"broker": claims["broker"], "id": claims["id"], "receipt": receipt.to_json()})

        async def write(tx: Transaction) -> None:
            await tx.execute(_KEEP, invocation.id, outcome.salt, self._store.now_ms())
            if lineage.current != pair.broker:
                await self._peers.hand_over(tx, pair, lineage.current)

        with suppress(SubstrateError):  # the result matters more than its salt
            await self._store.write(write)

    @builtin("substrate.didcomm_receipt", Kind.QUERY, personal=True)
    async def show(self, call: BuiltinCall, id: _CallId) -> RemoteRecord:
        """Fetch the receipt that a paired broker gave for one of your calls, with what is needed to verify it."""
        operator = self._roster.named(call.agent).rights.allows("admin.call_get")
        draft = Draft("admin.call_get" if operator else "substrate.call_get", strictjson.dump({"id": id}))
        ours = value_of(await self._host.gateway.call_within(call.caller, draft))
        remote = ours["receipt"] and Receipt.from_json(ours["receipt"]).claims.get(_CLAIM)
        if not remote:
            raise SubstrateError(Reason.NOT_FOUND, "That call has no other broker's receipt. None has answered it.")
        receipt = Receipt.from_json(remote["receipt"])
        claims = {name: receipt.claims[name] for name in ("broker", "id", "agent", "tool", "state")}
        row = await self._store.fetch_one("SELECT salt FROM didcomm_salts WHERE call_id = $1", ours["id"])
        content = _content(receipt, row[0], ours["result"]) if row and ours["result"] else {}
        return RemoteRecord(**claims, receipt=remote["receipt"], **content)


def _may_be_unrecorded(tool: str, outcome: Outcome) -> bool:
    """A broker records neither its built-in queries, nor refusals beyond their rate."""
    return outcome.state is State.REFUSED or tool.startswith(BUILT_IN)


def _verified(outcome: Outcome, tool: str, pair: Pair, lineage: Lineage) -> Receipt:
    receipt = Receipt.from_json(outcome.receipt)
    if len(receipt.payload) > _LARGEST:
        raise SubstrateError(Reason.BAD_RECEIPT, "Its receipt is too large to keep.")
    try:
        agent = str(receipt.claims["agent"])
        state, salt = outcome.state or State.SUCCEEDED, b64decode(outcome.salt, validate=True)
        call = Call(outcome.id, agent, tool, state, outcome.data, None, receipt, salt)
        claims = call.verify(pair.broker, handovers=lineage.to_json())
        # What is kept must be signed by the key that it names, and go into a receipt of ours.
        if claims["broker"] in lineage.dids and claims["did"] == pair.known_as:
            return receipt
    except (KeyError, TypeError, ValueError, RecursionError):
        raise SubstrateError(Reason.BAD_RECEIPT, "Its receipt is malformed.") from None
    raise SubstrateError(Reason.BAD_RECEIPT, "Its receipt is genuine, but was given to another caller.")


def _content(receipt: Receipt, salt: str, stored: str) -> JsonObject:
    """The result, if as data it is still what the receipt covers."""
    result = strictjson.load(stored)
    try:
        receipt.verify(receipt.claims["broker"], salt=b64decode(salt), result=strictjson.dump(result))
    except SubstrateError:
        return {}
    return {"salt": salt, "result": result}
