"""The config's `mail`."""

from pydantic import Field

from substrate.base.backoff import pause
from substrate.config.types import Duration, Section, Setting, Size


class MailSettings(Section):
    messages: int = Field(100_000, gt=0, lt=2**53, strict=True)
    """The most that one mailbox or subscription holds, dead letters included. When it is full, senders are refused."""
    bytes: Size = Field(256 * 2**20, gt=0, lt=2**53)
    """The same, for the size of their envelopes."""
    lease: Duration = 60.0
    """How long a receiver has to acknowledge a message, unless it asks for another time."""
    attempts: int = Field(5, gt=0, strict=True)
    """After so many deliveries without an acknowledgement, a message is a dead letter."""
    backoff: Duration = 1.0
    """The pause after a first nack. It doubles with each attempt."""
    longest_backoff: Duration = 300.0
    """Where the doubling stops."""
    subscriptions: int = Field(100, gt=0, strict=True)
    """The most that one agent may have."""

    def pause_after(self, attempts: int) -> float:
        return pause(attempts, self.backoff, self.longest_backoff)


MAIL = Setting(
    "mail", MailSettings, MailSettings(), "The limits of mailboxes, and how messages are delivered again.", shared=True
)
