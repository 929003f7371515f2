"""Checks a transcript with nothing but the broker's DID, and plays it again through the referee. No I/O."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any

from pydantic import BaseModel, TypeAdapter

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.features.conversations import editions, referee
from substrate.features.conversations.briefs import outcome_for
from substrate.features.conversations.checker import faults_in
from substrate.features.conversations.events import Cancelled, Event, Moved, Opened
from substrate.features.conversations.loading import parse_protocol
from substrate.features.conversations.position import Position
from substrate.features.conversations.protocol import Protocol
from substrate.features.conversations.testimony import Testimony, Unfounded, Voice
from substrate.features.conversations.transcript import STATEMENT_TYPE, chain, hash_of
from substrate.model.lineage import Lineage
from substrate.model.receipt import signed_claims
from substrate_identity import IdentityError, Signed

_EVENT: TypeAdapter[Event] = TypeAdapter(Event)
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError, RecursionError)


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
    said: JsonObject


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
    testimony, entries, voices = Testimony(statement.conversation, protocol, lineage), [], Counter[Voice]()
    for seq, text in texts.items():
        with _checking(f"Entry {seq}"):
            entries.append(entry := _entry(seq, text))
            if isinstance(entry.event, Opened | Moved | Cancelled):
                voices[_pinned(testimony.hear(entry.event, entry.said), signers or {})] += 1
    if unknown := (signers or {}).keys() - {voice.agent for voice in voices}.union(*statement.roles.values()):
        raise _bad(f"{min(unknown)}, whose key was given, has no part in it.")
    if not (hidden := statement.entries - len(entries)):
        _replay(protocol, entries, statement)
    return Verified(**vars(statement), hidden=hidden, replayed=not hidden, speakers=_speakers(voices))


def _protocol(content: bytes, statement: Statement) -> Protocol:
    if hashlib.sha256(content).hexdigest() != statement.version:
        raise Unfounded("is not the one that the broker signed for")
    protocol = parse_protocol(content)
    if protocol.name != statement.protocol:
        raise Unfounded(f"is {protocol.name}, and the statement names {statement.protocol}")
    if fault := next(iter(faults_in(protocol)), None):  # the replay of such a one might never end
        raise Unfounded(f"fails the checker: {fault.problem.rstrip('.')}")
    return protocol


def _chained(entries: Sequence[JsonObject], statement: Statement) -> dict[int, str]:
    """The text of each that is shown, by its number."""
    if len(entries) != statement.entries or not entries:
        raise Unfounded(f"has {len(entries)}, and the broker signed for {statement.entries}")
    hashes = [hash_of(one["entry"].encode()) if "entry" in one else one["hash"] for one in entries]
    # With a hash of any other length, text could be moved between two links of the chain.
    if any(len(one) != 64 for one in hashes) or reduce(chain, hashes, "") != statement.head:
        raise Unfounded("is not what the broker signed for: an entry was edited, replaced or moved")
    return {seq: one["entry"] for seq, one in enumerate(entries, 1) if "entry" in one}


def _entry(seq: int, text: str) -> _Entry:
    said = strictjson.parse(text.encode(), max_depth=2 * strictjson.DEEPEST)
    if said["seq"] != seq:
        raise Unfounded(f"has the number {said['seq']}")
    event = _EVENT.validate_python({"edition": editions.FIRST} | said["event"])
    if isinstance(event, Opened) != (seq == 1):
        raise Unfounded("must be the opening" if seq == 1 else "is a second opening")
    if isinstance(event, Opened) and not editions.FIRST <= event.edition <= editions.CURRENT:
        raise Unfounded(f"follows edition {event.edition} of the referee's rules. Verify it with a newer Substrate")
    return _Entry(seq, event, said)


def _pinned(voice: Voice, signers: Mapping[str, str]) -> Voice:
    if (did := signers.get(voice.agent)) and not (voice.signed and voice.did == did):
        how = f"signed by {voice.did}" if voice.signed else "only attested by the broker"
        raise Unfounded(f"is {how}, and not signed with the key that was given for {voice.agent}")
    return voice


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
    _compare("turn", entry.said["turn"], position.turn if position else 0)
    try:
        if isinstance(entry.event, Opened):
            ruling = referee.begin(protocol, entry.event)
        else:
            assert position
            ruling = referee.step(protocol, position, entry.event)
    except SubstrateError as refusal:
        raise Unfounded(f"is refused in the replay: {refusal.message.rstrip('.')}") from None
    _compare("next state", entry.said["then"], ruling.position.state)
    _compare("agents awaited", entry.said.get("awaited", []), list(ruling.awaited))
    return ruling.position


def _compare(what: str, recorded: Any, replayed: Any) -> None:
    if strictjson.canonical(recorded) != strictjson.canonical(replayed):
        raise Unfounded(
            f"gives the {what} as {strictjson.dumps(recorded):.200}, and the replay {strictjson.dumps(replayed):.200}"
        )


def _speakers(voices: Counter[Voice]) -> list[Speaker]:
    return [
        Speaker(agent=agent, did=did, signed=voices[Voice(agent, did, True)], attested=voices[Voice(agent, did, False)])
        for agent, did in dict.fromkeys((voice.agent, voice.did) for voice in voices)
    ]


@contextmanager
def _checking(subject: str) -> Iterator[None]:
    try:
        yield
    except Unfounded as fault:
        raise _bad(f"{subject} {fault}.") from None
    except (IdentityError, SubstrateError) as error:
        raise _bad(f"{subject} is unsound. {getattr(error, 'message', error)}") from None
    except _MALFORMED:
        raise _bad(f"{subject} is missing or malformed.") from None


def _bad(fault: str) -> SubstrateError:
    return SubstrateError(Reason.BAD_TRANSCRIPT, f"The transcript does not verify. {fault}")
