"""The one ordered list of checks that every request passes, whatever its door.

A check is a small file with an async callable that returns or raises. Each may add to the `Request` what the later
ones need. `daemon.governance` puts them in order.
"""

import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeAlias

from substrate.base.cutoff import Cutoff
from substrate.base.errors import Reason, SubstrateError, internal_error
from substrate.kernel.gate.request import Duplicate, Request

log = logging.getLogger("substrate.gate")

Check: TypeAlias = Callable[[Request], Awaitable[None]]


class Gate:
    def __init__(self, checks: Sequence[Check], patience: float = 90) -> None:
        self.checks = tuple(checks)
        self._patience = patience

    async def admit(self, request: Request) -> None:
        """Raises `SubstrateError` to refuse, also for a check that crashes or hangs; or `Duplicate`."""
        try:
            with Cutoff() as cutoff:
                cutoff.after(self._patience)
                for check in self.checks:
                    await check(request)
                return
            raise TimeoutError
        except (SubstrateError, Duplicate):
            raise
        except TimeoutError:
            log.error("The check %r gave no answer in time", check)
            raise SubstrateError(Reason.INTERNAL, "One of the broker's checks gave no answer. Try again.") from None
        except Exception:
            log.exception("The check %r crashed", check)
            raise internal_error() from None
