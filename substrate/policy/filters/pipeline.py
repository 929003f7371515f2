"""Runs a call's filters in order, each on what the last one left, and notes for the receipt what they did."""

from collections.abc import Sequence
from typing import Any

from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.base.threads import off_the_loop
from substrate.kernel.calls.request import Request
from substrate.policy.filters.judge import Judges, NoVerdict, without_quotes
from substrate.policy.filters.scan import Scan, TooSlow
from substrate.policy.filters.settings import Filter, Judge

CLAIM = "filters"

_LONGEST_REASON = 4096
_SECONDS, _SECONDS_ON_THE_LOOP = 30.0, 0.1


class Blocked(Exception):
    def __init__(self, name: str, why: str) -> None:
        self.name = name
        self.why = why

    def error(self, what: str, advice: str = "") -> SubstrateError:
        message = f"The filter {self.name} blocked {what}: {self.why.rstrip('.')}. {advice}".strip()
        return SubstrateError(Reason.BLOCKED, message, {"filter": self.name})


class Pipeline:
    """Content that nothing changed is returned itself. `on` says what it is, such as `arguments` or `result`."""

    def __init__(self, filters: Sequence[Filter], request: Request, claims: JsonObject, judges: Judges) -> None:
        self.filters = filters
        self._request = request
        self._claims = claims
        self._judges = judges

    async def apply(self, on: str, content: JsonObject, size: int, *, judged: bool = True) -> JsonObject:
        """Raises `Blocked`."""
        for one in self.filters:
            if one.judge is None:
                content = self._noted(one, on, *await off_the_loop(size, _scan, one, content, _SECONDS))
            elif judged:
                content = await self._judged(one, one.judge, on, content, size)
        return content

    def apply_now(self, on: str, content: JsonObject) -> JsonObject:
        """By the patterns alone, for what is small and cannot wait."""
        for one in self.filters:
            if one.judge is None:
                content = self._noted(one, on, *_scan(one, content, _SECONDS_ON_THE_LOOP))
        return content

    def adopt_notes(self, claims: JsonObject) -> None:
        """Of what filters did to the answer of another call, which becomes this one's."""
        notes = [note for note in claims.get(CLAIM, ()) if note["on"] in ("result", "error")]
        if notes:
            self._claims[CLAIM] = [*self._claims.get(CLAIM, ()), *notes]

    def _noted(self, one: Filter, on: str, content: JsonObject | None, found: set[str]) -> JsonObject:
        if content is None:
            self._note(one, on, "blocked")
            raise Blocked(one.name, "it is too deep or too intricate to be searched in time")
        if found:
            self._note(one, on, "blocked" if one.then == "block" else "redacted", found)
        if found and one.then == "block":
            raise Blocked(one.name, f"it found {', '.join(sorted(found))}")
        return content

    async def _judged(self, one: Filter, judge: Judge, on: str, content: JsonObject, size: int) -> JsonObject:
        request = self._request
        if request.dry:
            self._note(one, on, "not asked")
            return content
        case = {"filter": one.name, "on": on, "agent": request.agent.name, "tool": request.header.tool}
        try:
            said = await self._judges.ask(judge, case | {"content": content})
        except NoVerdict as why:
            self._note(one, on, "undecided")
            raise Blocked(one.name, f"its judge {judge.tool} gave no verdict, as {why}") from None
        if said.verdict == "block":
            self._note(one, on, "blocked")
            reason = masked(self.filters, (said.reason or "its judge gave no reason")[:_LONGEST_REASON])
            raise Blocked(one.name, await off_the_loop(size, without_quotes, reason, content))
        replaced = said.verdict == "replace" and said.content != content
        self._note(one, on, "replaced" if replaced else "passed")
        return said.content or {} if replaced else content

    def _note(self, one: Filter, on: str, did: str, found: set[str] | None = None) -> None:
        entry: JsonObject = {"name": one.name, "on": on, "did": did}
        notes: list[JsonObject] = self._claims.get(CLAIM, [])
        same = next((note for note in notes if entry.items() <= note.items()), {})
        if found:
            entry["found"] = sorted({*found, *same.get("found", ())})
        self._claims[CLAIM] = [entry if note is same else note for note in notes] if same else [*notes, entry]


def changers(claims: JsonObject) -> list[str]:
    """The filters that have changed something."""
    notes = claims.get(CLAIM, ())
    return list(dict.fromkeys(note["name"] for note in notes if note["did"] in ("redacted", "replaced")))


def masked(filters: Sequence[Filter], value: Any) -> Any:
    """A message or its details, without whatever these filters would redact or block."""
    for one in filters:
        if one.judge is None:
            new, _ = _scan(one, {"": value}, _SECONDS_ON_THE_LOOP)
            value = (
                new[""] if new else {} if isinstance(value, dict) else "[withheld, as it is too long to be filtered]"
            )
    return value


def _scan(one: Filter, content: JsonObject, seconds: float) -> tuple[JsonObject | None, set[str]]:
    scan = Scan(one.finder, seconds)
    try:
        return scan.redacted(content), scan.found
    except (TooSlow, RecursionError, UnicodeError):
        return None, scan.found
