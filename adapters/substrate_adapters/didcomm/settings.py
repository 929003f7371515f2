"""The config's `didcomm`."""

from typing import Literal

from pydantic import Field

from substrate.adapter import Config, Duration, Section

SECTION = "didcomm"
PATH = "/didcomm"
PROVIDE = "substrate.provide"
"""The right that makes a peer a provider."""


class Settings(Section):
    curves: tuple[Literal["X25519", "P-256", "P-384", "P-521"], ...] = Field(("X25519",), min_length=1)
    """Our DIDs have a key for agreement on each of these. Changing them changes the DIDs, and the old ones work on."""
    timeout: Duration = Field(15.0, gt=0, le=300)
    """How long a peer's endpoint has to take a message."""
    longest_backoff: Duration = Field(300.0, gt=0)
    """The pause after a failed delivery starts at a second, and doubles up to this."""
    refresh: Duration = Field(60.0, gt=0)
    """How often a peer that provides tools is asked for their list."""


_DEFAULTS = Settings()


def settings_of(config: Config) -> Settings:
    return config.sections.get(SECTION) or _DEFAULTS
