"""What the gate cannot decide beforehand: which keys a listing shows, and whether a right has outlasted a wait."""

import re
from collections.abc import Callable

from substrate.base.errors import Reason, SubstrateError
from substrate.features.memory.keys import Span, is_private
from substrate.kernel.agents.registry import Registry
from substrate.kernel.agents.rights import Rights
from substrate.kernel.providers.builtin import BuiltinCall
from substrate.store.cluster.replicas import Replicas


class Access:
    def __init__(self, registry: Registry, replicas: Replicas) -> None:
        self._registry = registry
        self._replicas = replicas

    async def check(self, call: BuiltinCall, span: Span) -> Callable[[str], bool]:
        """Raises unless the caller may use this tool on some of the span. Returns the test for each of its keys."""
        await self._replicas.fresh()
        if not self.reaches(call, span):
            raise SubstrateError(
                Reason.NOT_ALLOWED,
                f"You may not call {_tool(call)} on {span.first!r}. Use a key under private/, or ask an operator.",
            )
        return self.test(call)

    def test(self, call: BuiltinCall) -> Callable[[str], bool]:
        rights = self._registry.current(call.caller).rights
        return lambda key: is_private(key) or rights.allows(_tool(call), key)

    def reaches(self, call: BuiltinCall, span: Span) -> bool:
        if span.single or is_private(span.first):
            return self.test(call)(span.first)
        patterns = self._registry.current(call.caller).rights.patterns
        objects = (pattern.partition(":")[2] for pattern in patterns if Rights([pattern]).names(_tool(call)))
        stems = (re.split(r"[*?[]", thing)[0] for thing in objects)
        return any(stem.startswith(span.first) or span.first.startswith(stem) for stem in stems)


def _tool(call: BuiltinCall) -> str:
    return f"substrate.{call.tool}"
