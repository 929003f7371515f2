"""Pins as a check: a tool's schemas and annotations are those first seen, or that an operator has accepted since."""

import difflib
import logging
from collections.abc import Awaitable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Annotated, TypeAlias
from weakref import WeakKeyDictionary

from pydantic import BaseModel, Field

from substrate.base import strictjson
from substrate.base.background import spawn
from substrate.base.clock import rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.base.printable import printable
from substrate.config.types import Patterns, Setting
from substrate.kernel.agents.rights import Rights
from substrate.kernel.calls.checks.lookup import tool_changed
from substrate.kernel.calls.request import Request
from substrate.kernel.calls.route import Check, Route
from substrate.kernel.feature import Feature, Host
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.kernel.providers.handle import ProviderHandle
from substrate.model import meaning
from substrate.model.provider import Notice, Tool
from substrate.policy.approvals.feature import Approvals
from substrate.store import Reader, Transaction

log = logging.getLogger("substrate.pins")

PinsByTool: TypeAlias = Mapping[tuple[str, str], "ToolPins"]
"""By scope and tool. A scope names a project folder or a personal login, and is empty where there is neither."""

UNPINNED = Setting[Patterns](
    "unpinned", Patterns, (), "Tools whose definitions may change without an operator's consent.", shared=True
)
EVERYWHERE = "*"

_patterns = lru_cache(maxsize=4)(Rights)

_MOST_WAITING = 5
_MOST_NAMED = 5
_ACCEPT = "INSERT INTO pins VALUES ($1, $2, $3, TRUE, $4, $5) ON CONFLICT DO NOTHING"
# difflib's time grows with the square of the lines.
_MOST_LINES = 2000
_THIN = """
DELETE FROM pins WHERE scope = $1 AND tool = $2 AND NOT accepted AND hash NOT IN (
    SELECT hash FROM pins WHERE scope = $1 AND tool = $2 AND NOT accepted ORDER BY at_ms DESC LIMIT $3
)
"""


@dataclass(frozen=True)
class Pin:
    """One stored definition. It is parsed only if a tool's hash does not settle the matter."""

    hash: str
    accepted: bool
    at_ms: int
    definition: bytes = field(compare=False)

    @cached_property
    def tool(self) -> Tool:
        return Tool(strictjson.load(self.definition))

    def says_the_same_as(self, tool: Tool) -> bool:
        return self.hash == tool.hash or self.tool.wording == tool.wording


@dataclass(frozen=True)
class ToolPins:
    """The pins of one tool in one scope, oldest first."""

    own: tuple[Pin, ...] = ()
    everywhere: tuple[Pin, ...] = ()
    """Those that an operator has accepted, in whichever scope. They count only word for word."""
    _shown: WeakKeyDictionary[Tool, Tool] = field(default_factory=WeakKeyDictionary, compare=False, repr=False)

    @cached_property
    def accepted(self) -> list[Pin]:
        return [pin for pin in self.own if pin.accepted]

    @cached_property
    def accepted_hashes(self) -> frozenset[str]:
        return frozenset(pin.hash for pin in self.accepted)

    @cached_property
    def waiting(self) -> list[Pin]:
        return [pin for pin in self.own if not pin.accepted and not self.accepts(pin.tool)]

    def has(self, tool: Tool) -> bool:
        return any(pin.says_the_same_as(tool) for pin in self.own)

    def accepts(self, tool: Tool) -> bool:
        """A tool that has never been seen is accepted as it is."""
        return not self.own or any(pin.says_the_same_as(tool) for pin in (*self.accepted, *self.everywhere))

    def shown(self, tool: Tool) -> Tool | None:
        """As callers see it: itself, or in the words that were pinned. None if its terms have changed."""
        if self.accepts(tool):
            return tool
        if tool not in self._shown and (pin := self.with_terms_of(tool)):
            self._shown[tool] = replace(tool, definition=meaning.with_prose_of(pin.tool.definition, tool.definition))
        return self._shown.get(tool)

    def with_terms_of(self, tool: Tool) -> Pin | None:
        return next((pin for pin in reversed(self.accepted) if pin.tool.terms == tool.terms), None)

    def changed_terms(self, tool: Tool) -> list[str]:
        """Those that differ from the pin that was accepted last. There are none unless the tool is withheld."""
        return [] if self.shown(tool) else meaning.changed_terms(self.accepted[-1].tool.definition, tool.definition)


_NOTHING = ToolPins()


class Change(BaseModel):
    tool: str
    hash: str
    seen: str
    scope: str | None
    """The project folder or personal login for which it was seen, if it is pinned for each."""
    withheld: bool
    """False if only its prose has changed. It can then be called, and is listed in the words that were pinned."""
    difference: str
    """A unified diff from the accepted definition."""


class Changes(BaseModel):
    changes: list[Change]


class Accepted(BaseModel):
    tool: str
    hash: str


