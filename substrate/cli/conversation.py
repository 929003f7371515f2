"""`substrate conversation`."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from substrate.base import strictjson, textfile
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.cli.arguments import duration, read_value
from substrate.cli.briefing import brief_lines, move_lines, outcome_lines
from substrate.cli.mail import seconds
from substrate.cli.options import with_session
from substrate.cli.output import print_json, print_table, remark, say
from substrate.cli.session import Session
from substrate.model.call import CallError

if TYPE_CHECKING:
    from substrate.features.conversations.transcript import Verified

app = typer.Typer(help="Open refereed conversations, play a role in them, and verify their transcripts.")

_Id = Annotated[str, typer.Argument(metavar="ID", help="As `substrate conversation list` shows it.")]
_History = Annotated[int, typer.Option(metavar="N", min=0, max=1000, help="The most lines of history.")]


@app.command("open")
@with_session
def open_conversation(
    session: Session,
    protocol: Annotated[str, typer.Argument(metavar="PROTOCOL", help="As `substrate protocol list` shows it.")],
    role: Annotated[list[str] | None, typer.Option(metavar="ROLE=AGENT[,AGENT]", help="Once for each role.")] = None,
    goal: Annotated[str, typer.Option(metavar="TEXT", help="What it is for. Every participant is told.")] = "",
    input: Annotated[str | None, typer.Option(metavar="JSON", help="The protocol's inputs. Or @FILE, or -.")] = None,
    deadline: Annotated[
        list[str] | None, typer.Option(metavar="[STATE=]DURATION", help="Shortens one state's deadline, or all.")
    ] = None,
) -> None:
    """Open a conversation, and print its id."""
    roles: dict[str, list[str]] = {}
    for name, agents in _pairs(role, "--role", "reviewer=bob,carol"):
        roles.setdefault(name, []).extend(filter(None, map(str.strip, agents.split(","))))
    spans = (text.rpartition("=") for text in deadline or ())
    deadlines = {state or "*": duration(span, "--deadline") for state, _, span in spans}
    terms = {"protocol": protocol, "roles": roles, "goal": goal, "input": read_value(input), "deadlines": deadlines}
    opened = session.ask("substrate.conversation_open", **terms)
    print_json(opened) if session.json else say(opened["id"])


@app.command("list")
@with_session
def list_conversations(
    session: Session,
    every: Annotated[bool, typer.Option("--all", help="Also those that have ended.")] = False,
    limit: Annotated[int, typer.Option("--limit", "-n", metavar="N", min=1, help="The newest N.")] = 50,
) -> None:
    """List your conversations, newest first. An operator sees everyone's."""
    tool = session.widest("conversation_list")
    found = session.listing(tool, "conversations", limit + 1, ended=every, limit=min(limit + 1, 200))
    if session.json:
        return print_json(found[:limit])
    empty = "There is no conversation." if every else "No conversation is under way. --all shows those that have ended."
    print_table(["id", "protocol", "state", "awaited", "goal"], map(_row, found[:limit]), empty=empty)
    return remark(f"These are the newest {limit}. For more, give --limit.") if len(found) > limit else None


@app.command()
@with_session
def show(session: Session, id: _Id, history: _History = 50) -> None:
    """Show where a conversation stands, and the moves that you may make. An operator with no role in it sees all."""
    operates = session.widest("conversation_get").startswith("admin.")
    brief = session.ask("admin.conversation_get", id=id, history=history) if operates else None
    if brief is None or any(session.client.info().agent in agents for agents in brief["roles"].values()):
        brief = session.client.conversations.join(id).wait(wait=0, history=history)
    _show(session, brief)


@app.command()
@with_session
def wait(
    session: Session,
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Default: whichever needs you soonest.")] = None,
    end: Annotated[bool, typer.Option("--end", help="Wait for the end, and exit with 1 if it is a failure.")] = False,
    timeout: Annotated[str | None, typer.Option(metavar="DURATION", help="Then exit with 1. Default: never.")] = None,
) -> None:
    """Wait for your turn or for the end, and then show the conversation."""
    patience, conversations = seconds(timeout, "--timeout"), session.client.conversations
    patience = 0 if timeout and not patience else patience
    if id:
        brief = conversations.join(id).wait("end" if end else "your_turn", wait=patience)
    elif end:
        raise SubstrateError(Reason.BAD_USAGE, "--end needs the ID of a conversation.")
    elif turn := conversations.next_turn(patience):
        brief = turn.brief
    else:
        print_json(None) if session.json else remark(f"No conversation needs {session.client.info().agent}.")
        raise typer.Exit(1)
    _show(session, brief)
    if not (brief.get("outcome", {}).get("end") == "success" if end else brief["your_turn"] or "outcome" in brief):
        raise typer.Exit(1)


