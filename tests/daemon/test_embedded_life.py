import asyncio

import anyio
import pytest

from substrate import AsyncBroker, SubstrateError

pytestmark = pytest.mark.anyio


async def test_a_broker_may_be_entered_and_left_in_different_tasks(tmp_path):
    broker = AsyncBroker({}, home=tmp_path)
    await asyncio.create_task(broker.__aenter__())
    assert (await broker.client("operator").call("admin.status")).value["did"] == broker.did
    await asyncio.create_task(broker.__aexit__(None, None, None))
    async with AsyncBroker({}, home=tmp_path) as again:
        assert again.did.startswith("did:key:")


async def test_a_start_that_fails_raises_its_own_error_and_frees_the_home(tmp_path):
    with pytest.raises(SubstrateError, match="The broker makes this agent itself"):
        async with AsyncBroker({"agents": {"operator": {}}}, home=tmp_path):
            pass
    async with AsyncBroker({}, home=tmp_path) as broker:
        assert broker.did.startswith("did:key:")


async def test_a_start_that_is_cancelled_has_freed_the_home_when_it_returns(tmp_path):
    with anyio.CancelScope() as scope:
        scope.cancel()
        async with AsyncBroker({}, home=tmp_path):
            pytest.fail("It started.")
    async with AsyncBroker({}, home=tmp_path) as broker:
        assert broker.did.startswith("did:key:")
