"""What is wrong with a value. Of a choice, it is what is wrong by the branch that the value comes nearest to."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from substrate.base import strictjson
from substrate.base.schema import LONGEST_FAULT, Misfit, pointer
from substrate.model.toolschema.parts import Effort, Part, TooMuchWork, Whole, applying

_COMPARED = 8
"""Of each branch's faults."""
_STEPS_IN_A_VISIT = 10
_SEVERAL = 'the value fits more than one of the forms under "oneOf", and must fit exactly one'


@dataclass(frozen=True, slots=True)
class _Fault:
    path: tuple[str | int, ...]
    words: str
    keyword: str = ""
    wanted: tuple[Any, ...] = ()
    """The types or the values that would do, where the keyword lists those."""


def first_fault(whole: Whole, value: Any) -> tuple[str, str] | None:
    try:
        fault = next(_Finder(value).faults(value, whole.root), None)
    except (TooMuchWork, RecursionError):
        fault = None
    return (pointer(fault.path), fault.words[:LONGEST_FAULT]) if fault else whole.compiled.explain(value)


class _Finder:
    def __init__(self, whole_value: Any) -> None:
        self._effort = Effort(whole_value)

    def faults(self, value: Any, part: Part) -> Iterator[_Fault]:
        if self._effort.fits(part, value):
            return
        self._effort.spend(_STEPS_IN_A_VISIT)
        found = False
        for fault in self._located(value, part):
            found = True
            yield fault
        if not found:
            yield self._unlocated(value, part)

    def _unlocated(self, value: Any, part: Part) -> _Fault:
        if "oneOf" in part.keys and sum(branch.fits(value) for branch in part.choices[-1]) > 1:
            return _Fault((), _SEVERAL)
        if isinstance(value, dict) and part.keys.get("unevaluatedProperties") is False:
            known = {name for one in applying([part], value) for name in value if one.of_field(name)}
            if unknown := [name for name in value if name not in known]:
                return _Fault((unknown[0],), "the schema has no such field", "additionalProperties")
        return _Fault((), "the value has none of the forms that are allowed there")

    def _located(self, value: Any, part: Part) -> Iterator[_Fault]:
        yield from (_fault_of(misfit, part) for misfit in part.alone.misfits(value, _COMPARED))
        for key, item, inner in _members(value, part):
            yield from (replace(fault, path=(key, *fault.path)) for fault in self.faults(item, inner))
        for other in (*part.always, *part.because_of(value)):
            yield from self.faults(value, other)
        for branches in part.choices:
            if not any(self._effort.fits(branch, value) for branch in branches):
                yield from _nearest([list(islice(self.faults(value, branch), _COMPARED)) for branch in branches])


def _members(value: Any, part: Part) -> Iterator[tuple[str | int, Any, Part]]:
    if isinstance(value, dict):
        for name, item in value.items():
            # The part itself has reported a key that it does not know.
            yield from ((name, item, one) for one in part.of_field(name) if one.keys or name in part.properties)
    elif isinstance(value, list) and any(part.items):
        for index, item in enumerate(value):
            yield from ((index, item, one) for one in part.of_item(index) if one.keys)


def _nearest(branches: list[list[_Fault]]) -> list[_Fault]:
    """Of each branch's faults. Where the value has the type or the tag of none, all that would do are named."""
    branches = [faults for faults in branches if faults]
    of_its_type = [faults for faults in branches if not _wrong_type(faults)]
    if not of_its_type:
        return _together([fault for faults in branches for fault in _wrong_type(faults)])
    tags = [[fault for fault in faults if _is_tag(fault)] for faults in of_its_type]
    shared = set.intersection(*({fault.path for fault in faults} for faults in tags))
    if shared and len(of_its_type) > 1:
        first = min(shared, key=pointer)
        return _together([fault for faults in tags for fault in faults if fault.path == first])
    return min(of_its_type, key=_distance)


def _distance(faults: list[_Fault]) -> tuple[int, int, int, int]:
    """A wrong tag rules a branch out. Keys that are missing or unknown say more against it than a wrong value does."""
    tags = sum(_is_tag(fault) and len(fault.wanted) == 1 for fault in faults)
    keys = sum(fault.keyword in ("required", "additionalProperties") and len(fault.path) == 1 for fault in faults)
    return tags, keys, len(faults), -max(len(fault.path) for fault in faults)


def _wrong_type(faults: list[_Fault]) -> list[_Fault]:
    return [fault for fault in faults if fault.keyword == "type" and not fault.path]


def _is_tag(fault: _Fault) -> bool:
    return fault.keyword in ("const", "enum") and len(fault.path) <= 1


def _together(faults: list[_Fault]) -> list[_Fault]:
    if not faults:
        return []
    wanted = {strictjson.dumps(one, ensure_ascii=False): one for fault in faults for one in fault.wanted}
    verb = "is not of type" if faults[0].keyword == "type" else "is not"
    return [replace(faults[0], words=f"the value {verb} {' or '.join(wanted)}", wanted=tuple(wanted.values()))]


def _fault_of(misfit: Misfit, part: Part) -> _Fault:
    stated: Any = part.keys.get(misfit.keyword)
    if misfit.keyword == "pattern" and stated in part.whole.spelling:
        return _Fault(misfit.path, f'the value does not match "{part.whole.spelling[stated]}"', misfit.keyword)
    wanted = stated if isinstance(stated, list) and misfit.keyword != "const" else [stated]
    return _Fault(misfit.path, misfit.words, misfit.keyword, tuple(wanted))
