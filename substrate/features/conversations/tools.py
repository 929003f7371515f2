"""The tools that list protocols, open conversations and move in them. An event commits with its call's record."""

from base64 import b64encode
from typing import Annotated, Any, NotRequired

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import suggestion
from substrate.base.strictjson import JsonObject
from substrate.base.units import format_size
from substrate.config.documents import Document
from substrate.config.types import Duration, Name
from substrate.features.conversations import rows
from substrate.features.conversations.briefs import outcome_for
from substrate.features.conversations.checker import from_library, library_names
from substrate.features.conversations.graph import bounds_of
from substrate.features.conversations.legality import check_informed
from substrate.features.conversations.position import Cancelled, Evidence, Moved, Opened, Outcome
from substrate.features.conversations.protocol import Move, Protocol, deadlines_by_state, expression, seats_of
from substrate.features.conversations.rows import Conversation
from substrate.features.conversations.service import CONVERSATIONS, ConversationService
from substrate.features.conversations.visibility import leaks_in
from substrate.kernel.calls import lookup
from substrate.kernel.calls import rows as calls
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.kernel.record import Note
from substrate.model.call import Call, State
from substrate.model.receipt import Receipt
from substrate.policy.resilience.feature import CACHED_FROM

_CONVERSATION = Note[str]("conversation")

Id = Annotated[str, Field(pattern="^[0-9a-f]{32}$", description="The conversation's id.")]


class ProtocolView(BaseModel):
    name: str
    version: str
    description: str | None
    roles: dict[str, str]
    input: JsonObject = Field(description="The schema of what the opener gives.")
    most_moves: int
    most_seconds: float


class ProtocolList(BaseModel):
    protocols: list[ProtocolView]


class WholeProtocol(ProtocolView):
    document: Any


def view_of(document: Document, protocol: Protocol) -> ProtocolView:
    bounds = bounds_of(protocol)
    inputs = {name: variable for name, variable in protocol.vars.items() if variable.input is not None}
    properties = {
        name: (variable.input or {})
        | ({"description": variable.description} if variable.description else {})
        | ({} if variable.required else {"default": variable.initial})
        for name, variable in inputs.items()
    }
    return ProtocolView(
        name=protocol.name,
        version=document.version,
        description=protocol.description,
        roles={
            role: f"{least}..{most}" if least < most else str(most) for role, (least, most) in protocol.roles.items()
        },
        input={"type": "object", "properties": properties, "required": [n for n in inputs if inputs[n].required]},
        most_moves=bounds.moves,
        most_seconds=bounds.seconds,
    )


class Standing(TypedDict):
    id: str
    state: str
    turn: int
    your_turn: bool
    outcome: NotRequired[Outcome]


_ProtocolName = Annotated[str, Field(max_length=64, description="As protocol_list shows it.")]


