"""A conversation's record. Each entry is salted and hashed by itself, so one that is private can be left out.

    {"statement": DSSE, "protocol": TEXT, "entries": [{"entry": TEXT} or {"hash": HEX}, ...], "handovers": [...]}

The broker signs the statement, which binds the protocol's hash, the chain of all entries, and the outcome.
"""

from __future__ import annotations

import hashlib
import json
import os
from base64 import b64decode
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any

from pydantic import BaseModel, TypeAdapter

from substrate.base import longnumber, strictjson
from substrate.base.clock import rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.base.expressions import EDITION
from substrate.base.strictjson import JsonObject
from substrate.config.types import Duration
from substrate.features.conversations import referee
from substrate.features.conversations.briefs import outcome_for
from substrate.features.conversations.checker import faults_in, parse_protocol
from substrate.features.conversations.position import FIRST_EDITION, Cancelled, Event, Evidence, Moved, Opened, Position
from substrate.features.conversations.protocol import Protocol, deadlines_by_state, seats_of
from substrate.features.conversations.referee import Ruling
from substrate.model.envelope import ATTESTED_TYPE, Envelope, Header
from substrate.model.lineage import Lineage
from substrate.model.receipt import Receipt, signed_claims
from substrate_identity import IdentityError, PublicKey, Signed

STATEMENT_TYPE = "application/vnd.substrate.transcript.v1+json"

_TOOLS = {
    "opened": ("substrate.conversation_open",),
    "moved": ("substrate.conversation_move",),
    "cancelled": ("substrate.conversation_cancel", "admin.conversation_cancel"),
}
_DEADLINES: TypeAdapter[dict[str, float]] = TypeAdapter(dict[str, Duration])

_EVENT: TypeAdapter[Event] = TypeAdapter(Event)
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError, RecursionError)


def entry_of(seq: int, turn: int, event: Event, ruling: Ruling, proof: JsonObject | None) -> bytes:
    entry = {"seq": seq, "turn": turn, "event": vars(event) | _cited(event), "then": ruling.position.state}
    entry |= {"awaited": list(ruling.awaited)} if event.kind == "elapsed" else {}
    return strictjson.dump(entry | (proof or {}) | {"salt": os.urandom(16).hex()})


def hash_of(entry: bytes) -> str:
    return hashlib.sha256(entry).hexdigest()


def chain(head: str, entry_hash: str) -> str:
    return hashlib.sha256(f"{head}{entry_hash}".encode()).hexdigest()


def is_readable(entry: bytes, viewer: str | None) -> bool:
    """A guard may have read the arguments or result of a mover's call, and those are not for all who hear the move."""
    event = json.loads(entry)["event"]
    cited = event.get("evidence") or {}
    return viewer in (None, event.get("by")) or (cited.get("args") is None and cited.get("value") is None)


def _cited(event: Event) -> JsonObject:
    return {"evidence": vars(event.evidence)} if event.kind == "moved" and event.evidence else {}


class _Unsound(Exception):
    """Its text completes the sentence "Entry 3 ..."."""


@dataclass(frozen=True, slots=True)
class _Author:
    agent: str
    did: str
    signed: bool
    """False if the broker attested it, for an agent with a token or after a filter changed it."""


