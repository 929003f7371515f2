"""What a server says in `WWW-Authenticate` when it refuses a request."""

from __future__ import annotations

import re
from dataclasses import dataclass

from substrate.policy.oidc.settings import SCOPE

_TOKEN = r"[\w!#$%&'*+.^`|~-]+"
# A scheme, or one of the parameters that follow it.
_PART = re.compile(rf'({_TOKEN})(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?')
_LONGEST = 8192
_MOST_SCOPES = 100


@dataclass(frozen=True, slots=True)
class Challenge:
    bearer: bool = False
    """Whether the server names that scheme at all."""
    error: str | None = None
    scopes: tuple[str, ...] = ()
    resource_metadata: str | None = None

    @classmethod
    def parse(cls, header: str) -> Challenge:
        schemes: dict[str, dict[str, str]] = {}
        parameters: dict[str, str] = {}
        for part in _PART.finditer(header[:_LONGEST]):
            name, quoted, bare = part.groups()
            if quoted is None and bare is None:
                parameters = schemes.setdefault(name.lower(), {})
            else:
                parameters.setdefault(name.lower(), re.sub(r"\\(.)", r"\1", quoted) if quoted else bare or "")
        response = schemes.get("bearer", {})
        return cls(
            "bearer" in schemes,
            response.get("error"),
            scopes_in(response.get("scope")),
            response.get("resource_metadata"),
        )

    @property
    def wants_more(self) -> bool:
        return self.error == "insufficient_scope"


def scopes_in(response: object) -> tuple[str, ...]:
    """The well-formed scopes in a list, or in a string with spaces."""
    words = response.split() if isinstance(response, str) else response if isinstance(response, list) else []
    return union(tuple(word for word in words if isinstance(word, str) and SCOPE.fullmatch(word)))


def union(*groups: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(scope for group in groups for scope in group))[:_MOST_SCOPES]