_ToolName = Annotated[str, Field(description="provider.tool")]
_ChangeHash = Annotated[str, Field(description="As admin.pins lists it.")]


class Pins(Feature):
    """Keeps every pin in memory, decides by them what is listed and what runs, and stores new definitions."""

    settings = (UNPINNED,)
    tables = "substrate.pins"

    def __init__(self, host: Host, approvals: Approvals) -> None:
        super().__init__(host)
        self._replica = host.replicas.add("pins", self._load, self._adopt)
        self._pins: PinsByTool = {}
        self._definitions: dict[str, bytes] = {}
        """By their hashes, so that a change need not read them all again."""
        self._webhook = approvals.webhook

    def checks(self, route: Route) -> Iterator[Check]:
        if self._applies(route.handle, route.name, route.tool):
            yield Check("pin", self._check, again=self._check)

    def shown(self, handle: ProviderHandle, agent: str, name: str, tool: Tool) -> Tool | None:
        shown = self._known(handle, agent, name).shown(tool)
        return shown if shown is tool or self._applies(handle, name, tool) else tool

    def shown_by(self) -> tuple[object, ...]:
        return self._pins, self.host.config()

    def noticed(self, notice: Notice) -> None:
        handle = self.host.catalogue.handle(notice.provider or "", notice.session)
        if notice.kind == "tools_changed" and handle and handle.plan.pinned:
            spawn(self.host.tasks, self._see_quietly(handle, notice.agent or ""))

    async def _see_quietly(self, handle: ProviderHandle, agent: str) -> None:
        with suppress(SubstrateError):  # the check tries again at the first call
            await self._see(handle, agent, handle.tools(agent))

    def _check(self, request: Request) -> Awaitable[None] | None:
        """It looks each time, since which pins count also goes by the caller's login to the server."""
        known = self._known(request.handle, request.agent.name, request.header.tool)
        return None if request.tool.hash in known.accepted_hashes else self._check_new(request)

    async def _check_new(self, request: Request) -> None:
        handle, agent, name, tool = request.handle, request.agent.name, request.header.tool, request.tool
        if not request.dry:
            await self._see(handle, agent, {tool.name: tool})
        if self.shown(handle, agent, name, tool) is None:
            raise tool_changed(name, " and ".join(self._known(handle, agent, name).changed_terms(tool)))

    @builtin("admin.pins", Kind.QUERY)
    async def list_changes(self) -> Changes:
        """List the changed tool definitions that wait. Their text comes from the tools, and may be hostile."""
        pins = self._pins.items()
        changes = [_change(scope, tool, known, pin) for (scope, tool), known in pins for pin in known.waiting]
        return Changes(changes=sorted(changes, key=lambda change: (change.tool, change.seen)))

    @builtin("admin.pin_accept", Kind.CHANGE, object="tool")
    async def accept(self, call: BuiltinCall, tool: _ToolName, hash: _ChangeHash) -> Accepted:
        """Accept one changed definition of a tool, in every scope, by the hash that was listed with its difference."""
        await self._replica.lock(call.tx)
        pins = await self._load(call.tx)
        waiting = [(scope, pin) for (scope, name), known in pins.items() if name == tool for pin in known.waiting]
        chosen = next((pin for _, pin in waiting if pin.hash == hash), None)
        if chosen is None:
            raise SubstrateError(Reason.NOT_FOUND, "No such change is waiting. `substrate pins` lists those that are.")
        scopes = sorted({scope for scope, pin in waiting if pin.says_the_same_as(chosen.tool)})
        sql = "DELETE FROM pins WHERE scope = $1 AND tool = $2 AND NOT accepted"
        await call.tx.execute_many(sql, [(scope, tool) for scope in scopes])
        scopes += [EVERYWHERE] if any(scopes) else []
        now = self.host.store.now_ms()
        await call.tx.execute_many(_ACCEPT, [(scope, tool, hash, now, chosen.definition) for scope in scopes])
        await self._replica.changed(call.tx)
        return Accepted(tool=tool, hash=hash)

    def _known(self, handle: ProviderHandle, agent: str, name: str) -> ToolPins:
        return self._pins.get((_scope_of(handle, agent), name), _NOTHING)

    async def _see(self, handle: ProviderHandle, agent: str, tools: Mapping[str, Tool]) -> None:
        scope, named = _scope_of(handle, agent), ((f"{handle.name}.{own}", tool) for own, tool in tools.items())
        new = {
            name: tool
            for name, tool in named
            if self._applies(handle, name, tool)
            and "\0" not in name
            and not self._pins.get((scope, name), _NOTHING).has(tool)
        }
        if new:
            await self.host.store.write(partial(self._note, scope, new))

    async def _load(self, db: Reader) -> PinsByTool:
        rows = await db.fetch("SELECT scope, tool, hash, accepted, at_ms FROM pins ORDER BY at_ms")
        texts = self._definitions
        if any(row[2] not in texts for row in rows):
            texts = {row[0]: row[1] for row in await db.fetch("SELECT hash, definition FROM pins")}
        self._definitions = {row[2]: texts[row[2]] for row in rows}
        found: dict[tuple[str, str], tuple[Pin, ...]] = {}
        for scope, tool, hash, accepted, at_ms in rows:
            found[scope, tool] = (*found.get((scope, tool), ()), Pin(hash, bool(accepted), at_ms, texts[hash]))
        pins = {
            key: ToolPins(own, found.get((EVERYWHERE, key[1]), ()))
            for key, own in found.items()
            if key[0] != EVERYWHERE
        }
        # Those that have not changed keep what they have worked out.
        return {key: old if (old := self._pins.get(key)) and old == known else known for key, known in pins.items()}

    def _applies(self, handle: ProviderHandle, name: str, tool: Tool) -> bool:
        return handle.plan.pinned and tool.listed and not _patterns(self.host.config()[UNPINNED]).allows(name)

    async def _note(self, scope: str, tools: Mapping[str, Tool], tx: Transaction) -> None:
        await self._replica.lock(tx)
        pins, now = await self._load(tx), self.host.store.now_ms()
        known = {name: pins.get((scope, name), _NOTHING) for name in tools}
        new = {name: tool for name, tool in tools.items() if not known[name].has(tool)}
        texts = {tool.hash: strictjson.dump(tool.definition) for tool in new.values()}
        self._definitions |= texts
        rows = [(scope, name, one.hash, known[name].accepts(one), now, texts[one.hash]) for name, one in new.items()]
        await tx.execute_many("INSERT INTO pins VALUES ($1, $2, $3, $4, $5, $6)", rows)
        await tx.execute_many(_THIN, [(scope, name, _MOST_WAITING) for name in new if known[name].own])
        if news := {name: tool for name, tool in new.items() if _is_news(known[name], tool)}:
            withheld = [name for name, tool in news.items() if not known[name].shown(tool)]
            await self._tell(tx, scope, news, withheld)
        await self._replica.changed(tx)

    async def _tell(self, tx: Transaction, scope: str, changed: Mapping[str, Tool], withheld: list[str]) -> None:
        reworded = [name for name in changed if name not in withheld]
        kinds = {"Withheld because the definition changed": withheld, "Reworded, and still listed as pinned": reworded}
        text = " ".join(f"{kind}: {_some(names)}." for kind, names in kinds.items() if names)
        text += f" That is for {scope}." * bool(scope) + " `substrate pins` shows how."
        facts = {"tools": {name: tool.hash for name, tool in changed.items()}, "withheld": withheld}
        await self.host.ledger.add_note(tx, "tools_changed", facts)
        await self._webhook.tell(tx, "tools_changed", text, facts)
        tx.after_commit(lambda: log.warning("%s", text))

    def _adopt(self, pins: PinsByTool) -> None:
        before, self._pins = self._pins, pins
        changed = ((key[1], old, pins.get(key, _NOTHING)) for key, old in before.items() if old is not pins.get(key))
        freed = (name for name, old, new in changed if (old.accepted, old.everywhere) != (new.accepted, new.everywhere))
        for provider in {name.partition(".")[0] for name in freed}:
            self.host.catalogue.notify(Notice(provider, "tools_changed"))


