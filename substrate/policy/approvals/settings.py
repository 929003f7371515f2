"""The config's `approvals`."""

from pydantic import Field

from substrate.config.types import Duration, Section, Setting, Text


class Webhook(Section):
    url: Text
    """Is sent a JSON object for each thing that needs a person. It may use `${VARIABLES}`, as may the headers."""
    headers: dict[Text, Text] = Field(default_factory=dict)
    """Sent with each request."""


class ApprovalSettings(Section):
    expires: Duration = 86400.0
    """How long a call is held, unless its rule says otherwise."""
    wait: Duration = 20.0
    """How long an MCP client is kept waiting before it is told that its call is held."""
    webhook: Webhook | None = None
    """Where to post word of what waits for a person."""


APPROVALS = Setting(
    "approvals",
    ApprovalSettings,
    ApprovalSettings(),
    "How long calls are held, and who is told.",
    shared=True,
    secret=("webhook",),
)
