import asyncio

import pytest

from substrate.base.background import background, spawn

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("by_its_handle_too", [False, True])
async def test_a_task_that_asyncio_cancels_ends_alone(by_its_handle_too):
    """As a request's does at a revocation or a timeout, perhaps just as its client withdraws it."""
    task = asyncio.get_running_loop().create_future()

    async def request():
        task.set_result(asyncio.current_task())
        await asyncio.Event().wait()

    spared = False
    async with background() as group:
        handle = spawn(group, request())
        await task
        if by_its_handle_too:
            handle.cancel()
        task.result().cancel()
        await asyncio.wait([task.result()])
        spared = not group.cancel_scope.cancel_called
    assert spared