def _scope_of(handle: ProviderHandle, agent: str) -> str:
    """A server may word its tools for a project or a user, and one's words must not be listed to another."""
    holder = handle.provider.login_of(agent) if handle.provider else None
    folder = printable(handle.project) if handle.project else ""  # its name need not be UTF-8
    return f"the login of {holder}" + f" in {folder}" * bool(folder) if holder else folder


def _is_news(known: ToolPins, tool: Tool) -> bool:
    """People are told once, however often it changes again before they look, and once more if it is then withheld."""
    if known.accepts(tool):
        return False
    return not known.waiting or (not known.shown(tool) and all(known.shown(pin.tool) for pin in known.waiting))


def _some(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)


def _change(scope: str, tool: str, known: ToolPins, pin: Pin) -> Change:
    listed = known.with_terms_of(pin.tool)
    return Change(
        tool=tool,
        hash=pin.hash,
        seen=rfc3339(pin.at_ms),
        scope=scope or None,
        withheld=listed is None,
        difference=_difference(listed or known.accepted[-1], pin),
    )


def _difference(old: Pin, new: Pin) -> str:
    """In ASCII, so that characters which a terminal would hide, and a model would read, are there to see."""
    before, after = (
        strictjson.dumps(meaning.tidy(pin.tool.definition), indent=2, sort_keys=True).splitlines() for pin in (old, new)
    )
    if max(len(before), len(after)) > _MOST_LINES:
        return "\n".join(f"+{line}" for line in after)
    return "\n".join(list(difflib.unified_diff(before, after, lineterm=""))[2:])
