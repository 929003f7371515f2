"""Makes a request again of a call that was recorded: one that was held, came from another node, or is resumed."""

import hashlib
from collections.abc import Callable
from dataclasses import replace

from substrate.base import strictjson
from substrate.base.clock import now_ms
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.config.model import Config
from substrate.kernel.agents.agent import Agent, Caller
from substrate.kernel.agents.registry import Registry
from substrate.kernel.calls.request import SESSION, Request
from substrate.kernel.calls.route import Routes
from substrate.kernel.providers.handle import ProviderHandle
from substrate.kernel.record import CallRecord
from substrate.model.clientsession import open_session
from substrate.model.envelope import Envelope, Header
from substrate.model.provider import Tool


class Recall:
    """`stored` is a `Caller.to_json`. The request has the very record that it is given."""

    def __init__(self, config: Callable[[], Config], registry: Registry, routes: Routes) -> None:
        self.routes = routes
        self._config = config
        self._registry = registry

    def to_run(self, record: CallRecord, envelope: Envelope, stored: JsonObject) -> Request:
        """Its tool has yet to be found. Raises if its caller is revoked, or what was stored has been edited."""
        caller = self._registry.recall(stored)
        if made_in := SESSION.get(record):
            caller = replace(caller, session=open_session(made_in["id"]))
            if caller.session is None and made_in["required"]:
                message = "The client's session that made the call has ended, and its server with it. Call it again."
                raise SubstrateError(Reason.CONFLICT, message)
        agent, header = self._registry.current(caller), Header(**strictjson.load(envelope.header))
        if hashlib.sha256(envelope.header).hexdigest() != record.request_hash or not envelope.holds_body_of(header):
            message = "The stored request is not the one that was made, so it does not run. Tell an operator."
            raise SubstrateError(Reason.BODY_ALTERED, message)
        return self._request(caller, agent, record, envelope, header)

    def to_finish(
        self,
        record: CallRecord,
        envelope: Envelope,
        stored: JsonObject,
        tool: Tool,
        handle: ProviderHandle | None = None,
    ) -> Request:
        """For the stages that its outcome must pass. That is owed a record even if the caller has been revoked."""
        caller = Caller(stored["name"], stored["door"], stored["did"], stored["token_id"], behind=stored.get("behind"))
        agent, groups = self._registry.roster.agents[caller.name], (stored["vouched"] or {}).get("groups", ())
        agent = replace(agent, groups=(*agent.groups, *groups))
        request = self._request(caller, agent, record, envelope, Header(**strictjson.load(envelope.header)))
        self.routes.lead(request, handle or request.handle, tool)
        return request

    def _request(self, caller: Caller, agent: Agent, record: CallRecord, envelope: Envelope, header: Header) -> Request:
        route = self.routes.start(self._config(), caller, agent, header, signed=False, recalled=True)
        arguments = strictjson.parse(envelope.body, max_depth=strictjson.DEEPEST)
        return Request(caller, route, record, envelope, header, arguments, now_ms())
