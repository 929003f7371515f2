"""Shows that the measured broker had its guarantees on. Syncing has no switch, and `make chaos` traces it."""

from collections.abc import Awaitable

import substrate
from benchmarks.load import Contender
from benchmarks.mcp_caller import LEGACY, MODERN, Refused, mcp_caller
from benchmarks.measuring import Invalid, require
from benchmarks.ours import FORBIDDEN, MCP_TOOL, RULE, TOOL, Guarded


async def prove(broker: Guarded) -> str:
    """It uses up the agents' rate, so it comes last. Gives a sentence for the report."""
    agent, total = broker.agents[0], broker.answered.total()
    ways = [broker.sdk(), broker.door(LEGACY), broker.door(MODERN)]
    await _strangers_are_refused(broker)
    verified = await _receipts_verify(broker, agent)
    entries = (await broker.ask("audit_checkpoint"))["size"]
    require(entries >= total, f"The ledger has only {entries} entries for {total} calls.")
    for way in ways:
        await refused(_call(way, agent, f"a {FORBIDDEN}"), RULE, f"{way.name}: a call that the rule denies")
    # A count outlasts a change of amount, so one call more is refused only if every call so far was counted.
    broker.configure(broker.settings(calls_a_day=broker.answered[agent]))
    await broker.ask("reload")
    for way in ways:
        await refused(_call(way, agent, "one too many"), "RATE_LIMITED", f"{way.name}: a call over the rate")
    return (
        "Checked afterwards, on the same broker and each path: a stranger is refused, the rule denies, and the rate "
        f"limit had counted all {broker.answered[agent]:,} calls of `{agent}`. The ledger has {entries:,} sealed "
        f"entries for {total:,} calls, and the last {verified} receipts verify."
    )


async def _strangers_are_refused(broker: Guarded) -> None:
    async def without_a_token(version: str) -> None:
        async with mcp_caller(broker.http_port, MCP_TOOL, version) as call:
            await call("hello")

    for version in (LEGACY, MODERN):
        await refused(without_a_token(version), "HTTP 401", "A call with no token")
    async with substrate.AsyncClient(key=substrate.Key.generate(), home=broker.home) as stranger:
        await refused(stranger.call(TOOL, {"text": "hello"}), "UNAUTHENTICATED", "A call by an unknown key")


async def _receipts_verify(broker: Guarded, agent: str) -> int:
    entries = (await broker.ask("audit_log", agent=agent, tool=TOOL, state="succeeded", limit=100))["entries"]
    require(entries, "The ledger has no receipt.")
    async with substrate.AsyncClient(agent, home=broker.home) as client:
        for entry in entries:
            (await client.wait(entry["id"])).verify(broker.did)
    return len(entries)


async def _call(way: Contender, agent: str, text: str) -> None:
    async with way.connect(agent) as call:
        await call(text)


async def refused(attempt: Awaitable, sign: str, what: str) -> None:
    try:
        await attempt
    except (substrate.SubstrateError, Refused) as error:
        said = f"{getattr(error, 'reason', '')} {error}"
        require(sign in said, f"{what} was refused, but not with {sign}: {said}")
    else:
        raise Invalid(f"{what} was let through.")
