"""Lets a call reach its fallback although its provider cannot say what its tools are.

The call passes the gate and is recorded under a placeholder. It is never given to the real provider, even if that
comes up meanwhile, as nothing has checked it against the tool's definition.
"""

from dataclasses import replace

from substrate.base.strictjson import JsonObject
from substrate.kernel.gate.request import Request
from substrate.kernel.providers import methods
from substrate.kernel.providers.catalogue import Catalogue
from substrate.kernel.providers.slot import Slot
from substrate.kernel.providers.unusable import UnusableProvider
from substrate.model.provider import Invocation, NotDelivered, Tool
from substrate.policy.resilience.fallback import StandingIn
from substrate.policy.resilience.settings import settings_for


class _Absent(UnusableProvider):
    def __init__(self, name: str, trouble: NotDelivered) -> None:
        super().__init__(name, trouble.message)
        self.trouble = trouble

    async def call(self, invocation: Invocation) -> JsonObject:
        raise self.trouble


def stand_in_for_absent(request: Request, catalogue: Catalogue, trouble: NotDelivered) -> tuple[Slot, Tool]:
    """Raises `trouble` unless the call is new and has a fallback."""
    provider, _, own_name = request.header.tool.partition(".")
    slot = catalogue.slot(provider)
    if slot is None or "held_by" in request.claims or isinstance(request.caller, StandingIn):
        raise trouble
    if own_name in methods.TOOLS and not methods.TOOLS[own_name].recorded:
        raise trouble  # a listing has no fallback
    stated = settings_for(request.header.tool, request.config.settings.resilience)
    if stated and "fallback" in stated.model_fields_set:
        fallback = stated.fallback
    else:
        fallback = slot.plan.fallback and f"{slot.plan.fallback}.{own_name}"
    if not fallback:
        raise trouble
    placeholder = Slot(slot.name, slot.kind, replace(slot.plan, pinned=False))
    placeholder.provider = _Absent(slot.name, trouble)
    return placeholder, Tool({"name": own_name, "inputSchema": {"type": "object"}}, listed=False, fallback=fallback)


def is_absent(request: Request) -> bool:
    return isinstance(request.slot.provider, _Absent)


async def absent_is_not_held(request: Request) -> None:
    """A check of the gate. An approval is for a tool as it is defined, and this one's definition is not known."""
    if request.holds and isinstance(request.slot.provider, _Absent):
        raise request.slot.provider.trouble
