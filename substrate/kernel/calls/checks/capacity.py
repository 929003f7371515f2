"""The broker can take on this call: for so long, at this moment, and beside the agent's others."""

import math

from substrate.base.errors import Reason, SubstrateError
from substrate.base.units import format_duration
from substrate.kernel.calls.request import Request
from substrate.kernel.calls.runner import Runner

_WAITS_PER_CALL = 4


def has_capacity(runner: Runner, request: Request) -> None:
    settings = request.config.settings
    if request.header.timeout_ms and request.timeout > settings.timeouts.longest_call:
        longest = settings.timeouts.longest_call
        raise SubstrateError(
            Reason.BAD_ENVELOPE,
            f"A call may run for {format_duration(longest)} at most (timeouts.longest_call). Ask for less.",
            {"limit": "timeouts.longest_call", "maximum": longest},
        )
    endless = request.tool.timeout == math.inf
    if runner.draining and (request.tool.recorded or endless):
        raise SubstrateError(Reason.SHUTTING_DOWN, "The broker is stopping. Try again when it is back.")
    most = settings.caps.calls_in_flight
    if endless and len(runner.waits[request.agent.name]) >= _WAITS_PER_CALL * most:
        raise SubstrateError(
            Reason.TOO_MANY_CALLS,
            f"You have {_WAITS_PER_CALL * most} subscriptions, the most that caps.calls_in_flight allows. End one.",
            {"limit": "caps.calls_in_flight", "maximum": most},
        )
    # Built-ins are exempt, so that an agent at its limit can still look at its calls and cancel them.
    if runner.in_flight[request.agent.name] >= most and request.handle.kind != "builtin":
        raise SubstrateError(
            Reason.TOO_MANY_CALLS,
            f"You have {most} calls in flight, which is the limit (caps.calls_in_flight). Wait for one to end.",
            {"limit": "caps.calls_in_flight", "maximum": most, "retry_after": 0.1},
        )
