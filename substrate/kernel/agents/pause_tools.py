"""Stopping an agent for a while, with nothing of it lost."""

from pydantic import BaseModel

from substrate.config.types import Name
from substrate.kernel.agents import rows
from substrate.kernel.agents.registry import Registry
from substrate.kernel.providers.builtin import BuiltinCall, Kind, builtin


class Pause(BaseModel):
    name: str
    paused: bool
    changed: bool
    """False if it was so already."""


class PauseTools:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    @builtin("admin.agent_pause", Kind.CHANGE, object="name")
    async def pause(self, call: BuiltinCall, name: Name) -> Pause:
        """Stop an agent until it is resumed: its requests, streams, running calls and the grants that it issued."""
        return await self._set(call, name, paused=True)

    @builtin("admin.agent_resume", Kind.CHANGE, object="name")
    async def resume(self, call: BuiltinCall, name: Name) -> Pause:
        """Let a paused agent go on. Its held calls that were approved meanwhile then run."""
        return await self._set(call, name, paused=False)

    async def _set(self, call: BuiltinCall, name: str, *, paused: bool) -> Pause:
        async with self._registry.changing(call.tx) as roster:
            changed = roster.active(name).paused != paused
            await rows.set_paused(call.tx, name, paused)
        return Pause(name=name, paused=paused, changed=changed)
