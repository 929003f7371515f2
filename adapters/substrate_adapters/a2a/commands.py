"""`substrate a2a`."""

from typing import Annotated

import typer

from substrate.adapter import Reason, SubstrateError
from substrate.cli.options import with_session
from substrate.cli.output import print_json, print_table
from substrate.cli.session import Session
from substrate.cli.wrapping import add_provider, pairs
from substrate_adapters.a2a.agents.entry import SECTION, check_address

app = typer.Typer()
a2a = typer.Typer(help="Work with agents that speak A2A.", no_args_is_help=True)
app.add_typer(a2a, name="a2a")


@a2a.command()
@with_session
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
) -> None:
    """Add an A2A agent to the config as a provider, and read its card."""
    try:
        check_address(url, "URL")
        check_address(endpoint or url, "--endpoint")
    except ValueError as fault:
        raise SubstrateError(Reason.BAD_USAGE, str(fault)) from None
    headers = pairs(header or [], ":", "--header 'Name: value'")
    entry = {"url": url, "headers": headers or None, "endpoint": endpoint, "card_key": card_key}
    add_provider(
        session, SECTION, name, {key: value for key, value in entry.items() if value is not None}, replace=replace
    )


@a2a.command()
@with_session
def undelivered(
    session: Session,
    agent: Annotated[str | None, typer.Option("--agent", metavar="NAME", help="Only this caller's.")] = None,
    limit: Annotated[int, typer.Option("--limit", help="How many to show, latest first.")] = 100,
) -> None:
    """List the push notification webhooks that are failing, were given up, or missed a notification."""
    found = session.ask("admin.a2a_undelivered", agent=agent, limit=limit)
    if session.json:
        return print_json(found)
    columns = ["time", "agent", "task", "state", "skipped", "fault"]
    rows = [[webhook[column] for column in columns] for webhook in found["webhooks"]]
    return print_table(columns, rows, empty="No webhook is failing, or has missed a notification.")
