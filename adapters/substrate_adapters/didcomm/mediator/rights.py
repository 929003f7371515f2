"""The rights that mediation takes."""

from substrate.kernel.agents.agent import Agent

MEDIATE = "substrate.didcomm_mediate"
SEND = "substrate.send"


def mediation_rights(peer: str) -> list[str]:
    """A forward is mail that the peer sends to itself."""
    return [MEDIATE, f"{SEND}:{peer}"]


def may_be_mediated(agent: Agent) -> bool:
    return agent.state == "active" and agent.rights.allows(MEDIATE) and agent.rights.allows(SEND, agent.name)