@app.command()
@with_session
def move(
    session: Session,
    id: _Id,
    move: Annotated[str, typer.Argument(metavar="MOVE", help="As `substrate conversation show` offers it.")],
    body: Annotated[str | None, typer.Argument(metavar="[JSON]", help="What you say. Or @FILE, or -.")] = None,
    turn: Annotated[int | None, typer.Option(metavar="N", help="Default: the one you last saw.")] = None,
    evidence: Annotated[str | None, typer.Option(metavar="CALL", help="What proves it. Default: your latest.")] = None,
) -> None:
    """Make a move. If it is refused, you are shown what you may do instead."""
    terms = {"id": id, "move": move, "body": read_value(body), "turn": turn, "evidence": evidence}
    try:
        standing = session.ask("substrate.conversation_move", **terms)
    except CallError as error:
        if session.json or not error.details.get("moves"):
            raise
        legal = move_lines(id, error.details["turn"], error.details["moves"], _acting(session))
        remark("\n".join([f"error: {error.message} [{error.reason}]", *legal]))
        raise typer.Exit(1) from None
    _show_standing(session, standing)


@app.command()
@with_session
def cancel(session: Session, id: _Id) -> None:
    """End a conversation that you opened, as a failure. An operator may end anyone's."""
    _show_standing(session, session.ask(session.widest("conversation_cancel"), id=id))


@app.command()
@with_session
def transcript(
    session: Session,
    id: _Id,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write to this file.")] = None,
) -> None:
    """Print the signed transcript, as JSON. What you may not see is there as a hash; an operator gets it whole."""
    whole = session.widest("conversation_transcript").startswith("admin.")
    record = session.client.conversations.join(id).transcript(whole=whole)
    textfile.replace_file(output, strictjson.dump(record) + b"\n") if output else print_json(record)


@app.command()
@with_session
def verify(
    session: Session,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What `substrate conversation transcript` wrote.")],
    did: Annotated[
        str | None, typer.Option("--did", metavar="DID", help="Any that the broker has had. Default: the home's.")
    ] = None,
    signer: Annotated[
        list[str] | None, typer.Option(metavar="AGENT=DID", help="This agent must have signed all that it said.")
    ] = None,
) -> None:
    """Check a transcript's signatures and replay it to its outcome. It needs no broker."""
    from substrate.cli.audit.verifying import trusted_did
    from substrate.features.conversations.transcript import verify_transcript

    record, signers = _saved(file), dict(_pairs(signer, "--signer", "bob=did:key:z6Mk..."))
    verified = verify_transcript(record, trusted_did(session, did, "a transcript"), signers=signers)
    print_json(verified.model_dump()) if session.json else say("\n".join(_findings(verified)))


def _saved(file: Path) -> JsonObject:
    advice = "Save one with `substrate conversation transcript ID -o FILE`."
    try:
        record = strictjson.load(textfile.read_text(file))
    except (ValueError, RecursionError):
        raise SubstrateError(Reason.BAD_FILE, f"{file} is not JSON, or was cut short. {advice}") from None
    if not (isinstance(record, dict) and "statement" in record):
        raise SubstrateError(Reason.BAD_FILE, f"{file} holds no transcript. {advice}")
    return record


def _findings(found: "Verified") -> Iterator[str]:
    yield f"The transcript of {found.protocol} {found.conversation} is genuine, signed by {found.broker}."
    for one in found.speakers:
        counts = ((one.signed, f"signed by {one.did}"), (one.attested, "attested by the broker"))
        yield f"  {one.agent}: {', '.join(f'{count} {how}' for count, how in counts if count)}"
    if found.replayed:
        yield f"Replayed all {found.entries} entries, and the referee agrees with each."
    else:
        yield f"Not replayed: {found.hidden} of its {found.entries} entries are hidden from this copy."
        yield "What follows is the broker's word. A replay needs the whole transcript, which an operator can get."
    if found.outcome:
        yield from outcome_lines(found.outcome)
    else:
        yield f"At {found.time} it had not ended, and was in the state {found.state}."


def _pairs(given: list[str] | None, flag: str, example: str) -> Iterator[tuple[str, str]]:
    for text in given or ():
        name, _, value = map(str.strip, text.partition("="))
        if not (name and value):
            raise SubstrateError(Reason.BAD_USAGE, f"{flag} cannot be {text!r}. Write it like {flag} {example}.")
        yield name, value


def _row(one: JsonObject) -> list[str]:
    state = f"{one['state']} ({one['end']})" if "end" in one else one["state"]
    awaited, goal = one["awaited"], " ".join(one["goal"].split())
    named = ", ".join(awaited[:3]) + f" and {len(awaited) - 3} more" * (len(awaited) > 3)
    return [one["id"], one["protocol"], state, named, goal if len(goal) <= 40 else f"{goal[:39]}…"]


def _acting(session: Session) -> str:
    return f" --as {shlex.quote(session.agent)}" if session.agent else ""


def _show(session: Session, brief: JsonObject) -> None:
    print_json(brief) if session.json else say("\n".join(brief_lines(brief, _acting(session))))


def _show_standing(session: Session, standing: JsonObject) -> None:
    if session.json:
        print_json(standing)
    elif "outcome" in standing:
        say("\n".join(outcome_lines(standing["outcome"])))
    else:
        say(f"Done. Turn {standing['turn']}: {standing['state']}.{' It is your turn.' * standing['your_turn']}")
