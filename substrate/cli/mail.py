"""`send`, `receive` and `substrate mail`."""

import math
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.cli.arguments import duration, read_given
from substrate.cli.options import with_session
from substrate.cli.output import print_json, print_table, remark, say
from substrate.cli.session import Session
from substrate.client.blocking import Message

app = typer.Typer(help="See how full mailboxes are, and deal with dead letters.")

_BATCH = 100

Text = Annotated[str, typer.Argument(metavar="TEXT", help="The message, or - for standard input.")]
Data = Annotated[bool, typer.Option("--data", help="Read TEXT as JSON, and send that value.")]
Delay = Annotated[str | None, typer.Option(metavar="DURATION", help="Hold it back, such as 10m.")]
Ttl = Annotated[str | None, typer.Option(metavar="DURATION", help="Undelivered by then, it is a dead letter.")]
Key = Annotated[str | None, typer.Option(metavar="KEY", help="Sends it once, however often this is run.")]
Discard = Annotated[bool, typer.Option("--discard", help="Throw away the messages that it still holds.")]
_Only = Annotated[str | None, typer.Option(metavar="NAME", help="Only this one, as `substrate mail list` names it.")]
_Ids = Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="As `substrate mail dead` shows them.")]
_All = Annotated[bool, typer.Option("--all", help="Every dead letter, in place of ids.")]


@app.command()
@with_session
def send(
    session: Session,
    to: Annotated[str, typer.Argument(metavar="TO", help="The agent that is to get it, online or not.")],
    text: Text,
    data: Data = False,
    reply_to: Annotated[str | None, typer.Option(metavar="ID", help="The message that this one answers.")] = None,
    delay: Delay = None,
    ttl: Ttl = None,
    idempotency_key: Key = None,
) -> None:
    """Send a message to an agent, and print its id once it is on disk."""
    call = session.client.send(
        to,
        body_of(text, data),
        reply_to=reply_to,
        delay=seconds(delay, "--delay"),
        ttl=duration(ttl, "--ttl"),
        idempotency_key=idempotency_key,
    )
    print_json(call.value) if session.json else say(call.id)


@app.command()
@with_session
def receive(
    session: Session,
    most: Annotated[int | None, typer.Option("--max", metavar="N", min=1, help="Default: all there are.")] = None,
    wait: Annotated[str | None, typer.Option(metavar="DURATION", help="How long to wait for the first.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep waiting for more, until Ctrl-C.")] = False,
    mailbox: _Only = None,
) -> None:
    """Print your messages, and those of your subscriptions. Each is acknowledged once it is printed."""
    patience, left, count = seconds(wait, "--wait") or 0, most or math.inf, 0
    while count < left:
        waiting = None if follow else 0 if count else patience
        if not (messages := session.client.receive(int(min(left - count, _BATCH)), wait=waiting, mailbox=mailbox)):
            break
        _print_and_settle(session, messages)
        count += len(messages)
    if not (count or session.json):
        remark(f"No mail for {session.client.info().agent}.")


@app.command("list")
@with_session
def list_mailboxes(session: Session) -> None:
    """List mailboxes and subscriptions, with how much each holds."""
    found = session.ask(session.widest("mailbox_list"))["mailboxes"]
    if session.json:
        return print_json(found)
    columns = ["mailbox", "messages", "dead", "bytes"]
    return print_table(columns, ([box[name] for name in columns] for box in found), empty="No mail has been sent yet.")


@app.command()
@with_session
def dead(session: Session, mailbox: _Only = None) -> None:
    """List the dead letters, and why each died. --json gives a line for each, with its whole body."""
    letters = (letter for page in _dead_pages(session, mailbox) for letter in page)
    if not session.json:
        columns = ["id", "mailbox", "from", "reason", "body"]
        return print_table(columns, map(_dead_row, letters), empty="There are no dead letters.")
    for letter in letters:
        print_json(letter, line=True)
    return None


