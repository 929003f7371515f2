"""Tells people that something needs them. A notice is queued with its cause, and sent until it is taken."""

import html
import logging
import os
from base64 import b64encode

from substrate.base import strictjson
from substrate.base.backoff import pause
from substrate.base.clock import new_id, now_ms, rfc3339
from substrate.base.errors import SubstrateError
from substrate.base.network.url import Url
from substrate.base.strictjson import JsonObject
from substrate.config.variables import UnsetVariable, expand
from substrate.kernel.feature import Host
from substrate.policy.approvals.settings import APPROVALS
from substrate.store import Transaction
from substrate.store.cluster.queue import Item
from substrate_identity import pae

log = logging.getLogger("substrate.approvals")

NOTICE_TYPE = "application/vnd.substrate.notice.v1+json"

_QUEUE = "webhook"
_TIMEOUT = 10
_MOST_ATTEMPTS = 15


class Webhook:
    """The approvers' webhook. It owns the queue of notices."""

    def __init__(self, host: Host) -> None:
        self._host = host

    async def tell(self, tx: Transaction, event: str, text: str, facts: JsonObject) -> None:
        """`text` is what a chat service shows. Neither it nor `facts` should hold a call's arguments."""
        if self._host.config()[APPROVALS].webhook:
            notice = {"id": new_id(), "event": event, "time": rfc3339(now_ms())}
            await self._host.queue.put(tx, _QUEUE, notice | {"text": html.escape(text, quote=False)} | facts)

    async def drop_all(self, tx: Transaction) -> None:
        await tx.execute("DELETE FROM queue WHERE name = $1", _QUEUE)

    async def run(self) -> None:
        await self._host.queue.serve(_QUEUE, self._deliver, at_once=8)

    async def _deliver(self, item: Item) -> float | None:
        fault = await self._post(strictjson.dump(item.data | {"broker": self._host.key.did}))
        again = fault and item.attempts < _MOST_ATTEMPTS
        if fault:
            outlook = "It will be tried again" if again else "It is given up"
            log.warning("A notice did not reach the approvers' webhook: %s. %s", fault.rstrip("."), outlook)
        return pause(item.attempts, first=1, longest=3600) if again else None

    async def _post(self, body: bytes) -> str | None:
        """Returns what went wrong, without the URL, which is often the secret."""
        config = self._host.config()
        if (hook := config[APPROVALS].webhook) is None:
            return None
        signature = b64encode(self._host.key.sign(pae(NOTICE_TYPE, body))).decode()
        try:
            url = expand(hook.url, os.environ, folder=config.folder)
            headers = {name: expand(value, os.environ, folder=config.folder) for name, value in hook.headers.items()}
            headers |= {"content-type": "application/json", "substrate-signature": signature}
            trusted = [Url.parse(url).origin]
            answer = await self._host.guard.fetch(
                url, method="POST", headers=headers, body=body, trusted=trusted, timeout=_TIMEOUT
            )
        except UnsetVariable as unset:
            return f"the variable {unset.name} is not set"
        except ValueError:
            return "its url or one of its headers is malformed"
        except SubstrateError as error:
            return error.message
        return None if 200 <= answer.status < 300 else f"it answered HTTP {answer.status}"
