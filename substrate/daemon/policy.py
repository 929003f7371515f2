"""The part of the config that every node must enforce alike. It lives in the store, and the last one loaded holds."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import ValidationError

from substrate.base.errors import Reason, SubstrateError
from substrate.config.model import Config, Policy
from substrate.store import Reader, Transaction
from substrate.store.cluster.replicas import Replicas

_KEEP = """
INSERT INTO policy VALUES (1, $1, $2, $3)
ON CONFLICT (only_row) DO UPDATE SET config_hash = $1, folder = $2, content = $3
"""


@dataclass(frozen=True, slots=True)
class InForce:
    policy: Policy
    config_hash: str
    """Of the config that it came from."""

    def over(self, config: Config) -> Config:
        if config.hash == self.config_hash:
            return config
        approvals = self.policy.approvals.model_copy(update={"webhook": config.settings.approvals.webhook})
        settings = config.settings.model_copy(update=dict(self.policy) | {"approvals": approvals})
        return replace(config, settings=settings, policy_from=self.config_hash)


class SharedPolicy:
    def __init__(self, replicas: Replicas, adopt: Callable[[InForce | None], None]) -> None:
        self._replica = replicas.add("policy", _load, adopt)

    async def publish(self, tx: Transaction, config: Config) -> None:
        written = config.source.data if isinstance(config.source.data, dict) and config.owner is None else {}
        shared = {key: written[key] for key in Policy.model_fields if key in written}
        if shared.get("approvals"):
            shared["approvals"] = shared["approvals"] | {"webhook": None}  # its URL is often a secret
        content = json.dumps(shared, default="{:f}".format)  # whatever takes a decimal takes its text too
        await self._replica.lock(tx)
        await tx.execute(_KEEP, config.hash, str(config.folder), content.encode())
        await self._replica.changed(tx)


async def _load(db: Reader) -> InForce | None:
    row = await db.fetch_one("SELECT config_hash, folder, content FROM policy")
    if row is None:
        return None
    try:
        return InForce(Policy.model_validate(json.loads(row[2]), context={"folder": Path(row[1])}), row[0])
    except ValidationError:
        message = "Another node has loaded rules that this one does not understand, so it serves nothing. Upgrade it."
        raise SubstrateError(Reason.STORE_UNAVAILABLE, message) from None
