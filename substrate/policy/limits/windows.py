"""How many calls a rate has admitted within the last period. No I/O.

Calls are counted by slices of the period, and each slice counts until one period after its last call. So no span of one
period has more than the limit, and a call is held against its agent for one slice too long at the most.
"""

from typing import NamedTuple

_SLICES = 20
LONGEST_HISTORY = 32 * (_SLICES + 1)
"""Characters that hold every slice which still counts, as the store writes them."""


class Slice(NamedTuple):
    used: int
    ends_ms: int


def slice_start(ends_ms: int, period_ms: int) -> int:
    """A slice that ends before this is closed to a call that counts until `ends_ms`."""
    return ends_ms - ends_ms % -(-period_ms // _SLICES)


def counted(newest: Slice, earlier: str, most: int, now_ms: int) -> Slice:
    """How many calls count now, and when one more fits. The store may have cut `earlier` in the middle of a slice."""
    slices = [newest, *(Slice(*map(int, one.split(":"))) for one in earlier.split(" ")[:-1])]
    used, fits_ms = 0, now_ms
    for one in slices:
        if one.ends_ms > now_ms:
            if used < most <= used + one.used:
                fits_ms = one.ends_ms
            used += one.used
    return Slice(used, fits_ms)
