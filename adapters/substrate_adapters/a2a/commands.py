"""`substrate a2a`."""

from typing import Annotated

import typer

from substrate.cli.arguments import misusing, pairs
from substrate.cli.edits import add_provider
from substrate.cli.options import Commands
from substrate.cli.output import Answer, Table
from substrate.cli.session import Session
from substrate_adapters.a2a.agents.entry import SECTION, check_address

app = Commands()
a2a = Commands(help="Work with agents that speak A2A.", no_args_is_help=True)
app.add_typer(a2a, name="a2a")


@a2a.command()
def wrap(
    session: Session,
    name: Annotated[str, typer.Argument(metavar="NAME", help="Its tool will be called NAME.send.")],
    url: Annotated[str, typer.Argument(metavar="URL", help="The agent's base address, or that of its card.")],
    header: Annotated[
        list[str] | None, typer.Option("--header", metavar="'K: V'", help="A header to send. V may be '${NAME}'.")
    ] = None,
    endpoint: Annotated[
        str | None, typer.Option("--endpoint", metavar="URL", help="Send messages here, whatever the card says.")
    ] = None,
    card_key: Annotated[
        str | None,
        typer.Option("--card-key", metavar="KEY", help="Require a card signed by this did:key, or '${file:PATH}'."),
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite an agent of the same name.")] = False,
) -> Answer:
    """Add an A2A agent to the config as a provider, and read its card."""
    with misusing():
        check_address(url, "URL")
        check_address(endpoint or url, "--endpoint")
    headers = pairs(header, ":", "--header 'Name: value'")
    entry = {"url": url, "headers": headers or None, "endpoint": endpoint, "card_key": card_key}
    return add_provider(session, SECTION, name, entry, replace=replace)


@a2a.command()
def undelivered(
    session: Session,
    agent: Annotated[str | None, typer.Option("--agent", metavar="NAME", help="Only this caller's.")] = None,
    limit: Annotated[int, typer.Option("--limit", help="How many to show, latest first.")] = 100,
) -> Answer:
    """List the push notification webhooks that are failing, were given up, or missed a notification."""
    found = session.ask("admin.a2a_undelivered", agent=agent, limit=limit)
    columns = ["time", "agent", "task", "state", "skipped", "fault"]
    return Answer(found, Table.of(found["webhooks"], columns, "No webhook is failing, or has missed a notification."))
