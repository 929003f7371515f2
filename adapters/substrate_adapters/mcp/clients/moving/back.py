"""Undoing an import. The client's file is restored first, so that it never points at a server that is gone."""

from dataclasses import dataclass, field

from substrate.adapter import Include, Session, load_config, textfile
from substrate_adapters.mcp.clients.moving.forth import put_entries, right_to
from substrate_adapters.mcp.clients.moving.record import Move, Record, digest
from substrate_adapters.mcp.clients.pointers import ThisBroker
from substrate_adapters.mcp.clients.reading import parse, read_client_file
from substrate_adapters.mcp.clients.translation import REACH_KEYS
from substrate_adapters.mcp.servers.entry import SECTION, Entry


@dataclass
class Undoing:
    before: bytes
    after: bytes
    restored: list[Move] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    """From the broker's config."""
    notes: list[str] = field(default_factory=list)


def plan_undo(session: Session, record: Record) -> Undoing:
    before = textfile.read_bytes(record.file)
    text = textfile.decode(before, str(record.file))
    file = read_client_file(Include(path=record.file, client=record.client), text)
    broker = ThisBroker.of(None, session.home)
    pointers = {server.where: server.entry for server in file.servers if broker.is_target_of(server.entry)}
    undoing = Undoing(before, before, [move for move in record.moves if move.where in pointers])
    if record.backup and record.backup.exists() and record.written == digest(before):
        undoing.after = textfile.read_bytes(record.backup)
    elif undoing.restored:
        document = file.document
        for move in undoing.restored:
            document = parse(document.changed(move.where, REACH_KEYS, move.reach), record.file, record.client)
        undoing.after = textfile.encode_like(document.text, before)
    # A pointer that the user has renamed or copied stays, and so must what it leads to.
    strays = [entry for where, entry in pointers.items() if all(move.where != where for move in record.moves)]
    _choose_removals(session, record, {word for entry in strays for word in entry.get("args", ())}, undoing)
    return undoing


def undo(session: Session, record: Record, undoing: Undoing, *, running: bool) -> None:
    if undoing.after != undoing.before:
        record.back_up(session.home, undoing.before)
        textfile.replace_file(record.file, undoing.after)
    put_entries(record.config, dict.fromkeys(undoing.removed))
    others = [other for other in Record.all(session.home) if other.file.resolve() != record.file.resolve()]
    rights = {(move.agent, right_to(move)) for move in record.moves if move.granted}
    for other in others:
        rights -= _hand_over(record, other)
        other.save(session.home)
    if running:
        session.ask("admin.reload")
        held = {agent["name"]: agent for agent in session.ask("admin.agent_list")["agents"]}
        for name, right in sorted(rights):
            if name in held and held[name]["state"] == "active" and right in held[name]["allow"]:
                session.ask("admin.agent_disallow", name=name, allow=[right])
    elif rights:
        undoing.notes.append("No broker is running, so the agent keeps its rights. Run this again once one is.")
        return
    record.moves = []
    record.save(session.home)


def _hand_over(record: Record, other: Record) -> set[tuple[str, str]]:
    """What another import relies on becomes its own to undo. Returns the rights that it needs."""
    for theirs in other.moves:
        for move in (move for move in record.moves if move.name == theirs.name):
            theirs.ours |= move.ours
            theirs.granted |= move.granted and move.agent == theirs.agent
    return {(theirs.agent, right_to(theirs)) for theirs in other.moves}


def _choose_removals(session: Session, record: Record, still_named: set[str], undoing: Undoing) -> None:
    entries = (load_config(record.config).sections.get(SECTION) if record.config.exists() else None) or {}
    others = [other for other in Record.all(session.home) if other.file.resolve() != record.file.resolve()]
    users = {move.name: other.file for other in others for move in other.moves}
    for name, move in {move.name: move for move in record.moves if move.ours and move.name in entries}.items():
        if name in users or name in still_named:
            undoing.notes.append(f"{name} stays in {record.config}, since {users.get(name, record.file)} uses it.")
        elif entries[name] != Entry.model_validate(move.entry):
            undoing.notes.append(f"{name} stays in {record.config}, since it was edited there.")
        else:
            undoing.removed.append(name)
    for move in record.moves:
        move.granted &= move.name not in still_named
