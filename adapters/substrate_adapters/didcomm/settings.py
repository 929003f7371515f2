"""The config's `didcomm`, and the rights that the commands name. Nothing here needs the extra `didcomm`."""

from typing import Literal

from pydantic import Field

from substrate.config.model import Config
from substrate.config.types import Duration, Section, Size
from substrate.kernel.agents.agent import Agent

SECTION = "didcomm"
PATH = "/didcomm"
PROVIDE = "substrate.provide"
"""The right that makes a peer a provider."""

MEDIATE = "substrate.didcomm_mediate"
SEND = "substrate.send"


class StrangerSettings(Section):
    clients: int = Field(0, ge=0, le=1_000_000, strict=True)
    """How many DIDs that are not enrolled may use the mediator. With 0, none may."""
    dids: int = Field(100, gt=0, le=1000, strict=True)
    """How many DIDs each may register."""
    messages: int = Field(1000, gt=0, le=10_000, strict=True)
    """How many messages may wait for each."""
    bytes: Size = Field(16 * 2**20, gt=0, lt=2**53)
    """The same, for their size."""
    age: Duration = Field(7 * 86400.0, gt=0, le=365 * 86400)
    """How long a message waits before it is deleted."""
    idle: Duration = Field(30 * 86400.0, gt=0, le=3650 * 86400)
    """After so long without a request, a client is forgotten, with its DIDs and messages."""
    requests: int = Field(10_000, gt=0, lt=2**53, strict=True)
    """How many of each one's requests that change something are remembered against replay. More are refused."""


class Settings(Section):
    curves: tuple[Literal["X25519", "P-256", "P-384", "P-521"], ...] = Field(("X25519",), min_length=1)
    """Our DIDs have a key for agreement on each of these. Changing them changes the DIDs, and the old ones work on."""
    timeout: Duration = Field(15.0, gt=0, le=300)
    """How long a peer's endpoint has to take a message."""
    longest_backoff: Duration = Field(300.0, gt=0)
    """The pause after a failed delivery starts at a second, and doubles up to this."""
    refresh: Duration = Field(60.0, gt=0)
    """How often a peer that provides tools is asked for their list."""
    origins: tuple[str, ...] = ()
    """Web pages that may use this door alone, beside `allowed_origins`. `*` is any page."""
    undated: int = Field(100_000, ge=0, lt=2**53, strict=True)
    """How many messages without `created_time` are taken from one DID, since each must be remembered for good."""
    strangers: StrangerSettings = StrangerSettings()
    """The mediator's clients that are not enrolled."""


_DEFAULTS = Settings()


def settings_of(config: Config) -> Settings:
    return config.sections.get(SECTION) or _DEFAULTS


def mediation_rights(peer: str) -> list[str]:
    """A forward is mail that the peer sends to itself."""
    return [MEDIATE, f"{SEND}:{peer}"]


def may_be_mediated(agent: Agent) -> bool:
    return agent.state == "active" and agent.rights.allows(MEDIATE) and agent.rights.allows(SEND, agent.name)