class PlayTools:
    """The protocols that can be opened are the config's, and the library's where the config has none of that name."""

    def __init__(self, service: ConversationService) -> None:
        self._service = service
        self._host = service.host
        self._now_ms = service.store.now_ms

    @builtin("substrate.conversation_open", Kind.CHANGE, object="protocol")
    async def open(
        self,
        call: BuiltinCall,
        protocol: Annotated[str, Field(max_length=64, description="A name from the list of protocols.")],
        roles: Annotated[dict[str, Name | list[Name]], Field(description="For each role, an agent or a list of them.")],
        goal: Annotated[str, Field(description="What the conversation is for. Every participant is told.")] = "",
        input: Annotated[JsonObject | None, Field(description="Values for the protocol's inputs.")] = None,
        deadlines: Annotated[
            dict[str, Duration] | None, Field(description="Shorter deadlines, by state, such as 30s. * is every state.")
        ] = None,
    ) -> Standing:
        """Open a conversation among agents, which the broker then holds to a protocol until it ends.

        Each participant finds its turn with the conversation_wait tool. So do you, if you have a role.
        """
        document, parsed = self._named(protocol)
        if leak := next(leaks_in(parsed), None):
            where = ".".join(map(str, leak.where))
            message = f"The protocol {protocol} is withheld until an operator mends it. At {where}, {leak.problem}"
            raise SubstrateError(Reason.BAD_CONFIG, message)
        seats = seats_of(roles)
        self._check_size([goal, input])
        self._check_agents(seats)
        self._check_referee(parsed)
        await self._check_room(call)
        shortened = deadlines_by_state(parsed, deadlines or {})
        event = Opened(
            at_ms=self._now_ms(), by=call.agent, roles=seats, goal=goal, input=input or {}, deadlines=shortened
        )
        conversation = await self._service.open(call.tx, call.id, document, event, _proof(call))
        return await _tell_standing(call, conversation, parsed, None)

    @builtin("substrate.conversation_move", Kind.CHANGE, personal=True)
    async def move(
        self,
        call: BuiltinCall,
        id: Id,
        move: Annotated[str, Field(max_length=64, description="One of the `moves` in your brief.")],
        body: Annotated[Any, Field(description="What you say. It must fit the move's `schema`, if it has one.")] = None,
        turn: Annotated[
            int | None, Field(description="The `turn` that it is meant for. Default: that of your last brief.")
        ] = None,
        evidence: Annotated[
            str | None,
            Field(pattern="^[0-9a-f]{32}$", description="The id of the call that proves it. Default: your latest."),
        ] = None,
    ) -> Standing:
        """Make a move in a conversation. If it is refused, the refusal says what you may do instead."""
        self._check_size(body)
        conversation, protocol = await self._service.lock(call.tx, id, call.agent)
        position = conversation.position
        rule, found, proof = protocol.states[position.state].moves.get(move), None, _proof(call)
        if rule and rule.evidence:
            evidence = evidence or await rows.latest_unspent(call.tx, call.agent, rule.evidence, position.entered_ms)
            if evidence and (receipt := await self._host.ledger.receipt(evidence, call.tx)):
                found, proof["receipt"] = await self._evidence(call, rule, evidence, receipt), receipt.to_json()
        event = Moved(at_ms=self._now_ms(), by=call.agent, move=move, body=body, turn=turn, evidence=found)
        told_turn = await rows.told_turn(call.tx, id, call.agent)
        check_informed(protocol, position, event, told_turn)
        conversation = await self._service.apply(call.tx, conversation, protocol, event, proof)
        if found:
            await rows.spend_evidence(call.tx, found, id, event.at_ms)
        _CONVERSATION.set(call, id)
        return await _tell_standing(call, conversation, protocol, told_turn)

    @builtin("substrate.conversation_cancel", Kind.CHANGE, personal=True)
    async def cancel_own(self, call: BuiltinCall, id: Id) -> Standing:
        """End a conversation that you opened, as a failure."""
        return await self._cancel(call, id, call.agent)

    @builtin("admin.conversation_cancel", Kind.CHANGE)
    async def cancel_any(self, call: BuiltinCall, id: Id) -> Standing:
        """End anyone's conversation, as a failure."""
        return await self._cancel(call, id, None)

    async def _cancel(self, call: BuiltinCall, id: str, viewer: str | None) -> Standing:
        conversation, protocol = await self._service.lock(call.tx, id, viewer)
        if viewer not in (None, opener := conversation.position.opener):
            raise SubstrateError(Reason.NOT_ALLOWED, f"Only {opener}, who opened it, or an operator can cancel it.")
        event = Cancelled(at_ms=self._now_ms(), by=call.agent)
        conversation = await self._service.apply(call.tx, conversation, protocol, event, _proof(call))
        return _standing(conversation, protocol, call.agent)

    def _named(self, name: str) -> tuple[Document, Protocol]:
        document = self._service.protocols.in_force.get(name)
        if document is None and name not in (known := self._names()):
            hint = suggestion(name, known) or f" There are: {', '.join(known)}."
            raise SubstrateError(Reason.NOT_FOUND, f"There is no protocol {name!r}.{hint}", {"field": "/protocol"})
        document = document or from_library(name)
        return document, self._service.protocols.parsed(document)

    @builtin("substrate.protocol_list", Kind.QUERY, personal=True)
    async def list_protocols(self) -> ProtocolList:
        """List the protocols under which conversations can be opened, with their roles and inputs."""
        every = map(self._named, self._names())
        return ProtocolList(protocols=[view_of(document, one) for document, one in every if not any(leaks_in(one))])

    @builtin("substrate.protocol_get", Kind.QUERY, personal=True)
    async def get_protocol(self, name: _ProtocolName) -> WholeProtocol:
        """Get one protocol whole, with its states and moves."""
        document, protocol = self._named(name)
        return WholeProtocol(**vars(view_of(document, protocol)), document=strictjson.load(document.content))

    def _names(self) -> list[str]:
        return sorted({*self._service.protocols.in_force, *library_names()})

    async def _evidence(self, call: BuiltinCall, move: Move, id: str, receipt: Receipt) -> Evidence | None:
        """None for another's call. Its arguments and value are there only if the move's guard reads them."""
        cited, sent = await calls.load(call.tx, id), (await lookup.sent(call.tx, [id])).get(id)
        if cited is None or sent is None or cited.agent != call.agent:
            return None
        spent = CACHED_FROM.name in receipt.claims or await rows.is_spent(call.tx, id)
        evidence = Evidence(
            id=id, agent=cited.agent, tool=cited.tool, state=cited.state.value, started_ms=sent.started_ms, spent=spent
        )
        if move.when and cited.tool == move.evidence and sent.envelope and cited.result_bytes:
            read = {path[1] if path[1:] else "" for path in expression(move.when).paths if path[0] == "evidence"}
            largest = self._host.config()[CONVERSATIONS].body
            if read & {"", "args"} and len(sent.envelope.body) <= largest:
                evidence.args = strictjson.load(sent.envelope.body)
            if read & {"", "value"} and len(cited.result_bytes) <= 2 * largest:  # a result often says everything twice
                evidence.value = Call(id, cited.agent, cited.tool, State.SUCCEEDED, cited.result_bytes).value
        return evidence

    def _check_size(self, value: Any) -> None:
        if len(strictjson.dump(value)) > (most := self._host.config()[CONVERSATIONS].body):
            advice = f"That is over {format_size(most)} (conversations.body). Say less, or refer to a value in memory."
            raise SubstrateError(Reason.TOO_LARGE, advice, {"limit": "conversations.body", "maximum": most})

    def _check_agents(self, seats: dict[str, list[str]]) -> None:
        known = self._host.registry.roster.agents
        for agent in (agent for agents in seats.values() for agent in agents):
            if agent not in known or known[agent].state != "active":
                advice = f"There is no agent called {agent}. Check the name, or ask an operator to add it."
                raise SubstrateError(Reason.NOT_FOUND, advice, {"field": "/roles"})

    def _check_referee(self, protocol: Protocol) -> None:
        """Found out any later, this would cost a conversation that is well under way."""
        name = self._host.config()[CONVERSATIONS].referee
        referee = self._host.registry.roster.agents.get(name)
        tools = [state.judge.call for state in protocol.states.values() if state.judge]
        if protocol.needs_referee and (referee is None or referee.state != "active"):
            remedy = " ".join(["add", name, *(f"--allow {tool}" for tool in dict.fromkeys(tools))])
        elif referee and (lacking := [tool for tool in tools if not referee.rights.names(tool)]):
            remedy = f"allow {name} {lacking[0]}"
        else:
            return
        why = f"{protocol.name} calls a judge or asks a person, which the broker does as the agent {name}."
        raise SubstrateError(Reason.CONFLICT, f"{why} An operator runs: substrate agent {remedy}")

    async def _check_room(self, call: BuiltinCall) -> None:
        await call.tx.lock(f"opener:{call.agent}")
        if await rows.count_unfinished(call.tx, call.agent) >= (most := self._host.config()[CONVERSATIONS].open):
            advice = f"You have {most} unfinished conversations, the limit (conversations.open). Cancel one, or wait."
            raise SubstrateError(Reason.TOO_MANY_CALLS, advice, {"limit": "conversations.open", "maximum": most})


def _proof(call: BuiltinCall) -> JsonObject:
    """The envelope goes into the transcript, so that a reader need not take the broker's word for who said what."""
    envelope = call.envelope
    encoded = {"signature": b64encode(envelope.signature).decode(), "salt": b64encode(envelope.salt).decode()}
    return {"call": {"id": call.id, "header": envelope.header.decode(), "body": envelope.body.decode()} | encoded}


async def _tell_standing(
    call: BuiltinCall, conversation: Conversation, protocol: Protocol, told_turn: int | None
) -> Standing:
    if (turn := conversation.position.turn_of(protocol, call.agent)) != told_turn:
        await rows.set_told_turn(call.tx, conversation, call.agent, turn)
    return _standing(conversation, protocol, call.agent)


def _standing(conversation: Conversation, protocol: Protocol, agent: str) -> Standing:
    position = conversation.position
    standing = Standing(
        id=conversation.id, state=position.state, turn=position.turn, your_turn=agent in position.awaited(protocol)
    )
    if outcome := outcome_for(protocol, position, agent):
        standing["outcome"] = outcome
    return standing