class _Proofs:
    """Holds each entry to its agent's envelope, and to the receipt of a call that it cites. Each is good once."""

    def __init__(self, conversation: str, protocol: Protocol, broker: Lineage) -> None:
        self._conversation = conversation
        self._protocol = protocol
        self._broker = broker
        self._used: set[bytes | str] = set()
        self._edition = EDITION

    def check(self, event: Opened | Moved | Cancelled, entry: JsonObject) -> _Author:
        call = entry["call"]
        signature, salt = (b64decode(call[name], validate=True) for name in ("signature", "salt"))
        envelope = Envelope(call["header"].encode(), signature, call["body"].encode(), salt)
        header = Header.parse(envelope.header)
        author = _Author(header.agent, header.did, self._is_signed(envelope, header))
        if header.agent != event.by:
            raise _Unsound(f"is put in the mouth of {event.by}, and its envelope is from {header.agent}")
        if header.tool not in _TOOLS[event.kind]:
            raise _Unsound(f"has an envelope for {header.tool}")
        self._use(envelope.header, "has the same envelope as an earlier one")
        if isinstance(event, Opened):
            self._edition = event.edition
        for what, recorded, given in self._claims(event, strictjson.parse(envelope.body, max_depth=strictjson.DEEPEST)):
            if not self._is_record_of(given, recorded):
                raise _Unsound(f"differs in its {what} from what {event.by} sent")
        if isinstance(event, Moved) and event.evidence:
            self._check_evidence(event.evidence, Receipt.from_json(entry["receipt"]))
        return author

    def _is_record_of(self, given: Any, recorded: Any) -> bool:
        """Release 0.1.0 recorded the nearest double of each number."""
        forms = [given, longnumber.rounded(given)] if self._edition == FIRST_EDITION else [given]
        return strictjson.canonical(recorded) in map(strictjson.canonical, forms)

    def _is_signed(self, envelope: Envelope, header: Header) -> bool:
        if header.broker not in self._broker.dids:
            raise _Unsound("has an envelope that was addressed to another broker")
        if not envelope.holds_body_of(header):
            raise _Unsound("has other arguments than its envelope was signed for")
        try:
            envelope.verify_header(PublicKey.from_did(header.did))
        except IdentityError:
            pass
        else:
            return True
        try:
            envelope.verify_header(PublicKey.from_did(header.broker), ATTESTED_TYPE)
        except IdentityError:
            raise _Unsound(f"has an envelope that neither {header.agent} nor the broker signed") from None
        return False

    def _claims(self, event: Opened | Moved | Cancelled, given: JsonObject) -> list[tuple[str, Any, Any]]:
        """What each is about, what the entry has, and what the agent sent."""
        if isinstance(event, Opened):
            deadlines = deadlines_by_state(self._protocol, _DEADLINES.validate_python(given.get("deadlines") or {}))
            return [
                ("protocol", self._protocol.name, given["protocol"]),
                ("roles", event.roles, seats_of(given["roles"])),
                ("goal", event.goal, given.get("goal", "")),
                ("input", event.input, given.get("input") or {}),
                ("deadlines", event.deadlines, {state: float(seconds) for state, seconds in deadlines.items()}),
            ]
        claims: list[tuple[str, Any, Any]] = [("conversation", self._conversation, given["id"])]
        if isinstance(event, Moved):
            claims += [
                ("move", event.move, given["move"]),
                ("body", event.body, given.get("body")),
                ("turn", event.turn, None if given.get("turn") is None else int(given["turn"])),
            ]
            if event.evidence and given.get("evidence"):
                claims.append(("evidence", event.evidence.id, given["evidence"]))
        return claims

    def _check_evidence(self, call: Evidence, receipt: Receipt) -> None:
        claims = receipt.verify(self._broker.current, handovers=self._broker.to_json())
        cited = call.id, call.agent, call.tool, call.state, rfc3339(call.started_ms)
        if cited != tuple(claims[name] for name in ("id", "agent", "tool", "state", "started")):
            raise _Unsound("cites another call than its receipt is for")
        if "cached_from" in claims:
            raise _Unsound("cites a call that only repeated an earlier result")
        self._use(call.id, "cites a call that an earlier one has cited")

    def _use(self, thing: bytes | str, fault: str) -> None:
        if thing in self._used:
            raise _Unsound(fault)
        self._used.add(thing)


class Statement(BaseModel):
    """What the broker signed."""

    broker: str
    time: str
    conversation: str
    protocol: str
    version: str
    roles: dict[str, list[str]]
    viewer: str | None
    """Whose copy it is. None for the whole one."""
    entries: int
    head: str
    state: str
    outcome: JsonObject | None


class Speaker(BaseModel):
    agent: str
    did: str
    signed: int
    attested: int


class Verified(Statement):
    hidden: int
    """How many entries are there only as hashes."""
    replayed: bool
    """False if any is hidden. The state and the outcome are then the broker's word."""
    speakers: list[Speaker]


@dataclass(frozen=True, slots=True)
class _Entry:
    seq: int
    event: Event
    data: JsonObject


def verify_transcript(transcript: Any, broker: str, *, signers: Mapping[str, str] | None = None) -> Verified:
    """Raises BAD_TRANSCRIPT, which names the first fault.

    broker: any DID that the broker has had.
    signers: agents' DIDs, known from elsewhere. Each of those agents must itself have signed all that it said.
    """
    with _checking("Its statement"):
        lineage = Lineage.of(broker, transcript["handovers"])
        statement = Statement(**signed_claims(Signed.from_json(transcript["statement"]), STATEMENT_TYPE, lineage))
    with _checking("Its protocol"):
        protocol = _protocol(transcript["protocol"].encode(), statement)
    with _checking("Its list of entries"):
        texts = _chained(transcript["entries"], statement)
    proofs, entries, authors = _Proofs(statement.conversation, protocol, lineage), [], Counter[_Author]()
    for seq, text in texts.items():
        with _checking(f"Entry {seq}"):
            entries.append(entry := _entry(seq, text))
            if isinstance(entry.event, Opened | Moved | Cancelled):
                authors[_pinned(proofs.check(entry.event, entry.data), signers or {})] += 1
    if unknown := (signers or {}).keys() - {author.agent for author in authors}.union(*statement.roles.values()):
        raise _bad(f"{min(unknown)}, whose key was given, has no part in it.")
    if not (hidden := statement.entries - len(entries)):
        _replay(protocol, entries, statement)
    return Verified(**vars(statement), hidden=hidden, replayed=not hidden, speakers=_speakers(authors))