@app.command()
@with_session
def requeue(session: Session, ids: _Ids = None, every: _All = False, mailbox: _Only = None) -> None:
    """Have dead letters delivered again."""
    _handle_dead(session, "dead_requeue", "Requeued", ids, every, mailbox)


@app.command()
@with_session
def discard(session: Session, ids: _Ids = None, every: _All = False, mailbox: _Only = None) -> None:
    """Throw dead letters away."""
    _handle_dead(session, "dead_discard", "Discarded", ids, every, mailbox)


@app.command()
@with_session
def delete(
    session: Session,
    mailbox: Annotated[str, typer.Argument(metavar="NAME", help="As `substrate mail list` names it.")],
    discard: Discard = False,
) -> None:
    """Delete a subscription for all its members, or empty an agent's mailbox."""
    ended = session.ask("admin.mailbox_delete", mailbox=mailbox, discard=discard)
    done = "Deleted" if ended["deleted"] else "Emptied"
    print_json(ended) if session.json else say(f"{done} {mailbox}. Messages discarded: {ended['discarded']}.")


def body_of(text: str, as_data: bool) -> Any:
    _, text = read_given(text, files=False, exact=not as_data)
    try:
        return strictjson.parse(text.encode(), max_depth=strictjson.DEEPEST) if as_data else text
    except ValueError as error:
        raise SubstrateError(Reason.BAD_USAGE, f"TEXT is not valid JSON: {error}. Mend it, or drop --data.") from None


def seconds(text: str | None, flag: str) -> float | None:
    return None if text in ("0", "0s", "0ms") else duration(text, flag)


def _print_and_settle(session: Session, messages: list[Message]) -> None:
    printed = 0
    try:
        for message in messages:
            print_json(_line(message), line=True) if session.json else say(_for_people(message))
            printed += 1
    finally:  # the pipe may have closed
        session.client.nack(*messages[printed:], unread=True)
        session.client.ack(*messages[:printed])


def _line(message: Message) -> JsonObject:
    line = {"id": message.id, "from": message.sender, "body": message.body}
    reply = {"reply_to": message.reply_to, "thread": message.thread} if message.reply_to else {}
    return line | reply | ({"topic": message.topic} if message.topic else {})


def _for_people(message: Message) -> str:
    """The body is indented, so that none of its lines can pass for the head of another message."""
    about = f" on {message.topic}" if message.topic else f" in reply to {message.reply_to}" if message.reply_to else ""
    lines = _as_text(message.body).replace("\r\n", "\n").removesuffix("\n").split("\n")
    return "\n  ".join([f"{message.sender}{about}  {message.sent}  {message.id}", *lines])


def _as_text(body: Any) -> str:
    return body if isinstance(body, str) else strictjson.dumps(body, ensure_ascii=False)


def _dead_row(letter: JsonObject) -> list[str]:
    body = " ".join(_as_text(letter.get("body", "")).split())
    reason = letter["reason"] + (f": {' '.join(letter['note'].split())}" if letter["note"] else "")
    return [letter["id"], letter["mailbox"], letter["from"], reason, body if len(body) <= 40 else f"{body[:39]}…"]


def _dead_pages(session: Session, mailbox: str | None) -> Iterator[list[JsonObject]]:
    return session.pages(session.widest("dead_list"), "letters", mailbox=mailbox, limit=_BATCH)


def _handle_dead(session: Session, tool: str, done: str, ids: list[str] | None, every: bool, only: str | None) -> None:
    if bool(ids) == every:
        raise SubstrateError(Reason.BAD_USAGE, "Give either the ids that `substrate mail dead` shows, or --all.")
    batches = [ids] if ids else ([letter["id"] for letter in page] for page in _dead_pages(session, only) if page)
    tool = session.widest(tool)
    count = sum(session.ask(tool, ids=batch, mailbox=only)["count"] for batch in batches)
    print_json({"count": count}) if session.json else say(f"{done} {count} dead letter{'s' * (count != 1)}.")
