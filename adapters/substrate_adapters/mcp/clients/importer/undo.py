"""Undoing an import. The client's file is restored first, so that it never points at a server that is gone."""

from dataclasses import dataclass, field

from substrate.adapter import JsonObject, SubstrateError
from substrate.base import textfile
from substrate.client.autostart import ensure_running
from substrate.config.model import Include
from substrate.config.source import KeyPath
from substrate.daemon.config import load_config
from substrate_adapters.mcp.clients.client_file import read_client_file
from substrate_adapters.mcp.clients.importer import copies, timeouts
from substrate_adapters.mcp.clients.importer.plan import original
from substrate_adapters.mcp.clients.importer.record import HomeBroker, Move, Record, Setting, digest
from substrate_adapters.mcp.clients.importer.transfer import right_to
from substrate_adapters.mcp.clients.pointers import ThisBroker
from substrate_adapters.mcp.clients.translation import REACH_KEYS
from substrate_adapters.mcp.servers.entry import SECTION


@dataclass
class Undoing:
    """What undoing an import will change."""

    before: bytes
    after: bytes
    restored: list[Move] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    """From the broker's config."""
    narrowed: dict[str, JsonObject] = field(default_factory=dict)
    """For each copy that stays, the change that stops it taking this agent's folder and variables."""
    notes: list[str] = field(default_factory=list)


def plan_undo(session: HomeBroker, record: Record) -> Undoing:
    if not record.file.exists():
        undoing = Undoing(b"", b"")
        _choose_removals(session, record, set(), undoing)
        return undoing
    before = textfile.read_bytes(record.file)
    text = textfile.decode(before, str(record.file))
    file = read_client_file(Include(path=record.file, client=record.client), text, importing=True)
    broker = ThisBroker.of(None, session.home)
    pointers = {server.where: server.entry for server in file.servers if broker.is_target_of(server.entry)}
    undoing = Undoing(before, before, [move for move in record.moves if move.where in pointers])
    if record.backup and record.backup.exists() and record.written == digest(before):
        undoing.after = textfile.read_bytes(record.backup)
    else:
        originals: dict[KeyPath, JsonObject] = {
            move.where: original(move, file.document.at(move.where)) for move in undoing.restored
        }
        document = file.document.with_changes(REACH_KEYS, originals)
        for setting in (one for one in record.settings if one.file == record.file):
            document = timeouts.reverted(document, setting)
        undoing.after = before if document is file.document else textfile.encode_like(document.text, before)
    # A pointer that the user has renamed or copied stays, and so must what it leads to.
    strays = [entry for where, entry in pointers.items() if all(move.where != where for move in record.moves)]
    _choose_removals(session, record, {word for entry in strays for word in entry.get("args", ())}, undoing)
    return undoing


def settings_to_revert(session: HomeBroker, record: Record) -> list[Setting]:
    """One in the client's other files serves every import from that client, and goes with the last."""
    last = all(other.client != record.client for other in record.others(session.home))
    return [setting for setting in record.settings if last or setting.file == record.file]


def undo(session: HomeBroker, record: Record, undoing: Undoing) -> None:
    if undoing.after != undoing.before:
        record.back_up(session.home, undoing.before)
        textfile.replace_file(record.file, undoing.after)
    reverting = settings_to_revert(session, record)
    for setting in (one for one in reverting if one.file != record.file):
        try:
            timeouts.revert_in_its_file(setting)
        except SubstrateError as error:
            undoing.notes.append(f"{error.message} Take {setting} out of it yourself.")
    copies.change(record.config, {**undoing.narrowed, **dict.fromkeys(undoing.removed)})
    rights = {(move.agent, right_to(move)) for move in record.moves if move.granted}
    for other in record.others(session.home):
        rights -= _hand_over(record, other)
        if other.client == record.client:
            other.settings += [one for one in record.settings if one not in (*reverting, *other.settings)]
        other.save(session.home)
    if rights and not session.is_running():
        try:
            ensure_running(session.home.path)
        except SubstrateError as error:
            undoing.notes.append(f"The agent keeps its rights. {error.message} Run this again once a broker runs.")
            return
        undoing.notes.append("Started a broker, to withdraw the agent's rights. `substrate stop` ends it.")
    if session.is_running():
        session.ask("admin.reload")
        held = {agent["name"]: agent for agent in session.ask("admin.agent_list")["agents"]}
        for name, right in sorted(rights):
            if name in held and held[name]["state"] == "active" and right in held[name]["allow"]:
                session.ask("admin.agent_disallow", name=name, allow=[right])
    record.moves = []
    record.save(session.home)


def _hand_over(record: Record, other: Record) -> set[tuple[str, str]]:
    """What another import relies on becomes its own to undo. Returns the rights that it needs."""
    for theirs in other.moves:
        for move in (move for move in record.moves if move.name == theirs.name):
            theirs.ours |= move.ours
            if move.pointer and not theirs.pointer:  # 0.1.0 made theirs, and this import has renewed the copy
                theirs.entry = move.entry
            theirs.granted |= move.granted and move.agent == theirs.agent
    return {(theirs.agent, right_to(theirs)) for theirs in other.moves}


def _choose_removals(session: HomeBroker, record: Record, still_named: set[str], undoing: Undoing) -> None:
    entries = (load_config(record.config).sections.get(SECTION) if record.config.exists() else None) or {}
    others = record.others(session.home)
    users = {move.name: other.file for other in others for move in other.moves}
    for name, move in {move.name: move for move in record.moves if move.ours and move.name in entries}.items():
        if name in users or name in still_named:
            undoing.notes.append(f"{name} stays in {record.config}, since {users.get(name, record.file)} uses it.")
        elif not copies.same_server(entries[name], move.entry):
            undoing.notes.append(f"{name} stays in {record.config}, since it was edited there.")
        else:
            undoing.removed.append(name)
    needed = {(move.name, move.agent) for other in others for move in other.moves}
    for move in record.moves:
        move.granted &= move.name not in still_named
        agents = entries[move.name].imported_for if move.name in entries else ()
        if move.agent in agents and move.name not in still_named and (move.name, move.agent) not in needed:
            undoing.narrowed[move.name] = {"imported_for": [name for name in agents if name != move.agent] or None}
