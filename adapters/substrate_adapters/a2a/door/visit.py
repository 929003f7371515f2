"""What is known of a request before a2a-sdk reads it."""

from dataclasses import dataclass

from substrate.adapter import Caller, Tasks

PATH = "/a2a"
CARD_PATH = "/.well-known/agent-card.json"
VISIT = "substrate.visit"
"""Its key in the ASGI scope, and in the state of the SDK's context."""


@dataclass(frozen=True, slots=True)
class Visit:
    provider: str
    caller: Caller
    tasks: Tasks
    """Work that ends with the request."""
    traceparent: str | None
    """From the HTTP header. One in the metadata wins."""
