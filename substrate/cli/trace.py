"""`substrate trace`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated

from substrate.base.clock import rfc3339
from substrate.base.printable import printable
from substrate.base.strictjson import JsonObject
from substrate.cli.arguments import misuse
from substrate.cli.options import Commands, argument
from substrate.cli.output import Answer, Remark, plural
from substrate.cli.session import Session

app = Commands()

_RECEIPTS = {True: "receipt verified", False: "RECEIPT DOES NOT VERIFY", None: "no receipt yet"}
_UNCOVERED = {"error": "the wording of the error", "late_result": "the late answer"}


@app.command()
def trace(session: Session, id: Annotated[str, argument("ID", "Any call of the chain.")]) -> Answer:
    """Show a call with all that caused it and all that it caused, and check their receipts."""
    if not re.fullmatch("[0-9a-f]{32}", id):
        raise misuse("A call's id is 32 hex digits. `substrate audit log` shows them.")
    found = session.ask("admin.trace", id=id)
    forged = any(span["verified"] is False for span in found["spans"])
    alert = "error: A call is not as its receipt says. Run `substrate audit verify` to find what changed."
    return Answer(
        found,
        map(printable, tree_of(found["spans"], id)),  # line by line, so that an agent's text cannot forge a branch
        Remark("The chain is longer. These are its first calls.") if found["more"] else None,
        alerts=[alert] if forged else [],
        failed=forged,
    )


def tree_of(spans: list[JsonObject], asked: str) -> Iterator[str]:
    """A call whose cause is not among them, having been pruned for instance, begins a tree of its own."""
    known, began = {span["id"] for span in spans}, spans[0]["started_ms"]
    caused: defaultdict[str | None, list[JsonObject]] = defaultdict(list)
    for span in spans:
        caused[span["cause"] if span["cause"] in known else None].append(span)
    yield f"{plural(len(spans), 'call')}, from {rfc3339(began)}"
    waiting = [(span, "", "") for span in reversed(caused[None])]
    while waiting:
        span, branch, indent = waiting.pop()
        children = caused[span["id"]]
        mark = "  <- this one" * (span["id"] == asked and len(spans) > 1)
        yield branch + _headline(span, began) + mark
        yield from (indent + ("│  " if children else "   ") + line for line in _details(span))
        for later, child in enumerate(reversed(children)):
            waiting.append((child, indent + ("├─ " if later else "└─ "), indent + ("│  " if later else "   ")))


def _headline(span: JsonObject, began: int) -> str:
    claims, ended = span["claims"], span["ended_ms"]
    facts = [
        span["tool"] or "(unreadable)",
        span["state"],
        f"at +{_duration(span['started_ms'] - began)}",
        ended and f"took {_duration(ended - span['started_ms'])}",
        span["attempts"] > 1 and f"{span['attempts']} attempts",
        span["cost"] and f"cost {span['cost']}",
        "cached_from" in claims and "from the cache",
        "fallback" in claims and "fell back",
    ]
    return "  ".join(fact for fact in facts if fact)


def _details(span: JsonObject) -> Iterator[str]:
    provider = f" to {span['tool'].partition('.')[0]} ({span['kind']})" if span["kind"] else ""
    yield f"by {span['agent']} through {span['door'] or 'an unknown door'}{provider}"
    if span["reason"]:
        yield f"{span['error'] or ''} [{span['reason']}]".lstrip()
    but = " or ".join(_UNCOVERED.get(part, part) for part in span.get("uncovered", ()))
    detail = f": {span['fault']}" if span.get("fault") else but and f", but it does not cover {but}"
    yield f"{span['id']}  {_RECEIPTS[span['verified']]}{detail}"


def _duration(ms: int) -> str:
    if ms < 1000:
        return f"{ms}ms"
    return f"{ms / 1000:.1f}s" if ms < 120_000 else f"{ms // 60_000}m{ms // 1000 % 60:02}s"
