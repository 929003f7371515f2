"""From what an opener asks for to the event. The tool and the verifier of transcripts must read it alike."""

from collections.abc import Mapping

from substrate.features.conversations.protocol import Protocol


def seats_of(roles: Mapping[str, str | list[str]]) -> dict[str, list[str]]:
    return {role: [agents] if isinstance(agents, str) else agents for role, agents in roles.items()}


def deadlines_by_state(protocol: Protocol, deadlines: Mapping[str, float]) -> dict[str, float]:
    states = protocol.states.items() if "*" in deadlines else ()
    everywhere = {name: min(deadlines["*"], state.deadline.after) for name, state in states if state.deadline}
    return everywhere | {name: seconds for name, seconds in deadlines.items() if name != "*"}
