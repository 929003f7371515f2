"""The request of a call that no node held or that is resumed, for the stages that its outcome must pass."""

from dataclasses import replace

from substrate.base import strictjson
from substrate.base.clock import now_ms
from substrate.base.strictjson import JsonObject
from substrate.config.model import Config
from substrate.kernel.agents.agent import Caller
from substrate.kernel.agents.roster import Roster
from substrate.kernel.calls.rows import Opening
from substrate.kernel.gate.request import Request
from substrate.model.envelope import Envelope, Header
from substrate.model.provider import Tool


def ended_request(
    opening: Opening, envelope: Envelope, stored: JsonObject, tool: Tool, roster: Roster, config: Config
) -> Request:
    """It admits nothing, so it is made even for a caller that has since been revoked: the outcome is owed a record."""
    caller = Caller(stored["name"], stored["door"], stored["did"], stored["token_id"], behind=stored.get("behind"))
    agent, groups = roster.agents[caller.name], (stored["vouched"] or {}).get("groups", ())
    request = Request(
        caller, replace(agent, groups=(*agent.groups, *groups)), envelope, opening.claims["assurance"], config, now_ms()
    )
    request.header = Header(**strictjson.load(envelope.header))
    request.arguments = strictjson.parse(envelope.body, max_depth=strictjson.DEEPEST)
    request.claims, request.tool = dict(opening.claims), tool
    return request
