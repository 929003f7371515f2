"""What an operator sees of push notifications, and the call by which rules decide where they may go."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from substrate.adapter import Name
from substrate.base.clock import rfc3339
from substrate.kernel.providers.builtin import Kind, builtin
from substrate_adapters.a2a.push.webhooks import Webhook, Webhooks

WEBHOOK = "substrate.a2a_webhook"


class Destination(BaseModel):
    origin: str


class Undelivered(BaseModel):
    task: str
    config: str
    agent: str
    provider: str
    origin: str
    """The rest of the URL may be a secret."""
    state: Literal["retrying", "given up", "skipped some"]
    attempts: int
    """How many have failed in a row."""
    skipped: int
    fault: str
    time: str


class UndeliveredList(BaseModel):
    webhooks: list[Undelivered]


class PushTools:
    def __init__(self, webhooks: Webhooks) -> None:
        self._webhooks = webhooks

    @builtin(WEBHOOK, Kind.CHANGE, personal=True, listed=False)
    async def webhook(self, provider: str, origin: str, task: str = "", message: str = "") -> Destination:
        """Ask leave to have an A2A task posted to a webhook. The door does so before it takes a config.

        A task that has no id yet is named by the id of its first message.
        """
        return Destination(origin=origin)

    @builtin("admin.a2a_undelivered", Kind.QUERY)
    async def undelivered(
        self, agent: Name | None = None, limit: Annotated[int, Field(ge=1, le=10_000)] = 100
    ) -> UndeliveredList:
        """List the A2A webhooks that are failing, were given up, or missed a notification, latest fault first."""
        return UndeliveredList(webhooks=list(map(_shown, await self._webhooks.in_trouble(agent, limit))))


def _shown(webhook: Webhook) -> Undelivered:
    return Undelivered(
        task=webhook.task_id,
        config=webhook.config_id,
        agent=webhook.agent,
        provider=webhook.provider,
        origin=webhook.origin,
        state="given up" if webhook.state == "given_up" else "retrying" if webhook.failing_since_ms else "skipped some",
        attempts=webhook.failures,
        skipped=webhook.skipped,
        fault=webhook.fault,
        time=rfc3339(webhook.fault_ms),
    )
