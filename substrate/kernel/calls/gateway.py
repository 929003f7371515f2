"""The narrow waist: all that any door can ask of the broker."""

import asyncio
import hashlib
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import partial

from substrate.base import strictjson
from substrate.base.clock import new_id, now_ms, rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.base.tracecontext import traceparent_or_none
from substrate.config.model import Config
from substrate.kernel.agents.agent import WITHIN, Agent, Caller
from substrate.kernel.agents.registry import Registry
from substrate.kernel.calls import rows
from substrate.kernel.calls.checks.envelope import authentic_header
from substrate.kernel.calls.checks.rights import no_longer_allowed, permits
from substrate.kernel.calls.dialogue import MOST_ROUNDS
from substrate.kernel.calls.following import Follow, Follower, no_such_call
from substrate.kernel.calls.gate import run_checks
from substrate.kernel.calls.live import LiveCall
from substrate.kernel.calls.recorder import Recorder
from substrate.kernel.calls.request import Request
from substrate.kernel.calls.route import Routes
from substrate.kernel.calls.runner import Runner
from substrate.kernel.providers import methods
from substrate.kernel.providers.catalogue import Catalogue
from substrate.kernel.providers.view import View
from substrate.kernel.record import CallRecord
from substrate.model.call import Call, Event, State
from substrate.model.envelope import Draft, Envelope, attested
from substrate.store import Reader
from substrate.store.cluster.replicas import Replicas
from substrate_identity import Key
from substrate_identity.tokens import API_TOKEN_PREFIX

_PLAINLY = Follow()
_LEFT = SubstrateError(Reason.CANCELLED, "The caller left before the call ended.")


