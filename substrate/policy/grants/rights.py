"""Rights made of other rights, so that whatever lists or screens by an agent's rights can do so under a grant."""

from collections.abc import Callable, Iterable, Sequence

from substrate.kernel.agents.rights import Rights

NEVER_DELEGATED = frozenset(
    f"admin.{tool}"
    for tool in (
        # A decision is its maker's own.
        *("approve", "deny", "approvals"),
        # The rights and credentials that these hand out would outlive the grant.
        *("agent_add", "agent_allow", "agent_rotate", "group_allow", "token_create"),
    )
)


class _Combined(Rights):
    """It has no patterns of its own, so it `includes` nothing that could be handed out for good."""

    def __init__(self, parts: Sequence[Rights], combine: Callable[[Iterable[bool]], bool]) -> None:
        super().__init__(())
        self._parts = parts
        self._combine = combine

    def names(self, tool: str) -> bool:
        return self._combine(part.names(tool) for part in self._parts)

    def allows(self, tool: str, thing: str | None = None) -> bool:
        return self._combine(part.allows(tool, thing) for part in self._parts)

    def reaches(self, provider: str) -> bool:
        return self._combine(part.reaches(provider) for part in self._parts)


class AnyOf(_Combined):
    def __init__(self, *parts: Rights) -> None:
        super().__init__(parts, any)


class Delegated(_Combined):
    """What the root and every link allow."""

    def __init__(self, root: Rights, *links: Rights) -> None:
        super().__init__((root, *links), all)

    def names(self, tool: str) -> bool:
        return tool not in NEVER_DELEGATED and super().names(tool)

    def allows(self, tool: str, thing: str | None = None) -> bool:
        return tool not in NEVER_DELEGATED and super().allows(tool, thing)
