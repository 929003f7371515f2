"""`publish`, `subscribe` and `unsubscribe`."""

from typing import Annotated

import typer

from substrate.cli.arguments import duration
from substrate.cli.mail import Data, Delay, Discard, Key, Text, Ttl, body_of, seconds
from substrate.cli.options import with_session
from substrate.cli.output import print_json, remark, say
from substrate.cli.session import Session

app = typer.Typer()

_Pattern = Annotated[str, typer.Argument(metavar="PATTERN", help="A topic, in which * is any text: 'orders.*'.")]
_Group = Annotated[str | None, typer.Option(metavar="NAME", help="The group whose members share the messages.")]


@app.command()
@with_session
def publish(
    session: Session,
    topic: Annotated[str, typer.Argument(metavar="TOPIC", help="Such as orders.eu.paid.")],
    text: Text,
    data: Data = False,
    delay: Delay = None,
    ttl: Ttl = None,
    idempotency_key: Key = None,
) -> None:
    """Publish a message to a topic's subscribers, and print its id once it is on disk."""
    body, held, lifetime = body_of(text, data), seconds(delay, "--delay"), duration(ttl, "--ttl")
    call = session.client.publish(topic, body, delay=held, ttl=lifetime, idempotency_key=idempotency_key)
    if session.json:
        return print_json(call.value)
    if not call.value["subscriptions"]:
        remark(f"warning: Nobody subscribes to {topic}, so nobody will get this.")
    return say(call.id)


@app.command()
@with_session
def subscribe(session: Session, pattern: _Pattern, group: _Group = None) -> None:
    """Have what is published on some topics kept for you. `substrate receive` prints it."""
    made = session.ask("substrate.subscribe", topic=pattern, group=group)
    if session.json:
        return print_json(made)
    members = f", shared by {', '.join(made['members'])}" if group else ""
    return say(f"Subscribed as {made['mailbox']}{members}.")


@app.command()
@with_session
def unsubscribe(session: Session, pattern: _Pattern, group: _Group = None, discard: Discard = False) -> None:
    """End one of your subscriptions, or leave a group's."""
    ended = session.ask("substrate.unsubscribe", topic=pattern, group=group, discard=discard)
    if session.json:
        return print_json(ended)
    if not ended["deleted"]:
        return say(f"Left {ended['mailbox']} to its other members.")
    return say(f"Deleted {ended['mailbox']}. Messages discarded: {ended['discarded']}.")
