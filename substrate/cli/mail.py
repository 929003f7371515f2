"""`send`, `receive`, `publish`, `subscribe`, `unsubscribe` and `substrate mail`."""

import math
from collections.abc import Iterator
from typing import Annotated, Any

from substrate.base import strictjson
from substrate.base.strictjson import JsonObject
from substrate.cli.arguments import duration, misuse, misusing, read_given, seconds
from substrate.cli.options import Commands, argument, option
from substrate.cli.output import Answer, Json, Remark, Table, View, as_text, plural, shortened
from substrate.cli.session import Session
from substrate.client.blocking import Message

app = Commands(help="See how full mailboxes are, and deal with dead letters.")

_BATCH = 100

Text = Annotated[str, argument("TEXT", "The message, or - for standard input.")]
Data = Annotated[bool, option("--data", "Read TEXT as JSON, and send that value.")]
Delay = Annotated[str | None, option("DURATION", "Hold it back, such as 10m.")]
Ttl = Annotated[str | None, option("DURATION", "Undelivered by then, it is a dead letter.")]
Key = Annotated[str | None, option("KEY", "Sends it once, however often this is run.")]
Discard = Annotated[bool, option("--discard", "Throw away the messages that it still holds.")]
_Only = Annotated[str | None, option("NAME", "Only this one, as `substrate mail list` names it.")]
_Ids = Annotated[list[str] | None, argument("[ID]...", "As `substrate mail dead` shows them.")]
_All = Annotated[bool, option("--all", "Every dead letter, in place of ids.")]


@app.command()
def send(
    session: Session,
    to: Annotated[str, argument("TO", "The agent that is to get it, online or not.")],
    text: Text,
    data: Data = False,
    reply_to: Annotated[str | None, option("ID", "The message that this one answers.")] = None,
    delay: Delay = None,
    ttl: Ttl = None,
    idempotency_key: Key = None,
) -> Answer:
    """Send a message to an agent, and print its id once it is on disk."""
    body, held, lifetime = _body(text, data), seconds(delay, "--delay"), duration(ttl, "--ttl")
    call = session.client.send(to, body, reply_to=reply_to, delay=held, ttl=lifetime, idempotency_key=idempotency_key)
    return Answer(call.value, call.id)


@app.command()
def receive(
    session: Session,
    most: Annotated[int | None, option("--max N", "Default: all there are.", min=1)] = None,
    wait: Annotated[str | None, option("DURATION", "How long to wait for the first.")] = None,
    follow: Annotated[bool, option("--follow -f", "Keep waiting for more, until Ctrl-C.")] = False,
    mailbox: _Only = None,
) -> None:
    """Print your messages, and those of your subscriptions. Each is acknowledged once it is printed."""
    timeout, left, count = seconds(wait, "--wait") or 0, most or math.inf, 0
    while count < left:
        waiting = None if follow else 0 if count else timeout
        messages = session.client.receive(int(min(left - count, _BATCH)), wait=waiting, mailbox=mailbox)
        if not messages:
            break
        _print_and_settle(session, messages)
        count += len(messages)
    if not count:
        session.tell(Remark(f"No mail for {session.client.info().agent}."))


_Pattern = Annotated[str, argument("PATTERN", "A topic, in which * is any text: 'orders.*'.")]
_Group = Annotated[str | None, option("NAME", "The group whose members share the messages.")]


@app.command()
def publish(
    session: Session,
    topic: Annotated[str, argument("TOPIC", "Such as orders.eu.paid.")],
    text: Text,
    data: Data = False,
    delay: Delay = None,
    ttl: Ttl = None,
    idempotency_key: Key = None,
) -> Answer:
    """Publish a message to a topic's subscribers, and print its id once it is on disk."""
    body, held, lifetime = _body(text, data), seconds(delay, "--delay"), duration(ttl, "--ttl")
    call = session.client.publish(topic, body, delay=held, ttl=lifetime, idempotency_key=idempotency_key)
    unheard = Remark(f"warning: Nobody subscribes to {topic}, so nobody will get this.")
    return Answer(call.value, None if call.value["subscriptions"] else unheard, call.id)


