"""Money is decimal to people, and a whole number of billionths in the store, where both databases add it exactly."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal, InvalidOperation
from typing import Any, Literal, TypeAlias

from substrate.base.strictjson import JsonObject

_PLACES = 9
_UNIT: int = 10**_PLACES
_SMALLEST, _LARGEST = Decimal(f"1e-{_PLACES}"), Decimal(10**9)
MOST = int(_LARGEST) * _UNIT
_EXACT = Context(prec=40)  # the thread's own may have been set to anything by a function that we host

METERED = "metered"
"""The claim of a call whose cost is reserved just before its dispatch, and not with its record."""
Metering: TypeAlias = Literal["bounded", "unbounded"]


def parse_amount(written: Any) -> int:
    """An amount in the config, which is never rounded."""
    amount = _decimal(written)
    if (billionths := _rounded(amount, ROUND_FLOOR)) != _rounded(amount, ROUND_CEILING):
        raise ValueError(f"{amount} has more than {_PLACES} decimal places; count in a smaller unit")
    return billionths


def charged(amount: Decimal | float | str) -> int:
    """What a provider reports, rounded up."""
    return _rounded(_decimal(amount), ROUND_CEILING)


def bound(most: Decimal | None) -> int | None:
    """The most that a provider says a call can cost. One beyond every budget is as good as none."""
    return None if most is None or most > _LARGEST else charged(most)


def allowed(amount: Decimal) -> int:
    """A cap that was set elsewhere, rounded down."""
    return _rounded(min(max(amount, Decimal(0)), _LARGEST), ROUND_FLOOR)


def show(billionths: int) -> str:
    whole, fraction = divmod(billionths, _UNIT)
    return f"{whole}.{f'{fraction:0{_PLACES}}'.rstrip('0'):0<2}"


def claimed(claims: JsonObject, name: str) -> int:
    """The reverse of `show`, for an amount that a call may have among its claims."""
    return parse_shown(claims.get(name, "0"))


def parse_shown(shown: str) -> int:
    """The reverse of `show`."""
    whole, _, fraction = shown.partition(".")
    return int(whole + fraction.ljust(_PLACES, "0"))


def _decimal(written: Any) -> Decimal:
    try:
        amount = Decimal(str(written))
    except InvalidOperation:
        amount = Decimal("NaN")
    if not amount.is_finite():
        raise ValueError(f"{str(written)[:40]!r} is not an amount; write it like 0.25, with a point and no currency")
    if not 0 <= amount <= _LARGEST:
        raise ValueError(f"an amount must be between 0 and {_LARGEST}")
    return amount


def _rounded(amount: Decimal, how: str) -> int:
    return int(amount.quantize(_SMALLEST, how, _EXACT).scaleb(_PLACES, _EXACT))
