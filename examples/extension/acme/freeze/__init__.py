"""A check: while an operator has declared a freeze, the tools under the config's `freeze` are refused."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from substrate.adapter import (
    Adapter,
    BuiltinCall,
    Check,
    Kind,
    Reason,
    Request,
    Route,
    Section,
    Setting,
    SubstrateError,
    builtin,
)

_BEGIN = "INSERT INTO acme_freeze VALUES (1, $1, $2) ON CONFLICT (only_row) DO UPDATE SET agent = $1, why = $2"


class FreezeSettings(Section):
    tools: tuple[str, ...] = ()
    """The tools that a freeze stops, as patterns. It never stops the operator's."""


FREEZE = Setting("freeze", FreezeSettings, FreezeSettings(), shared=True)


class Freeze(Adapter):
    settings = (FREEZE,)
    tables = "acme.freeze"

    def checks(self, route: Route) -> Iterator[Check]:
        """This is asked once for each agent and tool, so the calls of other tools cost nothing."""
        patterns = () if route.name.startswith("admin.") else route.config[FREEZE].tools
        if any(fnmatchcase(route.name, pattern) for pattern in patterns):
            # With `again`, it also stops a call that was held before the freeze, and is approved during it.
            yield Check("freeze", self._is_not_frozen, again=self._is_not_frozen)

    async def _is_not_frozen(self, request: Request) -> None:
        if frozen := await self.host.store.fetch_one("SELECT agent, why FROM acme_freeze"):
            agent, why = frozen
            raise SubstrateError(Reason.DENIED, f"{agent} has frozen {request.route.name}: {why}")

    @builtin("admin.freeze_begin", Kind.CHANGE)
    async def begin(self, call: BuiltinCall, why: str) -> None:
        """Refuse the tools under the config's `freeze`, on every node, until the freeze is ended."""
        await call.tx.execute(_BEGIN, call.agent, why)

    @builtin("admin.freeze_end", Kind.CHANGE)
    async def end(self, call: BuiltinCall) -> None:
        """Let the frozen tools be called again."""
        await call.tx.execute("DELETE FROM acme_freeze")
