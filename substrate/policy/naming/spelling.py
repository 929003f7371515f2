"""Which names are close to one that matches nothing."""

import re
from collections.abc import Collection, Iterable, Sequence
from difflib import SequenceMatcher
from functools import lru_cache

_SIGN = re.compile(r"\[[^]]+]|.", re.DOTALL)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")
_ALIKE = 0.7
_LONGEST = 200
_SHORT_GLOB = 4


def is_glob(text: str) -> bool:
    return any(sign in text for sign in "*?[")


def slips(wrong: str, names: Iterable[str]) -> list[str]:
    """Those that a slip of a letter, or two in a long name, would explain. Case and separators count for nothing.

    The closest comes first. `wrong` may be a glob.
    """
    signs = tuple(_SIGN.findall(_folded(wrong)))
    spelled = sum(not is_glob(sign) for sign in signs)
    most = 0 if spelled < 3 else 1 if spelled < 8 else 2
    possible = (name for name in names if "*" in signs or abs(len(_folded(name)) - len(signs)) <= most)
    distances = sorted((_distance(signs, _folded(name)), name) for name in possible)
    return [name for distance, name in distances if distance <= most]


def plain_slips(wrong: str, names: Iterable[str]) -> list[str]:
    """A short glob is a letter away from much that it was not meant for, as `set_*` is from `get_time` and `search`.

    So each of its words must be a slip for a whole word of the name that begins alike.
    """
    close, words = slips(wrong, names), _words(wrong)
    if not is_glob(wrong) or len("".join(words)) > _SHORT_GLOB:
        return close
    return [name for name in close if all(_is_word_of(word, name) for word in words)]


def _is_word_of(word: str, name: str) -> bool:
    return any(own[0] == word[0] and _distance(tuple(word), own) <= 1 for own in _words(name))


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def slips_among_peers(wrong: str, names: Iterable[str]) -> list[str]:
    """For agents, groups and providers, where `worker2` is the next of its kind and no slip for `worker1`."""
    return [name for name in slips(wrong, names) if re.sub(r"\d", "", name) != re.sub(r"\d", "", wrong)]


def resembling(wrong: str, names: Collection[str]) -> list[str]:
    """Slips, and those that say a little more or less, as `delete_file` does for `delete`. Else the most alike."""
    close = slips(wrong, names)
    if is_glob(wrong):
        return close
    close += sorted(name for name in names if name not in close and _overlap(wrong, name))
    if close:
        return close
    likeness = {name: SequenceMatcher(None, _folded(wrong), _folded(name)).ratio() for name in names}
    best = max([_ALIKE, *likeness.values()])
    return sorted(name for name in names if likeness[name] == best)


def _overlap(one: str, other: str) -> bool:
    shorter, longer = sorted((_folded(one), _folded(other)), key=len)
    fewer, more = sorted((set(_words(name)) for name in (one, other)), key=len)
    return len(shorter) >= 3 and (longer.startswith(shorter) or (bool(fewer) and fewer <= more))


def _folded(name: str) -> str:
    return re.sub(r"[-_ ]", "", name[:_LONGEST]).lower()


@lru_cache(maxsize=2**14)
def _distance(signs: Sequence[str], text: str) -> int:
    """How many letters must be added, dropped, changed or swapped for a glob to match the text."""
    earlier = above = list(range(len(text) + 1))
    for at, sign in enumerate(signs):
        row = [above[0] + (sign != "*")]
        for place, letter in enumerate(text):
            if sign == "*":
                row.append(min(above[place + 1], row[place]))
                continue
            cost = min(above[place + 1] + 1, row[place] + 1, above[place] + (sign != letter and not is_glob(sign)))
            swapped = at and place and (signs[at - 1], sign) == (letter, text[place - 1])
            row.append(min(cost, earlier[place - 1] + 1) if swapped else cost)
        earlier, above = above, row
    return above[-1]
