import asyncio

import pytest

from substrate.base.cutoff import Cutoff


async def blocked(cutoff):
    with cutoff:
        cutoff.now()
        await asyncio.Future()
    return "went on"


def test_the_block_ends_and_its_task_goes_on():
    assert asyncio.run(blocked(cutoff := Cutoff())) == "went on"
    assert cutoff.reached


def test_a_cancel_from_outside_at_the_same_moment_is_not_swallowed():
    async def main():
        with Cutoff() as cutoff:
            cutoff.now()
            try:
                await asyncio.Future()
            finally:
                asyncio.current_task().cancel()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())


def test_an_outer_cutoff_passes_through_an_inner_one():
    async def main():
        with Cutoff() as outer:
            outer.now()
            with Cutoff() as inner:
                await asyncio.Future()
            return "the inner one took it"
        return outer.reached, inner.reached

    assert asyncio.run(main()) == (True, False)


def test_it_does_nothing_once_called_off_or_after_its_block():
    async def main():
        with Cutoff() as cutoff:
            cutoff.now()
            cutoff.after(None)
            await blocked(Cutoff())
        cutoff.now()
        await blocked(Cutoff())
        return cutoff.reached

    assert asyncio.run(main()) is False
