"""Which definitions are accepted, and the noting of new ones."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import TypeAlias

from substrate import strictjson
from substrate.agents.rights import Rights
from substrate.approvals.webhook import Webhook
from substrate.cluster.replicas import Replicas
from substrate.config.model import Config
from substrate.errors import SubstrateError
from substrate.ledger.book import Ledger
from substrate.providers.base import Notice, Tool
from substrate.providers.catalogue import Catalogue
from substrate.providers.slot import Slot
from substrate.store import Reader, Store, Transaction
from substrate.tasks import Tasks

log = logging.getLogger("substrate.pins")

_Pins: TypeAlias = Mapping[str, Mapping[str, bool]]
"""By tool and hash, whether that definition is accepted."""

_patterns = lru_cache(maxsize=4)(Rights)

_MOST_WAITING = 5
_THIN = """
DELETE FROM pins WHERE tool = $1 AND NOT accepted AND hash NOT IN (
    SELECT hash FROM pins WHERE tool = $1 AND NOT accepted ORDER BY at_ms DESC LIMIT $2
)
"""


class Board:
    def __init__(
        self,
        config: Callable[[], Config],
        store: Store,
        replicas: Replicas,
        catalogue: Catalogue,
        ledger: Ledger,
        webhook: Webhook,
    ) -> None:
        self.replica = replicas.add("pins", _load, self._adopt)
        self._pins: _Pins = {}
        self._config = config
        self._store = store
        self._catalogue = catalogue
        self._ledger = ledger
        self._webhook = webhook
        self._tasks = Tasks()
        catalogue.withholds, catalogue.withholds_by = self.withholds, lambda: (self._pins, config())
        catalogue.listeners.add(self._noticed)

    async def close(self) -> None:
        self._catalogue.listeners.discard(self._noticed)
        await self._tasks.close()

    def is_pinned(self, name: str, tool: Tool) -> bool:
        return self._pins.get(name, {}).get(tool.hash, False)

    def withholds(self, slot: Slot, name: str, tool: Tool) -> bool:
        """One that has never been seen is about to be pinned as it is."""
        known = self._pins.get(name)
        return known is not None and not known.get(tool.hash) and self._applies(slot, name, tool)

    async def see(self, slot: Slot, tools: Mapping[str, Tool]) -> None:
        if new := self._unseen(slot, tools):
            await self._store.write(partial(self._note, new))

    def _applies(self, slot: Slot, name: str, tool: Tool) -> bool:
        return slot.plan.pinned and tool.listed and not _patterns(self._config().settings.unpinned).allows(name)

    def _unseen(self, slot: Slot, tools: Mapping[str, Tool]) -> dict[str, Tool]:
        named = ((f"{slot.name}.{own}", tool) for own, tool in tools.items() if slot.plan.pinned)
        return {
            name: tool
            for name, tool in named
            if tool.hash not in self._pins.get(name, ()) and self._applies(slot, name, tool) and "\0" not in name
        }

    def _noticed(self, notice: Notice) -> None:
        slot = self._catalogue.slot(notice.provider or "") if notice.kind == "tools_changed" else None
        if slot and slot.plan.pinned:
            self._tasks.spawn(self._see_quietly(slot, dict(slot.tools(notice.agent or ""))))

    async def _see_quietly(self, slot: Slot, tools: Mapping[str, Tool]) -> None:
        with suppress(SubstrateError):  # the gate tries again at the first call
            await self.see(slot, tools)

    async def _note(self, tools: Mapping[str, Tool], tx: Transaction) -> None:
        await self.replica.lock(tx)
        pins, now = await _load(tx), self._store.now_ms()
        new = {name: tool for name, tool in tools.items() if tool.hash not in pins.get(name, ())}
        rows = [
            (name, tool.hash, name not in pins, now, strictjson.dump(tool.definition)) for name, tool in new.items()
        ]
        await tx.execute_many("INSERT INTO pins VALUES ($1, $2, $3, $4, $5)", rows)
        await tx.execute_many(_THIN, [(name, _MOST_WAITING) for name in new.keys() & pins.keys()])
        # People are told once, however often it changes again before they look.
        if changed := {name: tool.hash for name, tool in new.items() if name in pins and all(pins[name].values())}:
            names = ", ".join(list(changed)[:5]) + (f" and {len(changed) - 5} more" if len(changed) > 5 else "")
            text = f"Withheld because the definition changed: {names}. `substrate pins` shows how."
            await self._ledger.add_note(tx, "tools_changed", {"tools": changed})
            await self._webhook.tell(tx, "tools_changed", text, {"tools": changed})
            tx.after_commit(lambda: log.warning("%s", text))
        await self.replica.changed(tx)

    def _adopt(self, pins: _Pins) -> None:
        before, self._pins = self._pins, pins
        freed = (name for name in before if _accepted(before[name]) != _accepted(pins.get(name, {})))
        for provider in {name.partition(".")[0] for name in freed}:
            self._catalogue.notify(Notice(provider, "tools_changed"))


def _accepted(definitions: Mapping[str, bool]) -> set[str]:
    return {hash for hash, accepted in definitions.items() if accepted}


async def _load(db: Reader) -> _Pins:
    pins: dict[str, dict[str, bool]] = {}
    for tool, hash, accepted in await db.fetch("SELECT tool, hash, accepted FROM pins"):
        pins.setdefault(tool, {})[hash] = bool(accepted)
    return pins
