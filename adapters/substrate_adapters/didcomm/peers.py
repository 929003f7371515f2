"""Which agents are peers."""

from substrate.kernel.agents.agent import Agent
from substrate.kernel.agents.roster import Roster
from substrate_adapters.didcomm.dids import short_form


class Peers:
    """It is told of each new roster, and keeps what a message must not have to compute."""

    def __init__(self) -> None:
        self.with_services: dict[str, Agent] = {}
        """The active agents whose kind of DID can name an endpoint."""
        self._long_forms: dict[str, str] = {}

    def adopt(self, before: Roster, roster: Roster) -> None:
        active = (agent for agent in roster.agents.values() if agent.state == "active")
        self.with_services = {agent.name: agent for agent in active if not agent.did.startswith("did:key:")}
        self._long_forms = {short_form(did): did for did in roster.key_owners if did.startswith("did:peer:4")}

    async def long_form(self, short: str) -> str | None:
        return self._long_forms.get(short)

    def as_enrolled(self, did: str) -> str:
        """A did:peer:4 is enrolled in its long form, and may go by its short one afterwards."""
        return self._long_forms.get(did, did)
