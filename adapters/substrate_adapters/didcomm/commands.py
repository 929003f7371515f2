"""`substrate didcomm`."""

from typing import Annotated

import typer

from substrate.adapter import Reason, SubstrateError
from substrate.cli.options import with_session
from substrate.cli.output import print_json, print_table, say
from substrate.cli.session import Session
from substrate_adapters.didcomm.federation.commands import ask
from substrate_adapters.didcomm.federation.commands import commands as federation
from substrate_adapters.didcomm.settings import PROVIDE, mediation_rights

app = typer.Typer()
didcomm = typer.Typer(help="Invite DIDComm peers, and pair with other brokers.", no_args_is_help=True)
app.add_typer(didcomm, name="didcomm")
didcomm.add_typer(federation)

_Websocket = Annotated[bool, typer.Option("--websocket", help="Use the DID that also names the WebSocket.")]


@didcomm.command()
@with_session
def invite(
    session: Session,
    name: Annotated[str, typer.Argument(help="What the peer will be called here.")],
    allow: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="A right, such as substrate.send:bob.")
    ] = None,
    group: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A group that it joins.")] = None,
    ttl: Annotated[str | None, typer.Option(metavar="DURATION", help="How long it is open. Default: 7d.")] = None,
    to: Annotated[
        str | None, typer.Option(metavar="AGENT", help="Invite to this agent's address, not the broker's.")
    ] = None,
    mediate: Annotated[bool, typer.Option("--mediate", help="Let it use the broker as its mediator.")] = False,
    provides: Annotated[bool, typer.Option("--provides", help="Offer its tools here, as NAME.TOOL.")] = False,
    websocket: _Websocket = False,
) -> None:
    """Print an invitation URL and nothing else. Whoever answers it first becomes the peer, so pass it on in private."""
    allow = [*(allow or ()), *mediation_rights(name)] if mediate else allow
    allow = [*(allow or ()), PROVIDE] if provides else allow
    made = ask(
        session,
        "admin.didcomm_invite",
        name=name,
        allow=allow,
        groups=group,
        ttl=ttl,
        agent=to,
        websocket=websocket or None,
    )
    if "_oob=" not in made["url"]:
        advice = "The invitation was made, but the connection broke before it arrived. Run this again to replace it."
        raise SubstrateError(Reason.CONFLICT, advice)
    return print_json(made) if session.json else say(made["url"])


@didcomm.command()
@with_session
def uninvite(session: Session, name: Annotated[str, typer.Argument(help="The name that it was made for.")]) -> None:
    """Withdraw an invitation that nobody has answered."""
    ask(session, "admin.didcomm_uninvite", name=name)
    return print_json({"name": name}) if session.json else say(f"Withdrew the invitation for {name}.")


@didcomm.command()
@with_session
def address(
    session: Session,
    agent: Annotated[str | None, typer.Argument(help="Default: the broker's own address.")] = None,
    websocket: _Websocket = False,
) -> None:
    """Print the DID to which peers write in order to reach an agent, or the broker."""
    found = ask(session, "substrate.didcomm_address", agent=agent, websocket=websocket or None)
    did = found["did" if agent else "broker"]
    return print_json({"agent": agent, "did": did}) if session.json else say(did)


@didcomm.command()
@with_session
def peers(session: Session) -> None:
    """List the peers, and the invitations that are open."""
    found = ask(session, "admin.didcomm_peers")
    if session.json:
        return print_json(found)
    rows = [[one["name"], _short(one["did"]), " ".join(one["allow"]), one["trouble"]] for one in found["peers"]]
    rows += [
        [one["name"], "(invited)", " ".join(one["allow"]), f"Open until {one['expires']}."]
        for one in found["invitations"]
    ]
    empty = "There are no peers yet. Invite one with `substrate didcomm invite NAME`."
    return print_table(["name", "did", "rights", "note"], rows, empty=empty)


@didcomm.command()
@with_session
def strangers(
    session: Session,
    drop: Annotated[str | None, typer.Option(metavar="ID", help="Forget this one, and delete its messages.")] = None,
) -> None:
    """List the mediator's clients that are not enrolled."""
    if drop is not None:
        ask(session, "admin.didcomm_drop_stranger", id=drop)
        return print_json({"id": drop}) if session.json else say(f"Dropped {drop}.")
    page = ask(session, "admin.didcomm_strangers")
    found = page["strangers"]
    while page["next"]:
        page = ask(session, "admin.didcomm_strangers", cursor=page["next"])
        found += page["strangers"]
    if session.json:
        return print_json({"strangers": found})
    rows = [[one["id"], _short(one["did"]), one["heard"], one["dids"], one["messages"]] for one in found]
    empty = "No stranger uses the mediator. `didcomm.strangers.clients` says how many may."
    return print_table(["id", "did", "heard", "dids", "messages"], rows, empty=empty)


def _short(did: str) -> str:
    return did if len(did) <= 40 else f"{did[:39]}…"
