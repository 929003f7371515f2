"""The commands of `substrate didcomm` that concern other brokers."""

import re
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from substrate.adapter import Reason, SubstrateError
from substrate.cli.arguments import misuse
from substrate.cli.options import Commands, argument, option
from substrate.cli.output import Answer, Json, Remark, View
from substrate.cli.session import Session
from substrate_adapters.didcomm import MISSING
from substrate_adapters.didcomm.settings import PROVIDE


def ask(session: Session, tool: str, /, **arguments: Any) -> Any:
    """Every agent may ask for its own address, so a broker that refuses that has no DIDComm at all."""
    try:
        return session.ask(tool, **arguments)
    except SubstrateError as error:
        if error.reason == Reason.NOT_ALLOWED:
            probe = session.client.call("substrate.didcomm_address", {}, check=False)
            if probe.error and probe.error.reason == Reason.NOT_ALLOWED:
                raise SubstrateError(Reason.NOT_FOUND, MISSING) from None
        raise


commands = Commands()

_Peer = Annotated[str, typer.Argument(help="What the other broker is called here.")]
_LONGEST_URL = 16384


@commands.command()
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
    paired = ask(session, "admin.didcomm_accept", name=name, url=url, allow=rights, groups=group)
    doubt = Remark(f"{name} invited without --provides, so its agents are not offered what you export.")
    sentence = f"Paired with {name}, whose receipts are signed by {paired['broker']}."
    return Answer(paired, doubt if allow and not paired["takes_tools"] else None, sentence)


@commands.command()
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


@commands.command()
def moved(session: Session, name: _Peer) -> Answer:
    """Tell a paired broker this one's new address, after `public_url` has changed."""
    return Answer(ask(session, "admin.didcomm_moved", name=name), f"{name} knows this broker's present address.")


@commands.command()
def unpair(session: Session, name: _Peer) -> Answer:
    """End all that a peer may do here. A broker is told, and ends ours there. The two can pair again."""
    done = ask(session, "admin.didcomm_unpair", name=name)
    untold = Remark(f"{name} could not be told, so its operator must unpair too. {done['untold']}")
    return Answer(done, untold if done["untold"] else None, f"Unpaired {name}.")


@commands.command()
def receipt(session: Session, call: Annotated[str, typer.Argument(help="The id of our call.")]) -> View:
    """Print the other broker's receipt for a call, as JSON that `substrate audit verify --receipt` checks offline."""
    return Json(ask(session, "substrate.didcomm_receipt", id=call))


def _exports(session: Session, name: str) -> list[str]:
    for peer in ask(session, "admin.didcomm_peers")["peers"]:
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
