"""`substrate conversation`."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from substrate.base import strictjson, textfile
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.cli.arguments import duration, misuse, read_value, seconds
from substrate.cli.conversation_view import brief_lines, move_lines, outcome_lines
from substrate.cli.options import Commands, OutputOption, argument, option
from substrate.cli.output import Answer, Json, Remark, Table, View, shortened
from substrate.cli.session import Session
from substrate.model.call import CallError

if TYPE_CHECKING:
    from substrate.features.conversations.transcript import Verified

app = Commands(help="Open refereed conversations, play a role in them, and verify their transcripts.")

_Id = Annotated[str, argument("ID", "As `substrate conversation list` shows it.")]
_History = Annotated[int, option("N", "The most lines of history.", min=0, max=1000)]


@app.command("open")
def open_conversation(
    session: Session,
    protocol: Annotated[str, argument("PROTOCOL", "As `substrate protocol list` shows it.")],
    role: Annotated[list[str] | None, option("ROLE=AGENT[,AGENT]", "Once for each role.")] = None,
    goal: Annotated[str, option("TEXT", "What it is for. Every participant is told.")] = "",
    input: Annotated[str | None, option("JSON", "The protocol's inputs. Or @FILE, or -.")] = None,
    deadline: Annotated[list[str] | None, option("[STATE=]DURATION", "Shortens one state's deadline, or all.")] = None,
) -> Answer:
    """Open a conversation, and print its id."""
    roles: dict[str, list[str]] = {}
    for name, agents in _pairs(role, "--role", "reviewer=bob,carol"):
        roles.setdefault(name, []).extend(filter(None, map(str.strip, agents.split(","))))
    spans = (text.rpartition("=") for text in deadline or ())
    deadlines = {state or "*": duration(span, "--deadline") for state, _, span in spans}
    terms = {"protocol": protocol, "roles": roles, "goal": goal, "input": read_value(input), "deadlines": deadlines}
    opened = session.ask("substrate.conversation_open", **terms)
    return Answer(opened, opened["id"])


@app.command("list")
def list_conversations(
    session: Session,
    every: Annotated[bool, option("--all", "Also those that have ended.")] = False,
    limit: Annotated[int, option("--limit -n N", "The newest N.", min=1)] = 50,
) -> Answer:
    """List your conversations, newest first. An operator sees everyone's."""
    tool = session.widest("conversation_list")
    found = session.listing(tool, "conversations", limit + 1, ended=every, limit=min(limit + 1, 200))
    empty = "There is no conversation." if every else "No conversation is under way. --all shows those that have ended."
    table = Table(["id", "protocol", "state", "awaited", "goal"], map(_row, found[:limit]), empty)
    more = Remark(f"These are the newest {limit}. For more, give --limit.") if len(found) > limit else None
    return Answer(found[:limit], table, more)


@app.command()
def show(session: Session, id: _Id, history: _History = 50) -> Answer:
    """Show where a conversation stands, and the moves that you may make. An operator with no role in it sees all."""
    operates = session.widest("conversation_get").startswith("admin.")
    brief = session.ask("admin.conversation_get", id=id, history=history) if operates else None
    if brief is None or any(session.client.info().agent in agents for agents in brief["roles"].values()):
        brief = session.client.conversations.join(id).wait(wait=0, history=history)
    return Answer(brief, brief_lines(brief, _acting(session)))


@app.command()
def wait(
    session: Session,
    id: Annotated[str | None, argument("[ID]", "Default: whichever needs you soonest.")] = None,
    end: Annotated[bool, option("--end", "Wait for the end, and exit with 1 if it is a failure.")] = False,
    timeout: Annotated[str | None, option("DURATION", "Then exit with 1. Default: never.")] = None,
) -> Answer:
    """Wait for your turn or for the end, and then show the conversation."""
    limit, conversations = seconds(timeout, "--timeout"), session.client.conversations
    limit = 0 if timeout and not limit else limit
    if id:
        brief = conversations.join(id).wait("end" if end else "your_turn", wait=limit)
    elif end:
        raise misuse("--end needs the ID of a conversation.")
    elif turn := conversations.next_turn(limit):
        brief = turn.brief
    else:
        return Answer(None, Remark(f"No conversation needs {session.client.info().agent}."), failed=True)
    reached = brief.get("outcome", {}).get("end") == "success" if end else brief["your_turn"] or "outcome" in brief
    return Answer(brief, brief_lines(brief, _acting(session)), failed=not reached)


