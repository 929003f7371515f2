"""Tells people that something needs them. A notice is queued with its cause, and sent until it is taken."""

import asyncio
import html
import logging
import os
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress

from substrate.base import strictjson
from substrate.base.clock import new_id, now_ms, rfc3339
from substrate.base.errors import SubstrateError
from substrate.base.network.url import Url
from substrate.base.strictjson import JsonObject
from substrate.config.model import Config
from substrate.config.variables import UnsetVariable, expand
from substrate.policy.approvals.settings import APPROVALS
from substrate.store import Store, Transaction
from substrate.store.cluster.queue import Item, Queue
from substrate.store.outgoing.guard import Guard
from substrate_identity import Key, pae

log = logging.getLogger("substrate.approvals")

NOTICE_TYPE = "application/vnd.substrate.notice.v1+json"

_QUEUE = "webhook"
_TIMEOUT, _LEASE_MS = 10, 30_000
_MOST_ATTEMPTS, _LONGEST_PAUSE_MS = 15, 3_600_000


class Webhook:
    def __init__(self, config: Callable[[], Config], store: Store, queue: Queue, guard: Guard, key: Key) -> None:
        self._config = config
        self._store = store
        self._queue = queue
        self._guard = guard
        self._key = key

    async def tell(self, tx: Transaction, event: str, text: str, facts: JsonObject) -> None:
        """`text` is what a chat service shows. Neither it nor `facts` should hold a call's arguments."""
        if self._config()[APPROVALS].webhook:
            notice = {"id": new_id(), "event": event, "time": rfc3339(now_ms())}
            await self._queue.put(tx, _QUEUE, notice | {"text": html.escape(text, quote=False)} | facts)

    async def run(self) -> None:
        while True:
            with suppress(SubstrateError):  # the store is away
                await self._queue.until_due(_QUEUE)
                taken = await self._store.write(lambda tx: self._queue.take(tx, _QUEUE, 8, _LEASE_MS))
                await asyncio.gather(*map(self._deliver, taken))
            await asyncio.sleep(0.1)

    async def _deliver(self, item: Item) -> None:
        fault = await self._post(strictjson.dump(item.data | {"broker": self._key.did}))
        if fault:
            outlook = "It will be tried again" if item.attempts < _MOST_ATTEMPTS else "It is given up"
            log.warning("A notice did not reach the approvers' webhook: %s. %s", fault.rstrip("."), outlook)
        if fault and item.attempts < _MOST_ATTEMPTS:
            pause_ms = min(500 * 2**item.attempts, _LONGEST_PAUSE_MS)
            await self._store.write(lambda tx: self._queue.give_back(tx, item.id, item.lease, pause_ms))
        else:
            await self._store.write(lambda tx: self._queue.finish(tx, item.id, item.lease))

    async def _post(self, body: bytes) -> str | None:
        """Returns what went wrong, without the URL, which is often the secret."""
        config = self._config()
        if (hook := config[APPROVALS].webhook) is None:
            return None
        signature = b64encode(self._key.sign(pae(NOTICE_TYPE, body))).decode()
        try:
            url = expand(hook.url, os.environ, folder=config.folder)
            headers = {name: expand(value, os.environ, folder=config.folder) for name, value in hook.headers.items()}
            headers |= {"content-type": "application/json", "substrate-signature": signature}
            trusted = [Url.parse(url).origin]
            answer = await self._guard.fetch(
                url, method="POST", headers=headers, body=body, trusted=trusted, timeout=_TIMEOUT
            )
        except UnsetVariable as unset:
            return f"the variable {unset.name} is not set"
        except ValueError:
            return "its url or one of its headers is malformed"
        except SubstrateError as error:
            return error.message
        return None if 200 <= answer.status < 300 else f"it answered HTTP {answer.status}"
