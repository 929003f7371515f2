"""`substrate didcomm`."""

import re
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from substrate.base.errors import Reason, SubstrateError
from substrate.cli.arguments import misuse
from substrate.cli.options import Commands, argument, option
from substrate.cli.output import Answer, Json, Remark, Table, View, shortened
from substrate.cli.session import Session
from substrate_adapters.didcomm import MISSING
from substrate_adapters.didcomm.settings import PROVIDE, mediation_rights

app = Commands()
didcomm = Commands(help="Invite DIDComm peers, and pair with other brokers.", no_args_is_help=True)
app.add_typer(didcomm, name="didcomm")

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
    made = _ask(session, "admin.didcomm_invite", name=name, **terms)
    if "_oob=" not in made["url"]:
        advice = "The invitation was made, but the connection broke before it arrived. Run this again to replace it."
        raise SubstrateError(Reason.CONFLICT, advice)
    return Answer(made, made["url"])


@didcomm.command()
def uninvite(session: Session, name: Annotated[str, typer.Argument(help="The name that it was made for.")]) -> Answer:
    """Withdraw an invitation that nobody has answered."""
    _ask(session, "admin.didcomm_uninvite", name=name)
    return Answer({"name": name}, f"Withdrew the invitation for {name}.")


@didcomm.command()
def address(
    session: Session,
    agent: Annotated[str | None, typer.Argument(help="Default: the broker's own address.")] = None,
    websocket: _Websocket = False,
) -> Answer:
    """Print the DID to which peers write in order to reach an agent, or the broker."""
    found = _ask(session, "substrate.didcomm_address", agent=agent, websocket=websocket or None)
    did = found["did" if agent else "broker"]
    return Answer({"agent": agent, "did": did}, did)


@didcomm.command()
def peers(session: Session) -> Answer:
    """List the peers, and the invitations that are open."""
    found = _ask(session, "admin.didcomm_peers")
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
        _ask(session, "admin.didcomm_drop_stranger", id=drop)
        return Answer({"id": drop}, f"Dropped {drop}.")
    page = _ask(session, "admin.didcomm_strangers")
    found = page["strangers"]
    while page["next"]:
        page = _ask(session, "admin.didcomm_strangers", cursor=page["next"])
        found += page["strangers"]
    rows = ([one["id"], shortened(one["did"]), one["heard"], one["dids"], one["messages"]] for one in found)
    empty = "No stranger uses the mediator. `didcomm.strangers.clients` says how many may."
    return Answer({"strangers": found}, Table(["id", "did", "heard", "dids", "messages"], rows, empty))


def _ask(session: Session, tool: str, /, **arguments: Any) -> Any:
    """Every agent may ask for its own address, so a broker that refuses that has no DIDComm at all."""
    try:
        return session.ask(tool, **arguments)
    except SubstrateError as error:
        if error.reason == Reason.NOT_ALLOWED:
            probe = session.client.call("substrate.didcomm_address", {}, check=False)
            if probe.error and probe.error.reason == Reason.NOT_ALLOWED:
                raise SubstrateError(Reason.NOT_FOUND, MISSING) from None
        raise


_Peer = Annotated[str, typer.Argument(help="What the other broker is called here.")]
_LONGEST_URL = 16384


@didcomm.command()
def accept(
    session: Session,
    name: _Peer,
    url: Annotated[str, typer.Argument(help="Its invitation, or - to read that from standard input.")],
    allow: Annotated[list[str] | None, option("PATTERN", "What to export to it.")] = None,
    group: Annotated[list[str] | None, option("NAME", "A group that it joins.")] = None,
    provides: Annotated[bool, typer.Option(help="Offer its tools here, as NAME.TOOL.")] = True,
) -> Answer:
    """Pair with the broker that made an invitation."""
    rights = _spelled_out(session, allow or []) + [PROVIDE] * provides
    url = sys.stdin.readline(_LONGEST_URL) if url == "-" else url
    paired = _ask(session, "admin.didcomm_accept", name=name, url=url, allow=rights, groups=group)
    doubt = Remark(f"{name} invited without --provides, so its agents are not offered what you export.")
    sentence = f"Paired with {name}, whose receipts are signed by {paired['broker']}."
    return Answer(paired, doubt if allow and not paired["takes_tools"] else None, sentence)


@didcomm.command()
def export(
    session: Session,
    name: _Peer,
    patterns: Annotated[list[str] | None, argument("[PATTERN]...", "Such as billing.*")] = None,
    remove: Annotated[bool, option("--remove", "Stop exporting these.")] = False,
) -> Answer:
    """Choose what a peer may call, and show it. `*` stands for each provider that is now here and is no peer."""
    held = _exports(session, name)
    if patterns and remove:
        session.ask("admin.agent_disallow", name=name, allow=held if patterns == ["*"] else patterns)
    elif patterns:
        allowed = session.ask("admin.agent_allow", name=name, allow=_spelled_out(session, patterns))
        session.show(map(Remark, allowed["warnings"]))
    held = _exports(session, name)
    return Answer({"name": name, "exports": held}, held or f"Nothing is exported to {name}.")


@didcomm.command()
def moved(session: Session, name: _Peer) -> Answer:
    """Tell a paired broker this one's new address, after `public_url` has changed."""
    return Answer(_ask(session, "admin.didcomm_moved", name=name), f"{name} knows this broker's present address.")


@didcomm.command()
def unpair(session: Session, name: _Peer) -> Answer:
    """End all that a peer may do here. A broker is told, and ends ours there. The two can pair again."""
    done = _ask(session, "admin.didcomm_unpair", name=name)
    untold = Remark(f"{name} could not be told, so its operator must unpair too. {done['untold']}")
    return Answer(done, untold if done["untold"] else None, f"Unpaired {name}.")


@didcomm.command()
def receipt(session: Session, call: Annotated[str, typer.Argument(help="The id of our call.")]) -> View:
    """Print the other broker's receipt for a call, as JSON that `substrate audit verify --receipt` checks offline."""
    return Json(_ask(session, "substrate.didcomm_receipt", id=call))


def _exports(session: Session, name: str) -> list[str]:
    for peer in _ask(session, "admin.didcomm_peers")["peers"]:
        if peer["name"] == name:
            return [pattern for pattern in peer["allow"] if pattern != PROVIDE]
    raise SubstrateError(Reason.NOT_FOUND, f"There is no peer {name}. `substrate didcomm peers` lists them.")


def _spelled_out(session: Session, patterns: Sequence[str]) -> list[str]:
    """As a right, `*` would take in other peers' tools, the built-ins, and every provider yet to come."""
    named = [pattern for pattern in patterns if pattern != "*"]
    if vague := [pattern for pattern in named if re.match(r"[^.]*[*?[]", pattern)]:
        advice = f"{vague[0]} could match other peers' tools. Name the provider, as in billing.*, or give * alone."
        raise misuse(advice)
    providers = session.ask("admin.status")["providers"] if "*" in patterns else []
    return named + [f"{one['name']}.*" for one in providers if one["kind"] not in ("didcomm", "builtin")]