@app.command()
def move(
    session: Session,
    id: _Id,
    move: Annotated[str, argument("MOVE", "As `substrate conversation show` offers it.")],
    body: Annotated[str | None, argument("[JSON]", "What you say. Or @FILE, or -.")] = None,
    turn: Annotated[int | None, option("N", "Default: the one you last saw.")] = None,
    evidence: Annotated[str | None, option("CALL", "What proves it. Default: your latest.")] = None,
) -> Answer:
    """Make a move. If it is refused, you are shown what you may do instead."""
    terms = {"id": id, "move": move, "body": read_value(body), "turn": turn, "evidence": evidence}
    try:
        return _standing(session.ask("substrate.conversation_move", **terms))
    except CallError as error:
        if session.json or not error.details.get("moves"):
            raise
        legal = move_lines(id, error.details["turn"], error.details["moves"], _acting(session))
        return Answer(None, alerts=[f"error: {error.message} [{error.reason}]", *legal], failed=True)


@app.command()
def cancel(session: Session, id: _Id) -> Answer:
    """End a conversation that you opened, as a failure. An operator may end anyone's."""
    return _standing(session.ask(session.widest("conversation_cancel"), id=id))


@app.command()
def transcript(session: Session, id: _Id, output: OutputOption = None) -> View:
    """Print the signed transcript, as JSON. What you may not see is there as a hash; an operator gets it whole."""
    whole = session.widest("conversation_transcript").startswith("admin.")
    record = session.client.conversations.join(id).transcript(whole=whole)
    if not output:
        return Json(record)
    textfile.replace_file(output, strictjson.dump(record) + b"\n")
    return None


@app.command()
def verify(
    session: Session,
    file: Annotated[Path, argument("FILE", "What `substrate conversation transcript` wrote.")],
    did: Annotated[str | None, option("--did DID", "Any that the broker has had. Default: the home's.")] = None,
    signer: Annotated[list[str] | None, option("AGENT=DID", "This agent must have signed all that it said.")] = None,
) -> Answer:
    """Check a transcript's signatures and replay it to its outcome. It needs no broker."""
    from substrate.cli.audit.verification import trusted_did
    from substrate.features.conversations.transcript import verify_transcript

    record, signers = _saved(file), dict(_pairs(signer, "--signer", "bob=did:key:z6Mk..."))
    verified = verify_transcript(record, trusted_did(session, did, "a transcript"), signers=signers)
    return Answer(verified.model_dump(), _findings(verified))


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
            raise misuse(f"{flag} cannot be {text!r}. Write it like {flag} {example}.")
        yield name, value


def _row(one: JsonObject) -> list[str]:
    state = f"{one['state']} ({one['end']})" if "end" in one else one["state"]
    awaited = one["awaited"]
    named = ", ".join(awaited[:3]) + f" and {len(awaited) - 3} more" * (len(awaited) > 3)
    return [one["id"], one["protocol"], state, named, shortened(one["goal"])]


def _acting(session: Session) -> str:
    return f" --as {shlex.quote(session.agent)}" if session.agent else ""


def _standing(standing: JsonObject) -> Answer:
    if "outcome" in standing:
        return Answer(standing, outcome_lines(standing["outcome"]))
    turn = " It is your turn." * standing["your_turn"]
    return Answer(standing, f"Done. Turn {standing['turn']}: {standing['state']}.{turn}")
