"""`approvals`, `approve` and `deny`."""

from typing import Annotated

from substrate.base import strictjson
from substrate.base.printable import revealed
from substrate.base.strictjson import JsonObject
from substrate.cli.options import Commands, argument, option
from substrate.cli.output import Answer, Remark, plural
from substrate.cli.session import Session

app = Commands()

_Id = Annotated[str, argument("ID", "The held call's id.")]
_UNLISTED = "not known, since the tool is not listed just now"


@app.command()
def approvals(session: Session) -> Answer:
    """List the calls that wait for your decision, with their arguments in full."""
    held = session.listing("admin.approvals", "approvals")
    if not held:
        return Answer(held, Remark("No call is waiting for your decision."))
    advice = Remark("\nsubstrate approve ID, or substrate deny ID --reason TEXT")
    return Answer(held, revealed("\n\n".join(map(_described, held))), advice)


@app.command()
def approve(session: Session, call_id: _Id) -> Answer:
    """Let a held call run."""
    decided = session.ask("admin.approve", id=call_id)
    upshot = f"It still needs {_wanted(decided)}." if decided["missing"] else "It will now run."
    return Answer(decided, f"Approved. {upshot}")


@app.command()
def deny(
    session: Session, call_id: _Id, reason: Annotated[str | None, option("TEXT", "What to tell the caller.")] = None
) -> Answer:
    """Refuse a held call."""
    return Answer(session.ask("admin.deny", id=call_id, reason=reason), "Denied.")


def _described(held: JsonObject) -> str:
    others = [name for name in held["involved"] if name != held["agent"]]
    lines = {
        "id": held["id"],
        "agent": held["agent"] + (f", through {', '.join(others)}" if others else ""),
        "tool": held["tool"],
        "needs": _wanted(held) + (f" (approved by {', '.join(held['approved_by'])})" if held["approved_by"] else ""),
        "repeats": (again := held["repeats"]) and f"the call {again['call']}, {again['state']} at {again['time']}",
        "expires": held["expires"],
        "arguments": _indented(held["arguments"]),
        "defaults": _UNLISTED if held["defaults"] is None else held["defaults"] and _indented(held["defaults"]),
    }
    return "\n".join(f"{name:<10} {text}" for name, text in lines.items() if text)


def _indented(value: JsonObject) -> str:
    return strictjson.dumps(value, indent=2, ensure_ascii=False).replace("\n", "\n" + " " * 11)


def _wanted(held: JsonObject) -> str:
    return ", ".join(f"{plural(count, 'approval')} for {rule}" for rule, count in held["missing"].items())
