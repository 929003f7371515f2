"""The part of the config that every node must enforce alike. It lives in the store, and the last one loaded holds."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import ValidationError

from substrate.base.errors import Reason, SubstrateError
from substrate.config.model import Config, SharedSettings
from substrate.daemon.config import config_format
from substrate.store import Reader, Transaction
from substrate.store.cluster.replicas import Replicas

_KEEP = """
INSERT INTO policy VALUES (1, $1, $2, $3)
ON CONFLICT (only_row) DO UPDATE SET config_hash = $1, folder = $2, content = $3
"""


@dataclass(frozen=True, slots=True)
class InForce:
    policy: SharedSettings
    config_hash: str
    """Of the config that it came from."""

    def over(self, config: Config) -> Config:
        if config.hash == self.config_hash:
            return config
        shared = dict(self.policy)
        for setting in config_format().settings:
            if own := {key: getattr(config[setting], key) for key in setting.secret}:
                shared[setting.key] = shared[setting.key].model_copy(update=own)
        settings = config.settings.model_copy(update=shared)
        return replace(config, settings=settings, policy_from=self.config_hash)


class ActiveConfig:
    """Call it for the config in force: this node's own, with the shared keys of whichever was loaded last."""

    def __init__(self, load: Callable[[], Config]) -> None:
        self.load = load
        self.at_start = self._own = self._current = load()
        self._shared: InForce | None = None

    def __call__(self) -> Config:
        return self._current

    def set_own(self, config: Config) -> None:
        self._own = config
        self.set_shared(self._shared)

    def set_shared(self, shared: InForce | None) -> None:
        self._shared, self._current = shared, shared.over(self._own) if shared else self._own


class SharedPolicy:
    """Keeps the shared keys in the store, and has each node `adopt` them when they change."""

    def __init__(self, replicas: Replicas, adopt: Callable[[InForce | None], None]) -> None:
        self._replica = replicas.add("policy", _load, adopt)

    async def publish(self, tx: Transaction, config: Config) -> None:
        written = config.source.data if isinstance(config.source.data, dict) and config.owner is None else {}
        shared = {key: written[key] for key in sorted(config.shared_keys) if key in written}
        for setting in config_format().settings:
            if setting.secret and shared.get(setting.key):
                shared[setting.key] = shared[setting.key] | dict.fromkeys(setting.secret)
        content = json.dumps(shared, default="{:f}".format)  # whatever takes a decimal takes its text too
        await self._replica.lock(tx)
        await tx.execute(_KEEP, config.hash, str(config.folder), content.encode())
        await self._replica.changed(tx)


async def _load(db: Reader) -> InForce | None:
    row = await db.fetch_one("SELECT config_hash, folder, content FROM policy")
    if row is None:
        return None
    try:
        policy = config_format().shared_model.model_validate(json.loads(row[2]), context={"folder": Path(row[1])})
    except ValidationError:
        message = "Another node has loaded rules that this one does not understand, so it serves nothing. Upgrade it."
        raise SubstrateError(Reason.STORE_UNAVAILABLE, message) from None
    return InForce(policy, row[0])
