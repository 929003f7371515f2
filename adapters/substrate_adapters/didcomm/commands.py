"""`substrate didcomm`."""

from typing import Annotated

import typer

from substrate.adapter import Reason, SubstrateError
from substrate.cli.options import Commands, option
from substrate.cli.output import Answer, Table, shortened
from substrate.cli.session import Session
from substrate_adapters.didcomm.federation.commands import ask
from substrate_adapters.didcomm.federation.commands import commands as federation
from substrate_adapters.didcomm.settings import PROVIDE, mediation_rights

app = Commands()
didcomm = Commands(help="Invite DIDComm peers, and pair with other brokers.", no_args_is_help=True)
app.add_typer(didcomm, name="didcomm")
didcomm.add_typer(federation)

_Websocket = Annotated[bool, option("--websocket", "Use the DID that also names the WebSocket.")]


@didcomm.command()
def invite(
    session: Session,
    name: Annotated[str, typer.Argument(help="What the peer will be called here.")],
    allow: Annotated[list[str] | None, option("PATTERN", "A right, such as substrate.send:bob.")] = None,
    group: Annotated[list[str] | None, option("NAME", "A group that it joins.")] = None,
    ttl: Annotated[str | None, option("DURATION", "How long it is open. Default: 7d.")] = None,
    to: Annotated[str | None, option("AGENT", "Invite to this agent's address, not the broker's.")] = None,
    mediate: Annotated[bool, option("--mediate", "Let it use the broker as its mediator.")] = False,
    provides: Annotated[bool, option("--provides", "Offer its tools here, as NAME.TOOL.")] = False,
    websocket: _Websocket = False,
) -> Answer:
    """Print an invitation URL and nothing else. Whoever answers it first becomes the peer, so pass it on in private."""
    allow = [*(allow or ()), *mediation_rights(name)] if mediate else allow
    allow = [*(allow or ()), PROVIDE] if provides else allow
    terms = {"allow": allow, "groups": group, "ttl": ttl, "agent": to, "websocket": websocket or None}
    made = ask(session, "admin.didcomm_invite", name=name, **terms)
    if "_oob=" not in made["url"]:
        advice = "The invitation was made, but the connection broke before it arrived. Run this again to replace it."
        raise SubstrateError(Reason.CONFLICT, advice)
    return Answer(made, made["url"])


@didcomm.command()
def uninvite(session: Session, name: Annotated[str, typer.Argument(help="The name that it was made for.")]) -> Answer:
    """Withdraw an invitation that nobody has answered."""
    ask(session, "admin.didcomm_uninvite", name=name)
    return Answer({"name": name}, f"Withdrew the invitation for {name}.")


@didcomm.command()
def address(
    session: Session,
    agent: Annotated[str | None, typer.Argument(help="Default: the broker's own address.")] = None,
    websocket: _Websocket = False,
) -> Answer:
    """Print the DID to which peers write in order to reach an agent, or the broker."""
    found = ask(session, "substrate.didcomm_address", agent=agent, websocket=websocket or None)
    did = found["did" if agent else "broker"]
    return Answer({"agent": agent, "did": did}, did)


@didcomm.command()
def peers(session: Session) -> Answer:
    """List the peers, and the invitations that are open."""
    found = ask(session, "admin.didcomm_peers")
    rows = [[one["name"], shortened(one["did"]), " ".join(one["allow"]), one["trouble"]] for one in found["peers"]]
    for one in found["invitations"]:
        rows.append([one["name"], "(invited)", " ".join(one["allow"]), f"Open until {one['expires']}."])
    empty = "There are no peers yet. Invite one with `substrate didcomm invite NAME`."
    return Answer(found, Table(["name", "did", "rights", "note"], rows, empty))


@didcomm.command()
def strangers(
    session: Session, drop: Annotated[str | None, option("ID", "Forget this one, and delete its messages.")] = None
) -> Answer:
    """List the mediator's clients that are not enrolled."""
    if drop is not None:
        ask(session, "admin.didcomm_drop_stranger", id=drop)
        return Answer({"id": drop}, f"Dropped {drop}.")
    page = ask(session, "admin.didcomm_strangers")
    found = page["strangers"]
    while page["next"]:
        page = ask(session, "admin.didcomm_strangers", cursor=page["next"])
        found += page["strangers"]
    rows = ([one["id"], shortened(one["did"]), one["heard"], one["dids"], one["messages"]] for one in found)
    empty = "No stranger uses the mediator. `didcomm.strangers.clients` says how many may."
    return Answer({"strangers": found}, Table(["id", "did", "heard", "dids", "messages"], rows, empty))
