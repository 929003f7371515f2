"""Which tools some words are about. A rare word counts for more, and a word in a name for more than one in prose."""

from __future__ import annotations

import heapq
import math
import re
import sys
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

from substrate.base.strictjson import JsonObject

_IN_NAME, _IN_TITLE, _IN_PROVIDER, _IN_DESCRIPTION = 3.0, 2.0, 2.0, 1.0
_PARTLY = 0.5
_SHORTEST_PREFIX = 3
_LONGEST_TEXT = 4000
_MOST_WORDS = 32
_FILLER = frozenset({"a", "an", "and", "for", "i", "in", "is", "it", "me", "my", "of", "on", "or", "the", "to", "with"})

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese, where each character has to stand for a word
_RUN = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]{{1,64}}")
_ACCENT = re.compile("[\u0300-\u036f]")
_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def words(text: object) -> list[str]:
    """The distinct words of a text, each in the form that its singular and its plural share."""
    if not isinstance(text, str):
        return []
    runs = _RUN.findall(_ACCENT.sub("", unicodedata.normalize("NFKD", text[:_LONGEST_TEXT])))
    return list(dict.fromkeys(word for run in runs for word in _words_of_run(run)))


@lru_cache(maxsize=2**14)
def _words_of_run(run: str) -> tuple[str, ...]:
    # The whole is kept beside its parts, so that `github` finds `GitHub`.
    return tuple(sys.intern(_stem(part.casefold())) for part in (*_HUMP.split(run), run))


def _stem(word: str) -> str:
    word = re.sub(r"(?<=..x)es$|(?<=.[^su])s$", "", word)
    return re.sub(r"(?<=...)y$", "i", re.sub(r"(?<=....)e$", "", word))


@dataclass(frozen=True, slots=True)
class Entry:
    """What is searched of one tool."""

    name: str
    spellings: tuple[str, ...]
    weights: Mapping[str, float]
    vocabulary: tuple[str, ...]
    """The keys of `weights`, sorted."""

    @classmethod
    def of(cls, name: str, definition: JsonObject) -> Entry:
        provider, _, own_name = name.partition(".")
        annotations = definition.get("annotations")
        title = definition.get("title") or (isinstance(annotations, dict) and annotations.get("title"))
        weights: dict[str, float] = {}
        for text, weight, usual_length in (
            (own_name, _IN_NAME, 3),
            (title, _IN_TITLE, 3),
            (provider, _IN_PROVIDER, 1),
            (definition.get("description"), _IN_DESCRIPTION, 20),
        ):
            found = words(text)
            # The more else a text says, the less it is about any one of its words.
            share = weight / (0.75 + 0.25 * len(found) / usual_length)
            for word in found:
                weights[word] = math.hypot(weights.get(word, 0), share)
        spellings = tuple(one.casefold() for one in (name, f"{provider}__{own_name}", own_name))
        return cls(name, spellings, weights, tuple(sorted(weights)))

    def strength(self, word: str, beginnings: tuple[str, ...]) -> float:
        """How much it says of a word. `repo` and `repository` partly stand for each other."""
        if word in self.weights:
            return self.weights[word]
        related = (*beginnings, *_extensions(self.vocabulary, word))
        return _PARTLY * max([self.weights.get(one, 0.0) for one in related], default=0.0)


class Index:
    """Entries by their words and spellings, so that a search need not look at the rest."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self._holders: dict[str, list[Entry]] = {}
        self._sorted: list[str] = []

    def add(self, entry: Entry) -> None:
        self.entries.append(entry)
        for key in (*entry.vocabulary, *entry.spellings):
            self._holders.setdefault(key, []).append(entry)

    def holding(self, keys: Iterable[str], prefixes: Iterable[str]) -> list[Entry]:
        if len(self._sorted) != len(self._holders):
            self._sorted = sorted(self._holders)
        longer = (key for prefix in prefixes for key in _extensions(self._sorted, prefix))
        return list({one.name: one for key in (*keys, *longer) for one in self._holders.get(key, ())}.values())


def _extensions(vocabulary: Sequence[str], word: str) -> Iterator[str]:
    at = bisect_right(vocabulary, word) if len(word) >= _SHORTEST_PREFIX else len(vocabulary)
    while at < len(vocabulary) and vocabulary[at].startswith(word):
        yield vocabulary[at]
        at += 1


class Ranking:
    """One search, which is shown the candidates of each index one by one. One with no words matches them all.

    Rarity is judged among the tools of those indexes, so the order tells nothing of any others.
    """

    def __init__(self, query: str) -> None:
        self._query = query.strip().casefold()
        found = words(query)
        telling = [word for word in found if word not in _FILLER] or found
        self._beginnings = {
            word: tuple(word[:end] for end in range(_SHORTEST_PREFIX + 1, len(word))) for word in telling[:_MOST_WORDS]
        }
        self._seen = 0
        self._holders: Counter[str] = Counter()
        self._matches: list[tuple[Entry, dict[str, float]]] = []

    @property
    def matched(self) -> int:
        return len(self._matches)

    def candidates(self, index: Index) -> list[Entry]:
        self._seen += len(index.entries)
        if not self._beginnings:
            return index.entries
        return index.holding(chain([self._query], self._beginnings, *self._beginnings.values()), self._beginnings)

    def consider(self, entry: Entry) -> None:
        strengths = {}
        for word, beginnings in self._beginnings.items():
            if strength := entry.strength(word, beginnings):
                strengths[word] = strength
                self._holders[word] += 1
        if strengths or not self._beginnings or self._query in entry.spellings:
            self._matches.append((entry, strengths))

    def best(self, limit: int) -> list[str]:
        rarity = {
            word: math.log(1 + (self._seen - count + 0.5) / (count + 0.5)) for word, count in self._holders.items()
        }

        def place(entry: Entry, strengths: dict[str, float]) -> tuple[bool, float, str]:
            score = sum([rarity[word] * strength for word, strength in strengths.items()])
            return self._query not in entry.spellings, -score * math.sqrt(len(strengths)), entry.name

        return [name for *_, name in heapq.nsmallest(limit, (place(*match) for match in self._matches))]
