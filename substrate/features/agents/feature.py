"""Agents as a feature of the broker."""

import anyio

from substrate.base.background import spawn
from substrate.base.errors import Reason, SubstrateError
from substrate.features.agents.tools import AgentTools, TokenTools
from substrate.kernel.agents.roster import Roster
from substrate.kernel.feature import Feature

_FORGETTING_SECONDS = 30


class Agents(Feature):
    """The operator's tools for agents, and the end of what an agent had going once it is paused or gone."""

    def toolsets(self) -> list[object]:
        return [AgentTools(self.host), TokenTools(self.host.registry)]

    def roster_changed(self, before: Roster, after: Roster) -> None:
        host = self.host
        for name, agent in before.agents.items():
            now = after.agents[name]
            if agent.state == "active" and now.state != "active":
                host.runner.interrupt_agent(name, SubstrateError(Reason.CANCELLED, f"The agent was {now.state}."))
                host.catalogue.forget(name)
                spawn(host.tasks, self._forget_secrets(name))
            elif now.paused and not agent.paused:
                host.runner.interrupt_agent(name, SubstrateError(Reason.CANCELLED, "The agent was paused."))

    async def _forget_secrets(self, name: str) -> None:
        with anyio.move_on_after(_FORGETTING_SECONDS, shield=True):  # even if the broker stops just now
            await self.host.vault.forget(name)