def _protocol(content: bytes, statement: Statement) -> Protocol:
    if hashlib.sha256(content).hexdigest() != statement.version:
        raise _Unsound("is not the one that the broker signed for")
    protocol = parse_protocol(content)
    if protocol.name != statement.protocol:
        raise _Unsound(f"is {protocol.name}, and the statement names {statement.protocol}")
    if fault := next(iter(faults_in(protocol)), None):  # the replay of such a one might never end
        raise _Unsound(f"fails the checker: {fault.problem.rstrip('.')}")
    return protocol


def _chained(entries: Sequence[JsonObject], statement: Statement) -> dict[int, str]:
    """The text of each that is shown, by its number."""
    if len(entries) != statement.entries or not entries:
        raise _Unsound(f"has {len(entries)}, and the broker signed for {statement.entries}")
    hashes = [hash_of(one["entry"].encode()) if "entry" in one else one["hash"] for one in entries]
    # With a hash of any other length, text could be moved between two links of the chain.
    if any(len(one) != 64 for one in hashes) or reduce(chain, hashes, "") != statement.head:
        raise _Unsound("is not what the broker signed for: an entry was edited, replaced or moved")
    return {seq: one["entry"] for seq, one in enumerate(entries, 1) if "entry" in one}


def _entry(seq: int, text: str) -> _Entry:
    given = strictjson.parse(text.encode(), max_depth=2 * strictjson.DEEPEST)
    if given["seq"] != seq:
        raise _Unsound(f"has the number {given['seq']}")
    event = _EVENT.validate_python({"edition": FIRST_EDITION} | given["event"])
    if isinstance(event, Opened) != (seq == 1):
        raise _Unsound("must be the opening" if seq == 1 else "is a second opening")
    if isinstance(event, Opened) and not FIRST_EDITION <= event.edition <= EDITION:
        raise _Unsound(f"follows edition {event.edition} of the referee's rules. Verify it with a newer Substrate")
    return _Entry(seq, event, given)


def _pinned(author: _Author, signers: Mapping[str, str]) -> _Author:
    if (did := signers.get(author.agent)) and not (author.signed and author.did == did):
        how = f"signed by {author.did}" if author.signed else "only attested by the broker"
        raise _Unsound(f"is {how}, and not signed with the key that was given for {author.agent}")
    return author


def _replay(protocol: Protocol, entries: Sequence[_Entry], statement: Statement) -> None:
    position: Position | None = None
    for entry in entries:
        with _checking(f"Entry {entry.seq}"):
            position = _played(protocol, position, entry)
    assert position
    with _checking("Its statement"):
        outcome: Mapping[str, Any] = outcome_for(protocol, position, statement.viewer) or {}
        _compare("roles", statement.roles, position.roles)
        _compare("state", statement.state, position.state)
        for name in {**outcome, **(statement.outcome or {})}:
            _compare(f"outcome's {name}", (statement.outcome or {}).get(name), outcome.get(name))


def _played(protocol: Protocol, position: Position | None, entry: _Entry) -> Position:
    _compare("turn", entry.data["turn"], position.turn if position else 0)
    try:
        if isinstance(entry.event, Opened):
            ruling = referee.begin(protocol, entry.event)
        else:
            assert position
            ruling = referee.step(protocol, position, entry.event)
    except SubstrateError as refusal:
        raise _Unsound(f"is refused in the replay: {refusal.message.rstrip('.')}") from None
    _compare("next state", entry.data["then"], ruling.position.state)
    _compare("agents awaited", entry.data.get("awaited", []), list(ruling.awaited))
    return ruling.position


def _compare(what: str, recorded: Any, replayed: Any) -> None:
    if strictjson.canonical(recorded) != strictjson.canonical(replayed):
        raise _Unsound(
            f"gives the {what} as {strictjson.dumps(recorded):.200}, and the replay {strictjson.dumps(replayed):.200}"
        )


def _speakers(authors: Counter[_Author]) -> list[Speaker]:
    return [
        Speaker(
            agent=agent,
            did=did,
            signed=authors[_Author(agent, did, True)],
            attested=authors[_Author(agent, did, False)],
        )
        for agent, did in dict.fromkeys((author.agent, author.did) for author in authors)
    ]


@contextmanager
def _checking(subject: str) -> Iterator[None]:
    try:
        yield
    except _Unsound as fault:
        raise _bad(f"{subject} {fault}.") from None
    except (IdentityError, SubstrateError) as error:
        raise _bad(f"{subject} is unsound. {getattr(error, 'message', error)}") from None
    except _MALFORMED:
        raise _bad(f"{subject} is missing or malformed.") from None


def _bad(fault: str) -> SubstrateError:
    return SubstrateError(Reason.BAD_TRANSCRIPT, f"The transcript does not verify. {fault}")
