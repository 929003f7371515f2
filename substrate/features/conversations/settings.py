"""The config's `conversations`."""

from pydantic import Field

from substrate.config.types import Name, Section, Setting, Size


class ConversationSettings(Section):
    agent_keys = ("referee",)

    referee: Name = "referee"
    """The agent as which judges are called and people are asked. Its rights must cover the judges' tools."""
    body: Size = Field(256 * 2**10, gt=0, le=2**24)
    """The largest move, and the largest goal and input."""
    open: int = Field(1000, gt=0, strict=True)
    """How many unfinished conversations one agent may have opened."""


CONVERSATIONS = Setting("conversations", ConversationSettings, ConversationSettings(), shared=True)
