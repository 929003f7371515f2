"""Turns a stream of tokens into few events of progress."""

import string
import time

from substrate.adapter import Invocation, Secrets

_SOONEST = 0.25
_SHARE_OF_TIME = 0.05
_WORD = string.ascii_letters + string.digits + string.punctuation
_LONGEST_KEY = 2048


class Narrator:
    """Events are stored, so they come ever more seldom: about 120 in ten minutes. Each has the text since the last."""

    def __init__(self, invocation: Invocation, keys: Secrets) -> None:
        self._invocation = invocation
        self._keys = keys
        self._began = self._due = time.monotonic()
        self._pending: list[str] = []
        self._told = 0

    def hear(self, text: str) -> None:
        self._pending.append(text)
        if text and time.monotonic() >= self._due:
            pending = self._keys.hide("".join(self._pending))
            # A key can be hidden only when it is whole, so the last word waits.
            self._tell(pending, max(len(pending.rstrip(_WORD)), len(pending) - _LONGEST_KEY))

    def flush(self) -> None:
        pending = self._keys.hide("".join(self._pending))
        self._tell(pending, len(pending))

    def warn(self, text: str) -> None:
        """Between two answers, so a watcher knows that the text begins anew."""
        self._invocation.emit("log", {"level": "warning", "data": text})

    def _tell(self, pending: str, length: int) -> None:
        self._pending = [pending[length:]]
        if length:
            now = time.monotonic()
            self._due = now + max(_SOONEST, _SHARE_OF_TIME * (now - self._began))
            self._told += length
            self._invocation.progress(self._told, message=pending[:length])
