"""A block that can be ended from outside. Every request passes several, at a third of `asyncio.timeout`'s cost."""

import asyncio
from typing import Self


class Cutoff:
    """Ends its `with` block quietly. `reached` then says so, and code after the block goes on."""

    __slots__ = ("_cancels_before", "_task", "_timer", "reached")

    def __init__(self) -> None:
        self.reached = False
        self._task: asyncio.Task[object] | None = None
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> Self:
        self._task = task = asyncio.current_task()
        assert task is not None
        self._cancels_before = task.cancelling()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> bool:
        task, self._task = self._task, None
        if self._timer:
            self._timer.cancel()
        if not (self.reached and task):
            return False
        return task.uncancel() <= self._cancels_before and kind is asyncio.CancelledError

    def after(self, seconds: float | None) -> None:
        """In place of any earlier time. None means never. Once the block has ended, this does nothing."""
        if self._timer:
            self._timer.cancel()
        if seconds is not None and self._task:
            self._timer = self._task.get_loop().call_later(seconds, self._cut)

    def now(self) -> None:
        self.after(0)

    def _cut(self) -> None:
        if self._task and not self.reached:
            self.reached = True
            self._task.cancel()
