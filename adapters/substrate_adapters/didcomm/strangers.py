"""Anyone can name a did:web as a message's sender, and so have the broker fetch it. That is rationed."""

import time
from collections import deque
from collections.abc import Callable

from substrate_adapters.didcomm.dids import DidError, Document, Resolver

_MOST, _SECONDS = 30, 10


class Rationed:
    def __init__(self, resolver: Resolver, is_enrolled: Callable[[str], bool]) -> None:
        self._resolver = resolver
        self._is_enrolled = is_enrolled
        self._asked: deque[float] = deque(maxlen=_MOST)

    async def resolve(self, did: str) -> Document:
        if did.startswith("did:web:") and not self._is_enrolled(did):
            now = time.monotonic()
            if len(self._asked) == _MOST and now - self._asked[0] < _SECONDS:
                raise DidError("Too many unknown did:webs have written just now. Try again shortly.", transient=True)
            self._asked.append(now)
        return await self._resolver.resolve(did)
