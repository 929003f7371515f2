"""An enrolled peer as the mediator's client. All that it asks for is its own call of a tool, and so passes the gate."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from substrate.adapter import Draft, Host, JsonObject, Reason, State, SubstrateError
from substrate.base import strictjson
from substrate.kernel.calls.following import Follow
from substrate_adapters.didcomm.inbound import Inbound
from substrate_adapters.didcomm.mail.outgoing import Outgoing
from substrate_adapters.didcomm.mediator.clients import LONGEST_WAIT, Listing, Waiting
from substrate_adapters.didcomm.mediator.recipients import LIST, UPDATE, Outcomes, Page, Update, label_of
from substrate_adapters.didcomm.mediator.rights import MEDIATE
from substrate_adapters.didcomm.mediator.stranger_mail import StrangerMail
from substrate_adapters.didcomm.problems import Problem

_DENIALS = (Reason.NOT_ALLOWED, Reason.DENIED, Reason.APPROVAL_DENIED, Reason.APPROVAL_EXPIRED)


class PeerClient:
    def __init__(self, host: Host, outgoing: Outgoing, inbound: Inbound, earlier: StrangerMail) -> None:
        """`earlier` has what was kept for its DID before it was enrolled, which it picks up first."""
        self.name = inbound.caller.name
        self._host = host
        self._outgoing = outgoing
        self._inbound = inbound
        self._caller = inbound.caller
        self._earlier = earlier

    async def ask_for_mediation(self) -> bool:
        try:
            await self._call(MEDIATE, {})
        except SubstrateError as error:
            if error.reason not in _DENIALS:
                raise
            return False
        return True

    async def update(self, updates: list[Update]) -> Outcomes:
        return Outcomes.model_validate(await self._call(UPDATE, {"updates": [one.model_dump() for one in updates]}))

    async def page(self, limit: int, offset: int) -> Page:
        return Page.model_validate(await self._call(LIST, {"limit": limit, "offset": offset}))

    async def peek(self, most: int, *, did: str | None = None, ids: Sequence[str] | None = None) -> Waiting:
        earlier = await self._earlier.peek(most, did, ids)
        label = label_of(did, self._host.agents.roster.named(self.name)) if did else None
        found = await self._outgoing.ask(self._caller, "peek", max=0 if earlier.count else most, label=label, ids=ids)
        sealed = {letter["id"]: await self._outgoing.seal(letter, self.name) for letter in found["messages"]}
        return Waiting(earlier.sealed | sealed, earlier.count + found["count"])

    async def remove(self, ids: Sequence[str]) -> None:
        await self._outgoing.ask(self._caller, "ack_peeked", ids=ids)
        if (await self._earlier.peek(0)).count:
            await self._earlier.remove(ids)

    async def watch(self, seen: Listing | None) -> Listing:
        waiting = {"unlike": seen.version, "wait": LONGEST_WAIT} if seen else {}
        return Listing(**await self._outgoing.ask(self._caller, "peek_ids", **waiting))

    def while_welcome(self) -> AbstractAsyncContextManager[None]:
        return self._host.gateway.while_valid(self._caller)

    async def _call(self, tool: str, arguments: JsonObject) -> Any:
        draft = Draft(tool, strictjson.dump(arguments), self._inbound.idempotency_key)
        call = await self._host.gateway.call(self._caller, draft, Follow(briefly=True))
        if call.state is State.HELD:
            raise Problem.held()
        if call.error:
            raise call.error
        return call.value
