"""Lists and maps."""

from collections.abc import Mapping, Sequence
from typing import Any

from substrate.base.expressions.comparison import key_for
from substrate.base.expressions.meter import ITEMS_A_STEP, Function, Meter, by_length, free
from substrate.base.expressions.numbers import Number, exact
from substrate.base.expressions.values import BeyondEnd, Missing, WrongType, as_key, from_key, kind_of


def item_at(items: Sequence[Any], index: Number) -> Any:
    if exact(index) != int(exact(index)):
        raise WrongType("an index is no whole number. Drop its fraction with int()")
    if not 0 <= index < len(items):
        raise BeyondEnd
    return items[int(index)]


def entry_at(entries: Mapping[Any, Any], key: Any) -> Any:
    try:
        return entries[key_for(key)]
    except KeyError:
        raise Missing(key) from None


def _new_key(entries: Mapping[Any, Any], key: Any) -> Any:
    if as_key(key) in entries:
        raise WrongType("a map that it builds has the same key twice")
    return as_key(key)


def keys_in_order(meter: Meter, entries: Mapping[Any, Any]) -> list[Any]:
    """So that a loop does not depend on the order in which a tool, or the store, wrote them."""
    meter.spend(3 * len(entries))
    return sorted(map(from_key, entries), key=lambda key: (kind_of(key), key))


FORMS: dict[str, Function] = {
    "+(list, list)": by_length(lambda one, other: [*one, *other], ITEMS_A_STEP),
    "size(list|map)": free(len),
    "[](list, number)": free(item_at),
    "[](map, number|string|bool)": free(entry_at),
    "{}(map, int|uint|string|bool)": free(_new_key),
    "all|exists|exists_one|map(list)": free(iter),
    "all|exists|exists_one|map(map)": keys_in_order,
}
