"""`substrate a2a`."""

from typing import Annotated

from substrate.cli.arguments import misusing, pairs
from substrate.cli.edits import add_provider
from substrate.cli.options import Commands, argument, option
from substrate.cli.output import Answer, Table
from substrate.cli.session import Session
from substrate_adapters.a2a.agents.entry import SECTION, check_address

app = Commands()
a2a = Commands(help="Work with agents that speak A2A.", no_args_is_help=True)
app.add_typer(a2a, name="a2a")


@a2a.command()
def wrap(
    session: Session,
    name: Annotated[str, argument("NAME", "Its tool will be called NAME.send.")],
    url: Annotated[str, argument("URL", "The agent's base address, or that of its card.")],
    header: Annotated[list[str] | None, option("--header 'K: V'", "A header to send. V may be '${NAME}'.")] = None,
    endpoint: Annotated[str | None, option("--endpoint URL", "Send messages here, whatever the card says.")] = None,
    card_key: Annotated[
        str | None, option("--card-key KEY", "Require a card signed by this did:key, or '${file:PATH}'.")
    ] = None,
    replace: Annotated[bool, option("--replace", "Overwrite an agent of the same name.")] = False,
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
    agent: Annotated[str | None, option("--agent NAME", "Only this caller's.")] = None,
    limit: Annotated[int, option("--limit", "How many to show, latest first.")] = 100,
) -> Answer:
    """List the push notification webhooks that are failing, were given up, or missed a notification."""
    found = session.ask("admin.a2a_undelivered", agent=agent, limit=limit)
    columns = ["time", "agent", "task", "state", "skipped", "fault"]
    return Answer(found, Table.of(found["webhooks"], columns, "No webhook is failing, or has missed a notification."))
