"""What a provider raises gives the call the same state inside the broker and across a connection."""

import asyncio

import pytest

import substrate
from substrate.adapter import NoAnswer, NotDelivered, Provider, ProviderState, ProviderStatus, SubstrateError, Tool
from substrate.kernel.calls.outcome import Outcome
from substrate.model.call import Call, CallError, State
from tests.features.connected.support import PROVIDE, agent


def nested(state, reason):
    return CallError(Call("", "", "other.tool", State(state), error=SubstrateError(reason, "Of another call.")))


RAISED = {
    "unsent": (NotDelivered("It is down."), "refused"),
    "bad_arguments": (SubstrateError("BAD_ARGUMENTS", "No such account."), "refused"),
    "garbled": (NoAnswer("It babbled.", reason="PROVIDER_ERROR"), "unknown"),
    "broke_off": (SubstrateError("PROVIDER_UNAVAILABLE", "The second half could not be done."), "failed"),
    "nested_arguments": (nested("refused", "BAD_ARGUMENTS"), "failed"),
    "nested_unavailable": (nested("refused", "PROVIDER_UNAVAILABLE"), "failed"),
    "nested_unknown": (nested("unknown", "TIMEOUT"), "unknown"),
}


class Raising(Provider):
    async def run(self):
        await asyncio.Future()

    async def settled(self):
        pass

    def status(self):
        return ProviderStatus(ProviderState.READY)

    def tools(self, agent):
        return {name: Tool({"name": name, "inputSchema": {"type": "object"}}) for name in [*RAISED, "not_json"]}

    async def call(self, invocation):
        if invocation.tool == "not_json":
            return {"content": [], "structuredContent": {"value": object()}}
        raise RAISED[invocation.tool][0]


@pytest.mark.anyio
async def test_a_call_is_refused_only_if_its_provider_says_that_nothing_ran(broker, caller):
    name, ready = agent(broker, PROVIDE), asyncio.Event()
    async with substrate.AsyncClient(name, home=broker.home) as client, asyncio.TaskGroup() as tasks:
        serving = tasks.create_task(client.provide_from(lambda *_: Raising(), on_ready=lambda _: ready.set()))
        await ready.wait()
        calls = {tool: await asyncio.to_thread(caller.call, f"{name}.{tool}", check=False) for tool in RAISED}
        lost = await asyncio.to_thread(caller.call, f"{name}.not_json", check=False)
        serving.cancel()

    expected = {tool: state for tool, (_, state) in RAISED.items()}
    assert {tool: call.state for tool, call in calls.items()} == expected
    assert {tool: Outcome.raised(error).state for tool, (error, _) in RAISED.items()} == expected
    assert (lost.state, lost.error.details) == ("failed", {"ran": True})