@app.command()
def subscribe(session: Session, pattern: _Pattern, group: _Group = None) -> Answer:
    """Have what is published on some topics kept for you. `substrate receive` prints it."""
    made = session.ask("substrate.subscribe", topic=pattern, group=group)
    members = f", shared by {', '.join(made['members'])}" if group else ""
    return Answer(made, f"Subscribed as {made['mailbox']}{members}.")


@app.command()
def unsubscribe(session: Session, pattern: _Pattern, group: _Group = None, discard: Discard = False) -> Answer:
    """End one of your subscriptions, or leave a group's."""
    ended = session.ask("substrate.unsubscribe", topic=pattern, group=group, discard=discard)
    if not ended["deleted"]:
        return Answer(ended, f"Left {ended['mailbox']} to its other members.")
    return Answer(ended, f"Deleted {ended['mailbox']}. Messages discarded: {ended['discarded']}.")


@app.command("list")
def list_mailboxes(session: Session) -> Answer:
    """List mailboxes and subscriptions, with how much each holds."""
    found = session.ask(session.widest("mailbox_list"))["mailboxes"]
    return Answer(found, Table.of(found, ["mailbox", "messages", "dead", "bytes"], "No mail has been sent yet."))


@app.command()
def dead(session: Session, mailbox: _Only = None) -> View:
    """List the dead letters, and why each died. --json gives a line for each, with its whole body."""
    letters = (letter for page in _dead_pages(session, mailbox) for letter in page)
    if session.json:
        return (Json(letter, line=True) for letter in letters)
    return Table(["id", "mailbox", "from", "reason", "body"], map(_dead_row, letters), "There are no dead letters.")


@app.command()
def requeue(session: Session, ids: _Ids = None, every: _All = False, mailbox: _Only = None) -> Answer:
    """Have dead letters delivered again."""
    return _handle_dead(session, "dead_requeue", "Requeued", ids, every, mailbox)


@app.command()
def discard(session: Session, ids: _Ids = None, every: _All = False, mailbox: _Only = None) -> Answer:
    """Throw dead letters away."""
    return _handle_dead(session, "dead_discard", "Discarded", ids, every, mailbox)


@app.command()
def delete(
    session: Session,
    mailbox: Annotated[str, argument("NAME", "As `substrate mail list` names it.")],
    discard: Discard = False,
) -> Answer:
    """Delete a subscription for all its members, or empty an agent's mailbox."""
    ended = session.ask("admin.mailbox_delete", mailbox=mailbox, discard=discard)
    done = "Deleted" if ended["deleted"] else "Emptied"
    return Answer(ended, f"{done} {mailbox}. Messages discarded: {ended['discarded']}.")


def _body(text: str, as_data: bool) -> Any:
    _, text = read_given(text, files=False, exact=not as_data)
    with misusing("TEXT is not valid JSON: {}. Mend it, or drop --data."):
        return strictjson.parse(text.encode(), max_depth=strictjson.DEEPEST) if as_data else text


def _print_and_settle(session: Session, messages: list[Message]) -> None:
    printed = 0
    try:
        for message in messages:
            session.show(Answer(_line(message), _for_people(message), line=True))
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
    lines = as_text(message.body).replace("\r\n", "\n").removesuffix("\n").split("\n")
    return "\n  ".join([f"{message.sender}{about}  {message.sent}  {message.id}", *lines])


def _dead_row(letter: JsonObject) -> list[str]:
    reason = letter["reason"] + (f": {' '.join(letter['note'].split())}" if letter["note"] else "")
    return [letter["id"], letter["mailbox"], letter["from"], reason, shortened(as_text(letter.get("body", "")))]


def _dead_pages(session: Session, mailbox: str | None) -> Iterator[list[JsonObject]]:
    return session.pages(session.widest("dead_list"), "letters", mailbox=mailbox, limit=_BATCH)


def _handle_dead(
    session: Session, tool: str, done: str, ids: list[str] | None, every: bool, only: str | None
) -> Answer:
    if bool(ids) == every:
        raise misuse("Give either the ids that `substrate mail dead` shows, or --all.")
    batches = [ids] if ids else ([letter["id"] for letter in page] for page in _dead_pages(session, only) if page)
    tool = session.widest(tool)
    count = sum(session.ask(tool, ids=batch, mailbox=only)["count"] for batch in batches)
    return Answer({"count": count}, f"{done} {plural(count, 'dead letter')}.")
