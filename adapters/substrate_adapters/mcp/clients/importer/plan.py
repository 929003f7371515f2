"""Which of a client's servers move, under which names, and which earlier moves are brought up to date."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from substrate.adapter import Home, JsonObject
from substrate.base.names import fit_name
from substrate_adapters.mcp.clients.client_file import ClientFile, ClientServer
from substrate_adapters.mcp.clients.importer import copies
from substrate_adapters.mcp.clients.importer.record import Move
from substrate_adapters.mcp.clients.pointers import ThisBroker, stdio_pointer, words_of
from substrate_adapters.mcp.clients.references import Context
from substrate_adapters.mcp.clients.translation import REACH_KEYS, translate
from substrate_adapters.mcp.servers.entry import HANDED, Entry


@dataclass(frozen=True, slots=True)
class Step:
    """What happens to one server."""

    move: Move
    written: JsonObject
    """The members of the client's entry that are there now, and that `pointer` replaces."""
    pointer: JsonObject
    project: Path | None
    renews: Move | None = None
    """The earlier move, if the client already points at the broker."""


@dataclass
class Plan:
    """All that an import will change in the broker's config and among the client's servers."""

    steps: list[Step] = field(default_factory=list)
    changes: dict[str, JsonObject] = field(default_factory=dict)
    """By server, the keys to set in the broker's config. None removes one."""
    staying: dict[str, str] = field(default_factory=dict)
    """Why each other server is left in the client's file."""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Situation:
    """What the broker and earlier imports already have."""

    home: Home
    broker: ThisBroker
    agent: str
    entries: Mapping[str, Entry]
    """The servers in the broker's config."""
    taken: Collection[str]
    """The names of all agents and providers."""
    earlier: Sequence[Move]
    """From this file."""
    others: Sequence[Move]
    """From other files."""


def plan_import(file: ClientFile, situation: Situation) -> Plan:
    planner = _Planner(file, situation)
    for server in file.servers:
        if situation.broker.is_target_of(server.entry):
            planner.renew(server)
        elif server.disabled or server.fault:
            planner.plan.staying[server.name] = server.fault or "It is disabled."
        else:
            planner.move(server)
    return planner.plan


def move_behind(server: ClientServer, file: ClientFile, moves: Sequence[Move]) -> Move | None:
    """The move that left this pointer, unless its owner has since pointed it elsewhere."""
    words = words_of(file.document.at(server.where))
    return next((move for move in moves if move.where == server.where and {move.name, move.agent} <= {*words}), None)


_LAUNCH_KEYS = ("type", "transportType", "command", "args")
_ENV_KEYS = ("env", "environment")
_NETWORK_VARIABLES = (
    *("http_proxy", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY", "no_proxy", "NO_PROXY"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR"),
)


def reach_of(written: JsonObject) -> JsonObject:
    return {key: value for key, value in written.items() if key in REACH_KEYS}


def pointer_for(move: Move, context: Context, handed: Mapping[str, str], home: Home) -> JsonObject:
    """The client launches it where it would have launched the server, and with the same variables, because the keys
    that decide those stay in it. The client also goes on expanding the server's references, and hands over the values.
    """
    reach, dialect = move.reach, context.dialect
    pointer = stdio_pointer(dialect, move.agent, move.name, ["--home", str(home.path)])
    if isinstance(reach.get("command"), dict):  # a Zed that has the older form may know no other
        return {"command": {"path": pointer["command"], "args": pointer["args"]}}
    if "command" in move.entry and reach.get("cwd") and context.follows_session:
        pointer["cwd"] = reach["cwd"]
    if "url" in move.entry and dialect.passes_few_variables:
        handed = {name: f"${{env:{name}}}" for name in (*_NETWORK_VARIABLES, "NODE_EXTRA_CA_CERTS")} | dict(handed)
    if handed:
        pointer[dialect.env_key] = {HANDED + name: spelled for name, spelled in handed.items()}
    # Codex expands nothing, and passes on only the variables that it is told to.
    named = [reach.get("bearer_token_env_var"), *(reach.get("env_http_headers") or {}).values()]
    if "url" in move.entry and ("mcp_servers",) in dialect.roots:
        named += _NETWORK_VARIABLES  # it reached the address itself, with all of its own variables
    if passed := [*(reach.get("env_vars") or ()), *dict.fromkeys(filter(None, named))]:
        pointer["env_vars"] = passed
    return pointer


