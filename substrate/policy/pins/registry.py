"""Which definitions are accepted, and the noting of new ones."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import TypeAlias
from weakref import WeakKeyDictionary

from substrate.base import strictjson
from substrate.base.printable import printable
from substrate.config.types import Patterns, Setting
from substrate.kernel.agents.rights import Rights
from substrate.kernel.feature import Host
from substrate.kernel.providers.handle import ProviderHandle
from substrate.model import meaning
from substrate.model.provider import Notice, Tool
from substrate.policy.approvals.webhook import Webhook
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


class PinRegistry:
    """Keeps every pin in memory, decides by them how a tool is shown, and stores each definition that is new."""

    def __init__(self, host: Host, webhook: Webhook) -> None:
        self.replica = host.replicas.add("pins", self.load, self._adopt)
        self.pins: PinsByTool = {}
        self._definitions: dict[str, bytes] = {}
        """By their hashes, so that a change need not read them all again."""
        self._host = host
        self._webhook = webhook

    def known(self, handle: ProviderHandle, agent: str, name: str) -> ToolPins:
        return self.pins.get((_scope_of(handle, agent), name), _NOTHING)

    def shows(self, handle: ProviderHandle, agent: str, name: str, tool: Tool) -> Tool | None:
        shown = self.known(handle, agent, name).shown(tool)
        return shown if shown is tool or self.applies(handle, name, tool) else tool

    async def see(self, handle: ProviderHandle, agent: str, tools: Mapping[str, Tool]) -> None:
        scope, named = _scope_of(handle, agent), ((f"{handle.name}.{own}", tool) for own, tool in tools.items())
        new = {
            name: tool
            for name, tool in named
            if self.applies(handle, name, tool)
            and "\0" not in name
            and not self.pins.get((scope, name), _NOTHING).has(tool)
        }
        if new:
            await self._host.store.write(partial(self._note, scope, new))

    async def load(self, db: Reader) -> PinsByTool:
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
        return {key: old if (old := self.pins.get(key)) and old == known else known for key, known in pins.items()}

    def applies(self, handle: ProviderHandle, name: str, tool: Tool) -> bool:
        return handle.plan.pinned and tool.listed and not _patterns(self._host.config()[UNPINNED]).allows(name)

    async def _note(self, scope: str, tools: Mapping[str, Tool], tx: Transaction) -> None:
        await self.replica.lock(tx)
        pins, now = await self.load(tx), self._host.store.now_ms()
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
        await self.replica.changed(tx)

    async def _tell(self, tx: Transaction, scope: str, changed: Mapping[str, Tool], withheld: list[str]) -> None:
        reworded = [name for name in changed if name not in withheld]
        kinds = {"Withheld because the definition changed": withheld, "Reworded, and still listed as pinned": reworded}
        text = " ".join(f"{kind}: {_some(names)}." for kind, names in kinds.items() if names)
        text += f" That is for {scope}." * bool(scope) + " `substrate pins` shows how."
        facts = {"tools": {name: tool.hash for name, tool in changed.items()}, "withheld": withheld}
        await self._host.ledger.add_note(tx, "tools_changed", facts)
        await self._webhook.tell(tx, "tools_changed", text, facts)
        tx.after_commit(lambda: log.warning("%s", text))

    def _adopt(self, pins: PinsByTool) -> None:
        before, self.pins = self.pins, pins
        changed = ((key[1], old, pins.get(key, _NOTHING)) for key, old in before.items() if old is not pins.get(key))
        freed = (name for name, old, new in changed if (old.accepted, old.everywhere) != (new.accepted, new.everywhere))
        for provider in {name.partition(".")[0] for name in freed}:
            self._host.catalogue.notify(Notice(provider, "tools_changed"))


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
