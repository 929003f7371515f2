"""Runs a request through the checks of its route."""

import asyncio
import logging
from collections.abc import Awaitable, Iterable
from itertools import takewhile
from typing import cast

from substrate.base.errors import Reason, SubstrateError, internal_error
from substrate.kernel.calls.request import Request
from substrate.kernel.calls.route import LOOKUP, Check, Join, Verdict

log = logging.getLogger("substrate.gate")

_TIMEOUT = 90


async def run_checks(request: Request, checks: Iterable[Check], timeout: float = _TIMEOUT) -> Verdict:
    """Raises `SubstrateError` to refuse, also for a check that crashes or hangs."""
    for name, run, _, bounded in checks:
        try:
            verdict = run(request)
            if verdict is not None and type(verdict) is not Join:
                waiting = cast("Awaitable[Verdict]", verdict)
                verdict = await (waiting if bounded else _within(timeout, waiting))
            if verdict is None:
                continue
            if isinstance(verdict, Join):
                return verdict
            raise TypeError(f"A check returns None or a Join, and not {type(verdict).__name__}")
        except SubstrateError:
            raise
        except TimeoutError:
            log.error("The check %r gave no answer in time", name)
            raise SubstrateError(Reason.INTERNAL, "One of the broker's checks gave no answer. Try again.") from None
        except Exception:
            log.exception("The check %r crashed", name)
            raise internal_error() from None
    return None


async def _within(timeout: float, waiting: Awaitable[Verdict]) -> Verdict:
    async with asyncio.timeout(timeout):
        return await waiting


async def check_changed(request: Request, changer: str) -> None:
    """The check of this name has changed the arguments, so those before it that went by them must hold again."""
    await run_checks(request, takewhile(lambda check: check.name != changer, request.route.rechecks))


async def check_again(request: Request) -> None:
    """For a held call that has been approved. The tool is looked up anew, and each check's `again` must hold."""
    start = request.route
    await run_checks(request, [*start.rechecks, *(check for check in start.checks if check.name == LOOKUP)])
    await run_checks(request, request.route.rechecks[len(start.rechecks) :])
