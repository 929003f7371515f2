"""What providers say outside any call, and the tool by which agents hear it."""

import asyncio
import math

from substrate.base.errors import SubstrateError
from substrate.kernel.agents.registry import Registry
from substrate.kernel.providers import methods
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin
from substrate.kernel.providers.catalogue import Catalogue
from substrate.model.provider import Notice

_RIGHTS = {"resources_changed": methods.READ, "prompts_changed": methods.GET}


class NoticeTools:
    def __init__(self, catalogue: Catalogue, registry: Registry) -> None:
        self._catalogue = catalogue
        self._registry = registry

    @builtin("substrate.listen", Kind.QUERY, personal=True, timeout=math.inf)
    async def listen(self, call: BuiltinCall, provider: str | None = None) -> None:
        """Wait until cancelled, with an event for each change in what you may use, of one provider or of all.

        The events are `listening`, then `tools_changed`, `resources_changed`, `prompts_changed`, `log`,
        `unsubscribed_update` of a resource, and `extension`, which is a notification that MCP does not define.
        """

        def heard(notice: Notice) -> None:
            wanted = provider is None or notice.provider in (None, provider)
            if wanted and notice.agent in (None, call.agent) and self._concerns(call, notice):
                call.emit(notice.kind, notice.data or ({"provider": notice.provider} if notice.provider else {}))

        self._catalogue.listeners.add(heard)
        try:
            call.emit("listening", {})
            await asyncio.Future()
        finally:
            self._catalogue.listeners.discard(heard)

    def _concerns(self, call: BuiltinCall, notice: Notice) -> bool:
        session = call.caller.session
        if notice.session not in (None, session):
            return False
        handle = self._catalogue.handle(notice.provider or "")
        if notice.data and session and not notice.session and handle and handle.plan.for_session:
            return False  # it is from the process that serves callers with no session
        try:
            rights = self._registry.current(call.caller).rights
        except SubstrateError:
            return False
        if notice.kind == "unsubscribed_update":
            return rights.allows(f"{notice.provider}.{methods.READ}", (notice.data or {}).get("uri"))
        if notice.kind == "extension":
            return rights.allows(f"{notice.provider}.{methods.EXTENSION}", (notice.data or {}).get("method"))
        if notice.provider and notice.kind in _RIGHTS:
            return rights.names(f"{notice.provider}.{_RIGHTS[notice.kind]}")
        return notice.provider is None or rights.reaches(notice.provider)
