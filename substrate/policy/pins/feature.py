"""Pins as a check: a tool's schemas and annotations are those first seen, or that an operator has accepted since."""

import difflib
from collections.abc import Awaitable, Iterator
from contextlib import suppress
from typing import Annotated

from pydantic import BaseModel, Field

from substrate.base import strictjson
from substrate.base.background import spawn
from substrate.base.clock import rfc3339
from substrate.base.errors import Reason, SubstrateError
from substrate.kernel.calls.checks.lookup import tool_changed
from substrate.kernel.calls.request import Request
from substrate.kernel.calls.route import Check, Route
from substrate.kernel.feature import Feature, Host
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.kernel.providers.handle import ProviderHandle
from substrate.model import meaning
from substrate.model.provider import Notice, Tool
from substrate.policy.approvals.feature import Approvals
from substrate.policy.pins.registry import EVERYWHERE, UNPINNED, Pin, PinRegistry, ToolPins

_ACCEPT = "INSERT INTO pins VALUES ($1, $2, $3, TRUE, $4, $5) ON CONFLICT DO NOTHING"
# difflib's time grows with the square of the lines.
_MOST_LINES = 2000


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
    """Keeps a changed tool from being listed or called, and lets an operator accept it."""

    settings = (UNPINNED,)
    tables = "substrate.pins"

    def __init__(self, host: Host, approvals: Approvals) -> None:
        super().__init__(host)
        self._pins = PinRegistry(host, approvals.webhook)

    def checks(self, route: Route) -> Iterator[Check]:
        if self._pins.applies(route.handle, route.name, route.tool):
            yield Check("pin", self._check, again=self._check)

    def shown(self, handle: ProviderHandle, agent: str, name: str, tool: Tool) -> Tool | None:
        return self._pins.shows(handle, agent, name, tool)

    def shown_by(self) -> tuple[object, ...]:
        return self._pins.pins, self.host.config()

    def noticed(self, notice: Notice) -> None:
        handle = self.host.catalogue.handle(notice.provider or "", notice.session)
        if notice.kind == "tools_changed" and handle and handle.plan.pinned:
            spawn(self.host.tasks, self._see_quietly(handle, notice.agent or ""))

    async def _see_quietly(self, handle: ProviderHandle, agent: str) -> None:
        with suppress(SubstrateError):  # the check tries again at the first call
            await self._pins.see(handle, agent, handle.tools(agent))

    def _check(self, request: Request) -> Awaitable[None] | None:
        """It looks each time, since which pins count also goes by the caller's login to the server."""
        known = self._pins.known(request.handle, request.agent.name, request.header.tool)
        return None if request.tool.hash in known.accepted_hashes else self._check_new(request)

    async def _check_new(self, request: Request) -> None:
        handle, agent, name, tool = request.handle, request.agent.name, request.header.tool, request.tool
        if not request.dry:
            await self._pins.see(handle, agent, {tool.name: tool})
        if self._pins.shows(handle, agent, name, tool) is None:
            raise tool_changed(name, " and ".join(self._pins.known(handle, agent, name).changed_terms(tool)))

    @builtin("admin.pins", Kind.QUERY)
    async def list_changes(self) -> Changes:
        """List the changed tool definitions that wait. Their text comes from the tools, and may be hostile."""
        pins = self._pins.pins.items()
        changes = [_change(scope, tool, known, pin) for (scope, tool), known in pins for pin in known.waiting]
        return Changes(changes=sorted(changes, key=lambda change: (change.tool, change.seen)))

    @builtin("admin.pin_accept", Kind.CHANGE, object="tool")
    async def accept(self, call: BuiltinCall, tool: _ToolName, hash: _ChangeHash) -> Accepted:
        """Accept one changed definition of a tool, in every scope, by the hash that was listed with its difference."""
        await self._pins.replica.lock(call.tx)
        pins = await self._pins.load(call.tx)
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
        await self._pins.replica.changed(call.tx)
        return Accepted(tool=tool, hash=hash)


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
