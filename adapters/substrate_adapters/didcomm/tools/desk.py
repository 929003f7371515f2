"""A peer lists and calls our tools."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from substrate.adapter import Call, Caller, Draft, Event, Host, JsonObject, Reason, State, SubstrateError
from substrate.base import strictjson
from substrate.kernel.calls import lookup as call_lookup
from substrate.kernel.calls.following import Follow
from substrate.model.pending import despite_outages
from substrate.model.principal import CALLER, name_behind
from substrate.model.provider import RENEWED_TIMEOUT
from substrate.store import Transaction
from substrate_adapters.didcomm.envelopes import Message
from substrate_adapters.didcomm.inbound import Handler, Inbound, id_digest, key_of
from substrate_adapters.didcomm.post import Post, Undelivered
from substrate_adapters.didcomm.problems import Problem
from substrate_adapters.didcomm.settings import PROVIDE
from substrate_adapters.didcomm.tools import forms
from substrate_adapters.didcomm.tools.later import Owed, Results
from substrate_adapters.didcomm.tools.news import news_of

_NOTE = "INSERT INTO didcomm_calls VALUES ($1, $2, $3, $4) ON CONFLICT (peer, thread) DO UPDATE SET call_id = $3"
_FIND = "SELECT call_id FROM didcomm_calls WHERE peer = $1 AND thread = $2"
_PRUNE = """
DELETE FROM didcomm_calls WHERE (peer, thread) IN (
    SELECT peer, thread FROM didcomm_calls WHERE created_ms < $1 LIMIT 200
)
"""


class Desk:
    def __init__(self, host: Host, post: Post, results: Results) -> None:
        self.handlers: dict[str, Handler] = {
            "list": self._list,
            "call": self._call,
            "get": self._get,
            "answer": self._answer,
            "cancel": self._cancel,
        }
        self._store = host.store
        self._gateway = host.gateway
        self._agents = host.agents
        self._post = post
        self._results = results
        retention = host.retention
        retention.add("didcomm_calls", lambda tx: tx.execute(_PRUNE, retention.before(retention.settings.content)))

    async def _list(self, inbound: Inbound) -> Message:
        """Never its own tools, or two brokers would each list the other's listing, without end."""
        own = f"{inbound.caller.name}."
        tools = await self._gateway.tools(inbound.caller)
        listed = [tool for tool in tools if tool["name"] != PROVIDE and not tool["name"].startswith(own)]
        return inbound.reply(forms.TOOLS, {"tools": listed})

    async def _call(self, inbound: Inbound) -> Message | None:
        asked = inbound.body(forms.Calling)
        if not inbound.returns:
            await self._check_reachable(inbound.sender)
        self._check_not_forgotten(inbound.message)
        caller = _principal(inbound, asked.meta)
        meta = forms.portable(asked.meta, followed=inbound.returns and asked.after is not None)
        draft = Draft(
            asked.tool,
            strictjson.dump(_arguments(asked, caller)),
            _stated_key(asked, caller) or inbound.idempotency_key,
            None if asked.renews else asked.timeout_ms,
            detach=True,
            traceparent=asked.traceparent,
            meta=meta | ({RENEWED_TIMEOUT: asked.timeout_ms} if asked.renews and asked.timeout_ms else {}),
            grants=asked.grants,
        )
        call = await self._gateway.call(caller, draft, Follow(wait=False, on_id=inbound.made.append))
        owed = Owed.to(inbound, call.id, parsed=asked.parsed) if not (inbound.returns or call.state.final) else None

        async def write(tx: Transaction) -> None:
            if call.state is State.REFUSED and await call_lookup.key_is_taken(tx, caller.name, inbound.idempotency_key):
                return  # an earlier copy of this message made a call, and the thread is that one's
            await tx.execute(_NOTE, *_thread_of(inbound), call.id, self._store.now_ms())
            if owed:
                await self._results.owe(tx, owed)

        if call.id:
            await despite_outages(lambda: self._store.write(write))
        if owed:
            return None
        events: list[Event] = []
        if call.id and call.state not in (State.REFUSED, State.HELD):
            with suppress(SubstrateError):  # it stands as it did for all that we know, and the peer will ask again
                call, events = await news_of(self._gateway, inbound.caller, call.id, asked)
        return await self._reply(inbound, call, asked, events)

    async def _get(self, inbound: Inbound) -> Message:
        return await self._news(inbound, await self._begun(inbound), inbound.body(forms.Asking))

    async def _answer(self, inbound: Inbound) -> Message:
        """An answer may come twice, or after the tool has stopped waiting. Then it is only a `get`."""
        asked, call_id = inbound.body(forms.Answering), await self._begun(inbound)
        answer = {"id": call_id, "round": asked.round, "responses": asked.responses, "error": asked.error}
        draft = Draft("substrate.call_answer", strictjson.dump(answer), f"didcomm-answer:{call_id}:{asked.round}")
        error = (await self._gateway.call(_principal(inbound, asked.meta), draft, Follow(wait=False))).error
        if error and error.reason not in (Reason.CONFLICT, Reason.IDEMPOTENCY_CONFLICT):
            raise error
        return await self._news(inbound, call_id, asked)

    async def _news(self, inbound: Inbound, call_id: str, asked: forms.Asking) -> Message:
        asked = asked if inbound.returns else asked.model_copy(update={"wait": 0})
        call, events = await news_of(self._gateway, inbound.caller, call_id, asked)
        return await self._reply(inbound, call, asked, events)

    async def _cancel(self, inbound: Inbound) -> Message:
        asked = inbound.body(forms.Asking)
        return await self._reply(inbound, await self._gateway.cancel(inbound.caller, await self._begun(inbound)), asked)

    async def _reply(self, inbound: Inbound, call: Call, asked: forms.Asking, events: Sequence[Event] = ()) -> Message:
        body = await self._results.body(inbound.caller, call, parsed=asked.parsed)
        if asked.after is not None:
            body = forms.with_news(body, call, events, asked.after)
        return inbound.reply(forms.RESULT, body)

    async def _begun(self, inbound: Inbound) -> str:
        if row := await self._store.fetch_one(_FIND, *_thread_of(inbound)):
            return str(row[0])
        # A crash can come between a call's record and the note of its thread.
        if call_id := await call_lookup.id_for_key(self._store, inbound.caller.name, key_of(inbound.message.thread)):
            return call_id
        raise SubstrateError(Reason.NOT_FOUND, "No call began this thread. Set `thid` to the id of your `call`.")

    def _check_not_forgotten(self, call: Message) -> None:
        """A backup knows nothing of the calls that came after it, so one that is sent again could run twice."""
        if call.created_time is not None and 1000 * (call.created_time + 1) <= self._agents.roster.restored_ms:
            advice = "This broker was restored from a backup after this message was made, and may have acted on it."
            raise Problem("e.m.me.restored", advice, 409)

    async def _check_reachable(self, did: str) -> None:
        """Before the tool runs, as nobody could be told what came of it."""
        try:
            if not (await self._post.is_mediated_here(did) or await self._post.is_reachable(did)):
                raise Undelivered("Your DID names no HTTP endpoint.", lasting=True)
        except Undelivered as fault:
            advice = f"Nothing was called, as the result could not be sent to you. {fault.why} Set `return_route`."
            raise Problem("e.m.xfer", advice, 400 if fault.lasting else 503) from None


def _principal(inbound: Inbound, meta: JsonObject) -> Caller:
    return replace(inbound.caller, behind=name_behind(meta.get(CALLER)))


def _arguments(asked: forms.Calling, caller: Caller) -> JsonObject:
    """Mail that is sent by a call says whose it is, so that the reply finds that agent."""
    speaks = asked.tool == "substrate.send" and caller.behind
    return {"speaker": caller.behind} | asked.arguments if speaks else asked.arguments


def _stated_key(asked: forms.Calling, caller: Caller) -> str | None:
    """Two agents behind one peer may well choose the same key."""
    if not (asked.idempotency_key and caller.behind):
        return asked.idempotency_key
    return f"didcomm-for:{hashlib.sha256(strictjson.canonical([caller.behind, asked.idempotency_key])).hexdigest()}"


def _thread_of(inbound: Inbound) -> tuple[str, str]:
    return inbound.caller.name, id_digest(inbound.message.thread)
