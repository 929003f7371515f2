"""An OIDC issuer's word about a caller, and the rights that follow from it. No I/O."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Protocol

from substrate.kernel.agents.rights import Rights


class Issuer(Protocol):
    """What the registry reads of a trusted issuer's settings."""

    @property
    def issuer(self) -> str: ...
    @property
    def subject_claim(self) -> str: ...
    @property
    def subjects(self) -> dict[str, str]: ...
    def model_dump(self, *, mode: str) -> dict[str, object]: ...


@dataclass(frozen=True, slots=True)
class Vouched:
    issuer: str
    """Its name in the config."""
    settings: Issuer = field(compare=False)
    """As they were when the token was accepted."""
    subject: str
    expires_ms: int = field(compare=False)
    groups: tuple[str, ...]
    """They belong to the token, not the agent, so whoever leaves a group at the issuer loses it here too."""
    providers: tuple[str, ...] | None
    """The only ones that the token is good for, if it is that narrow."""

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.settings.issuer, self.settings.subject_claim, self.subject

    @property
    def credential(self) -> str:
        return f"oidc:{self.issuer}:{self.subject}"


@lru_cache(maxsize=1024)
def rights_within(patterns: tuple[str, ...], providers: tuple[str, ...] | None) -> Rights:
    if providers is None:
        return Rights(patterns)
    return Rights(narrow for provider in providers for narrow in _narrowed(patterns, f"{provider}."))


def _narrowed(patterns: Iterable[str], prefix: str) -> Iterator[str]:
    """Patterns for just the part of these rights that begins with `prefix`."""
    for pattern in patterns:
        if pattern.startswith("admin.") != (prefix == "admin."):
            continue
        glob = pattern.partition(":")[0]
        for cut in range(1, len(glob) + 1):
            if fnmatchcase(prefix, glob[:cut]):
                # A star may match the end of the prefix and go on.
                yield prefix + pattern[cut - (glob[cut - 1] == "*") :]