def original(move: Move, written: JsonObject) -> JsonObject:
    """How the client reached the server, with what its owner has since changed in the pointer."""
    if "command" not in move.entry:
        return move.reach
    ours, reach = move.pointer or {}, dict(move.reach)
    for key in REACH_KEYS - {*_LAUNCH_KEYS, *_ENV_KEYS}:
        if key in written:
            reach[key] = written[key]
        elif key in ours:
            reach.pop(key, None)
    for key in _ENV_KEYS:
        if added := added_variables(written, key):
            reach[key] = (reach.get(key) or {}) | added
    return reach


def added_variables(written: JsonObject, key: str) -> JsonObject:
    """Those in a pointer that are meant for the server, and not for the bridge."""
    variables = written[key] if isinstance(written.get(key), dict) else {}
    return {name: value for name, value in variables.items() if not name.startswith("SUBSTRATE_")}


class _Planner:
    def __init__(self, file: ClientFile, situation: Situation) -> None:
        self.file = file
        self.situation = situation
        self.plan = Plan()

    def move(self, server: ClientServer) -> None:
        written, context = self.file.document.at(server.where), server.context
        move = Move(
            where=server.where,
            name=server.name,
            entry=_for_sessions(server.entry, self.situation.agent),
            reach=reach_of(written),
            ours=True,
            agent=self.situation.agent,
            workspace=None if context.follows_session else context.workspace,
        )
        move = self._again(move) or self._anew(move)
        self._admit(move)
        pointer = pointer_for(move, context, translate(written, context).handed, self.situation.home)
        self.plan.steps.append(Step(move, move.reach, pointer, context.workspace))
        describe = self.file.source.describe
        self.plan.notes += [describe(where, note) for where, note in server.notes if where[-1] in REACH_KEYS]

    def renew(self, server: ClientServer) -> None:
        """Make an earlier move what it would be today."""
        earlier = move_behind(server, self.file, self.situation.earlier)
        if earlier is None or server.disabled:
            return
        copy, written = self.situation.entries.get(earlier.name), self.file.document.at(server.where)
        context, reach = self._context_for(earlier, server.context), original(earlier, written)
        translation = translate({key: written[key] for key in written if key not in REACH_KEYS} | reach, context)
        if translation.fault:
            self.plan.notes.append(self.file.source.describe(server.where, translation.fault[1]))
            return
        entry = copies.renewed(earlier.entry, _for_sessions(translation.entry, earlier.agent))
        workspace = None if context.follows_session else context.workspace
        move = earlier.model_copy(update={"entry": entry, "reach": reach, "workspace": workspace})
        if copy is None:
            move.ours, self.plan.changes[move.name] = True, entry
        elif self._is_an_imports(earlier) and not copies.is_run_otherwise(copy):
            self._change(move.name, copies.changes_between(earlier.entry, entry, copy))
        else:
            move.entry = earlier.entry
        self._admit(move)
        pointer = pointer_for(move, context, translation.handed, self.situation.home)
        key = context.dialect.env_key
        if "command" not in entry and (added := added_variables(written, key)):
            pointer[key] = pointer.get(key, {}) | added
        outdated = earlier.pointer is None or any(written.get(key) != value for key, value in pointer.items())
        if outdated or move.name in self.plan.changes:
            self.plan.steps.append(Step(move, reach_of(written), pointer, context.workspace, earlier))

    def _context_for(self, earlier: Move, context: Context) -> Context:
        """A project that was named with --workspace holds. 0.1.0 recorded it only as the copy's folder."""
        if not context.follows_session:
            return context
        workspace, folder = earlier.workspace, earlier.entry.get("cwd")
        usual = (Path.home(), context.workspace, context.folder, context.folder.parent)
        if earlier.pointer is None and folder and not earlier.reach.get("cwd") and Path(folder) not in usual:
            workspace = Path(folder)
        return replace(context, workspace=workspace, follows_session=False) if workspace else context

    def _again(self, move: Move) -> Move | None:
        """For a server that stayed with the client at an earlier try, whose copy is still there."""
        situation = self.situation
        earlier = next((one for one in situation.earlier if one.where == move.where), None)
        if earlier is None or (copy := situation.entries.get(earlier.name)) is None:
            return None
        sharers = {one.name for one in (*situation.others, *situation.earlier) if one is not earlier}
        if earlier.reach == move.reach:  # the copy may have been mended since, and keeps that
            if self._is_an_imports(earlier) and not copies.is_run_otherwise(copy):
                self._change(earlier.name, copies.changes_between(earlier.entry, move.entry, copy))
        elif earlier.ours and copies.same_server(copy, earlier.entry) and earlier.name not in sharers:
            self._change(earlier.name, copies.changes_between(earlier.entry, move.entry, copy))
        else:
            return None
        granted = earlier.granted and earlier.agent == move.agent
        return move.model_copy(update={"name": earlier.name, "ours": earlier.ours, "granted": granted})

    def _anew(self, move: Move) -> Move:
        """Under the first name that is free, or that already stands for this very server."""
        situation, client = self.situation, self.file.dialect.name
        added = {name: keys for name, keys in self.plan.changes.items() if name not in situation.entries}
        entries = {**{name: Entry.model_validate(entry) for name, entry in added.items()}, **situation.entries}
        taken = {fit_name(name).lower() for name in (*situation.taken, *entries, situation.agent)}
        suffixes = itertools.chain(["", f"-{client}"], (f"-{client}-{number}" for number in itertools.count(2)))
        names = (fit_name(move.name + suffix) for suffix in suffixes)
        name = next(name for name in names if name.lower() not in taken or _will_do(entries.get(name), move.entry))
        if name not in entries:
            self.plan.changes[name] = move.entry
        return move.model_copy(update={"name": name, "ours": name not in situation.entries})

    def _admit(self, move: Move) -> None:
        """Let the move's agent bring its folder and variables to a copy that was imported for another."""
        copy, changes = self.situation.entries.get(move.name), self.plan.changes.get(move.name, {})
        if copy is None or changes.get("isolation", copy.isolation) != "per-session" or copies.is_run_otherwise(copy):
            return
        known = any(
            one.where == move.where and one.agent == move.agent and one.pointer for one in self.situation.earlier
        )
        if move.agent not in copy.imported_for and not known:  # or else the operator has taken it out
            self._change(move.name, {"imported_for": [*copy.imported_for, move.agent]})

    def _change(self, name: str, keys: JsonObject) -> None:
        if keys:
            self.plan.changes[name] = self.plan.changes.get(name, {}) | keys

    def _is_an_imports(self, move: Move) -> bool:
        """Rather than an entry that the operator wrote, and an import only found."""
        return any(one.ours and one.name == move.name for one in (*self.situation.earlier, *self.situation.others))


def _for_sessions(entry: JsonObject, agent: str) -> JsonObject:
    return entry | {"isolation": "per-session", "imported_for": [agent]}


def _will_do(present: Entry | None, wanted: JsonObject) -> bool:
    if present is None:
        return False
    # A plain address needs nothing of the session, and the entry that is there may have a login.
    plain = {key: value for key, value in wanted.items() if key not in ("isolation", "imported_for")}
    is_plain = "url" in wanted and "${" not in str(wanted) and present == Entry.model_validate(plain)
    return is_plain or (bool(present.imported_for) and copies.same_server(present, wanted))
