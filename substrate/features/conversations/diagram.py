"""A protocol as a Mermaid state diagram. No I/O."""

from collections.abc import Iterator

from substrate.base.units import format_duration
from substrate.features.conversations.graph import NO_PROGRESS, Edge, routes_of, written_edges
from substrate.features.conversations.protocol import Protocol, State
from substrate.features.documents.mermaid import escaped, shortened


def mermaid_of(protocol: Protocol) -> str:
    # A state's own name might be one of Mermaid's keywords.
    ids = {name: f"s{number}" for number, name in enumerate(protocol.states)}
    lines = [f'state "{escaped(_title(name, state))}" as {ids[name]}' for name, state in protocol.states.items()]
    lines.append(f"[*] --> {ids[protocol.start]}")
    lines += [f"{ids[source]} --> {ids[target]}: {escaped(label)}" for source, target, label in _arrows(protocol)]
    lines += [f"{ids[name]} --> [*]: {state.end}" for name, state in protocol.states.items() if state.end]
    return "\n    ".join(["stateDiagram-v2", *lines])


def _title(name: str, state: State) -> str:
    """With the moves that have no arrow of their own."""
    staying = [label for label, move in state.moves.items() if not move.to]
    return f"{name} ({', '.join(staying)})" if staying else name


def _arrows(protocol: Protocol) -> Iterator[tuple[str, str, str]]:
    for name, state in protocol.states.items():
        for edge, route in routes_of(protocol, name):
            for branch in route:
                condition = f" if {shortened(branch.when)}" if branch.when else ", otherwise" * (len(route) > 1)
                yield name, branch.to, _cause(state, edge) + condition
        if state.limit:
            yield name, state.limit.to, f"in place of visit {state.limit.visits + 1}"
    yield from ((edge.source, edge.target, edge.label) for edge in written_edges(protocol) if edge.where == NO_PROGRESS)


def _cause(state: State, edge: Edge) -> str:
    match edge.where[2]:
        case "moves":
            move = state.moves[edge.label]
            return f"{edge.label} by {f'{move.quorum} of ' * (move.quorum != '1')}{' or '.join(move.by)}"
        case "deadline" if state.deadline:
            return f"after {format_duration(state.deadline.after)}"
        case "judge" if state.judge:
            return f"judged by {state.judge.call}"
        case "then" if state.moves:
            return "all have moved"
    return edge.label