class Gateway:
    """Authenticates callers, runs their requests through the checks, and lets them follow or cancel their calls."""

    def __init__(
        self,
        key: Key,
        config: Callable[[], Config],
        registry: Registry,
        catalogue: Catalogue,
        replicas: Replicas,
        routes: Routes,
        recorder: Recorder,
        runner: Runner,
    ) -> None:
        self.did = key.did
        self.strangers = 0
        """How many credentials were turned away. Strangers are counted, not recorded."""
        self.routes = routes
        self._key = key
        self._config = config
        self._registry = registry
        self._catalogue = catalogue
        self._replicas = replicas
        self._recorder = recorder
        self._runner = runner
        self._hooks = routes.hooks
        self._shared = recorder.store.shared
        self._refuse = runner.refusals.record
        self._follower = Follower(recorder, runner)

    @property
    def restored(self) -> str | None:
        """When the store was restored, for as long as only the operator is served because of it."""
        roster = self._registry.roster
        return rfc3339(roster.restored_ms) if roster.operator_only else None

    async def authenticate(self, authorization: str | None, door: str) -> Caller:
        """`authorization` is the whole header, `Bearer X`."""
        scheme, _, bearer = (authorization or "").partition(" ")
        bearer = bearer.strip() if scheme.lower() == "bearer" else ""
        if self._shared:
            await self._replicas.fresh()
        try:
            for authenticator in () if bearer.startswith(API_TOKEN_PREFIX) else self._hooks.authenticators:
                if identified := authenticator(bearer, door):
                    return await identified
            return self._registry.authenticate(bearer, door)
        except SubstrateError:
            self.strangers += 1
            raise

    async def recognise(self, did: str, door: str) -> Caller:
        """For a door whose protocol has proved by itself that the sender holds a key of this DID."""
        await self._replicas.fresh()
        if (name := self._registry.roster.key_owners.get(did)) is None:
            self.strangers += 1
            raise SubstrateError(Reason.UNAUTHENTICATED, "This DID is not enrolled. Ask an operator for an invitation.")
        self._registry.current(caller := Caller(name, door, did=did))
        return caller

    def while_valid(self, caller: Caller) -> AbstractAsyncContextManager[None]:
        """A door holds each open request or stream inside this, so that a revocation ends it."""
        return self._registry.while_valid(caller)

    def view(self, caller: Caller, grants: str | None = None) -> View:
        """What the caller can see of the catalogue. With `grants` it serves to make a call, and is not to be shown."""
        return View(self._catalogue, partial(self._hooks.delegation.listing_for, caller, grants), caller)

    async def tools(self, caller: Caller) -> list[JsonObject]:
        """MCP Tools named `provider.tool`, in order."""
        named = dict(await self.view(caller).tools())
        return [named[name].definition | {"name": name} for name in sorted(named)]

    async def call(self, caller: Caller, said: Envelope | Draft, follow: Follow = _PLAINLY) -> Call:
        """A refusal is a call too. Cancelling this cancels the call, unless its header says `detach`."""
        while True:
            agent = self._registry.current(caller)
            if self._shared:
                try:
                    await self._replicas.fresh()
                    agent = self._registry.current(caller)
                except SubstrateError as error:
                    return await self._refuse(self._new_record(caller, agent, self._config(), now_ms()), None, error)
            config, request = self._config(), None
            record = self._new_record(caller, agent, config, now_ms())
            try:
                request = self._read(caller, agent, config, said, record)
                join = await run_checks(request, request.route.checks)
                # The last of those has put it on the route to its tool, which has the rest.
                join = join or await run_checks(request, request.route.checks)
                if not join:
                    self._registry.current(caller)  # a check may have waited, and the caller been revoked meanwhile
            except SubstrateError as error:
                return await self._refuse(record, request, error)
            if join:
                call = await self._follower.join(join.call_id, follow)
                return join.amend(call) if join.amend else call
            if not request.tool.recorded:
                return await self._runner.query(request, follow.on_event and partial(self._tell, follow.on_event))
            live = self._runner.start(request)
            try:
                # There is none if a duplicate was recorded meanwhile, which the checks will now find.
                if answer := await self._follower.here(live, follow):
                    return answer
            except asyncio.CancelledError:
                if follow.wait and not (request.header.detach or request.holds or request.tool.stored):
                    self._runner.cancel_soon(live.id, _LEFT)
                raise

    async def call_within(self, who: Caller | str, draft: Draft, follow: Follow = _PLAINLY) -> Call:
        """A call that the broker makes itself, as an earlier caller or as a configured agent. It passes the gate."""
        if isinstance(who, str):
            who = Caller(who, WITHIN, did=self._registry.roster.active(who).did)
        return await self.call(replace(who, door=WITHIN), draft, follow)

    async def watch(self, caller: Caller, call_id: str, follow: Follow = _PLAINLY) -> Call:
        await self.check_own(caller, call_id)
        return await self._follower.join(call_id, follow)

    async def resume(self, caller: Caller, call_id: str, follow: Follow = _PLAINLY) -> Call:
        """Like `watch`, for the one that made the call and has answered it: cancelling this cancels the call."""
        await self.check_own(caller, call_id)
        try:
            return await self._follower.join(call_id, follow)
        except asyncio.CancelledError:
            self._runner.cancel_soon(call_id, _LEFT)
            raise

    async def cancel(self, caller: Caller, call_id: str) -> Call:
        await self.check_own(caller, call_id)
        return await self.cancel_any(call_id, "The caller cancelled the call.")

    async def cancel_any(self, call_id: str, why: str) -> Call:
        """With no check of ownership, which is the business of whoever calls this."""
        await self._runner.cancel(call_id, SubstrateError(Reason.CANCELLED, why))
        return await self._follower.join(call_id, Follow(known_round=MOST_ROUNDS))

    async def check_own(self, caller: Caller, call_id: str, db: Reader | None = None) -> None:
        """The call is the caller's, who still has the right to make it. A built-in's change gives its transaction."""
        if db is None:
            await self._replicas.fresh()
        agent, db = self._registry.current(caller), db or self._recorder.store
        live = self._runner.live(call_id)
        call = live.record if live else await rows.outline(db, call_id)
        if call is None or call.agent != agent.name:
            raise no_such_call(call_id)
        if caller.behind and (await self._record_of(call_id, db)).behind != caller.behind:
            raise no_such_call(call_id)
        if (isinstance(call, Call) and call.state is State.REFUSED) or agent.rights.allows(call.tool):
            return
        if live:
            self._check_still_allowed(caller, live)
            return
        body = (await rows.load_kept(db, call_id)).body
        arguments = strictjson.parse(body or b"{}", max_depth=strictjson.DEEPEST)
        if permits(agent, call.tool, self.view(caller).tool(call.tool), arguments):
            return
        notes = (await self._record_of(call_id, db)).notes
        maker = self._hooks.delegation.follower_of(caller, notes, is_running=False)
        if not permits(maker, call.tool, View(self._catalogue, lambda: maker).tool(call.tool), arguments):
            raise no_longer_allowed(call.tool)

    async def _record_of(self, call_id: str, db: Reader) -> CallRecord:
        if live := self._runner.live(call_id):
            return live.record
        if unfinished := await rows.record_of(db, call_id):
            return unfinished[0]
        if (receipt := await self._recorder.ledger.receipt(call_id)) is None:
            raise no_such_call(call_id)
        return CallRecord.from_claims(receipt.claims)

    def _check_still_allowed(self, caller: Caller, live: LiveCall) -> None:
        if live.request.tool.recorded:
            maker = self._hooks.delegation.follower_of(caller, live.notes, is_running=True)
        else:
            maker = self._hooks.delegation.maker_of(caller, live.notes)
        if not permits(maker, live.record.tool, live.request.tool, live.arguments):
            raise no_longer_allowed(live.record.tool)

    def _tell(self, on_event: Callable[[Event], None], live: LiveCall, event: Event) -> None:
        if not self._keeps_right(live):
            return
        if event.kind == "resource_updated":
            rights = self._hooks.delegation.maker_of(live.caller, live.notes).rights
            event = replace(event, data=methods.screened_update(rights, live.record.tool, live.arguments, event.data))
        on_event(event)

    def review_subscriptions(self) -> None:
        for live in self._runner.waiting():
            if not live.request.tool.personal:
                self._keeps_right(live)

    def _keeps_right(self, live: LiveCall) -> bool:
        """A subscription can outlast the right to it, and is then ended."""
        try:
            self._check_still_allowed(live.caller, live)
        except SubstrateError as error:
            live.interrupt(error)
        return not live.cancelled

    def dry_request(self, caller: Caller, agent: Agent, draft: Draft, at_ms: int) -> Request:
        """For explaining what the checks would say of it."""
        config = self._config()
        request = self._read(caller, agent, config, draft, self._new_record(caller, agent, config, at_ms))
        request.dry = True
        return request

    def _new_record(self, caller: Caller, agent: Agent, config: Config, at_ms: int) -> CallRecord:
        who = agent.name, agent.did, caller.credential, caller.door
        return CallRecord(new_id(), self.did, *who, config.hash, at_ms, {}, caller.behind, config.policy_from)

    def _read(
        self, caller: Caller, agent: Agent, config: Config, said: Envelope | Draft, record: CallRecord
    ) -> Request:
        if isinstance(said, Envelope):
            envelope, header, arguments = said, authentic_header(said, agent, self._registry.roster), None
            record.assurance = "signed"
        else:
            envelope, header = attested(said, self._key, agent.name, agent.did, record.started_ms)
            record.assurance, arguments = "attested", said.arguments
        record.tool, record.cause = header.tool, header.cause
        record.request_hash, record.body_hash = hashlib.sha256(envelope.header).hexdigest(), header.body_hash
        record.traceparent = header.traceparent and traceparent_or_none(header.traceparent)
        route = self.routes.start(config, caller, agent, header, signed=envelope is said)
        return Request(caller, route, record, envelope, header, arguments or {}, record.started_ms)
