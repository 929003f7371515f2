"""coordinate-mediation/3.0. Each request is a call of one of the tools in `recipients`."""

from typing import Any

from pydantic import BaseModel, Field

from substrate.adapter import Draft, Follow, Host, JsonObject, Reason, State, SubstrateError, strictjson
from substrate_adapters.didcomm.addresses import BROKER, Addresses
from substrate_adapters.didcomm.envelopes import Message
from substrate_adapters.didcomm.inbound import Inbound, Protocol
from substrate_adapters.didcomm.mediator.recipients import LIST, MOST_RECIPIENTS, MOST_UPDATES, UPDATE, Update
from substrate_adapters.didcomm.mediator.rights import MEDIATE
from substrate_adapters.didcomm.problems import Problem

COORDINATION = "https://didcomm.org/coordinate-mediation/3.0"

_DENIALS = (Reason.NOT_ALLOWED, Reason.DENIED, Reason.APPROVAL_DENIED, Reason.APPROVAL_EXPIRED)


class _Updates(BaseModel):
    updates: list[Update] = Field(max_length=MOST_UPDATES)


class _Paginate(BaseModel):
    limit: int = Field(ge=0)
    offset: int = Field(ge=0)


class _Query(BaseModel):
    paginate: _Paginate | None = None


class Coordination:
    def __init__(self, host: Host, addresses: Addresses) -> None:
        self._gateway = host.gateway
        self._addresses = addresses
        handlers = {"mediate-request": self._request, "recipient-update": self._update, "recipient-query": self._query}
        self.protocol = Protocol(COORDINATION, ("mediator",), handlers)

    async def _request(self, inbound: Inbound) -> Message:
        try:
            await self._call(inbound, MEDIATE, {})
        except SubstrateError as error:
            if error.reason not in _DENIALS:
                raise
            return inbound.reply(f"{COORDINATION}/mediate-deny", {})
        return inbound.reply(f"{COORDINATION}/mediate-grant", {"routing_did": [await self._addresses.of(BROKER)]})

    async def _update(self, inbound: Inbound) -> Message:
        outcomes = await self._call(inbound, UPDATE, inbound.body(_Updates).model_dump())
        return inbound.reply(f"{COORDINATION}/recipient-update-response", outcomes)

    async def _query(self, inbound: Inbound) -> Message:
        asked = inbound.body(_Query).paginate
        bounds = {name: min(value, MOST_RECIPIENTS) for name, value in asked or ()}
        page = await self._call(inbound, LIST, bounds)
        body: JsonObject = {"dids": [{"recipient_did": did} for did in page["dids"]]}
        if asked:
            body["pagination"] = {"count": len(page["dids"]), "offset": asked.offset, "remaining": page["remaining"]}
        return inbound.reply(f"{COORDINATION}/recipient", body)

    async def _call(self, inbound: Inbound, tool: str, arguments: JsonObject) -> Any:
        draft = Draft(tool, strictjson.dump(arguments), inbound.idempotency_key)
        call = await self._gateway.call(inbound.caller, draft, Follow(briefly=True))
        if call.state is State.HELD:
            raise Problem.held()
        if call.error:
            raise call.error
        return call.value
