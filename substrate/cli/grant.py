"""`substrate grant`."""

import os
import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from substrate.base.clock import now_ms, rfc3339
from substrate.base.errors import SubstrateError
from substrate.base.printable import printable
from substrate.base.strictjson import JsonObject
from substrate.base.units import parse_duration
from substrate.cli.arguments import misuse, read_grant
from substrate.cli.options import Commands, argument, option
from substrate.cli.output import Answer, Remark, Table
from substrate.cli.session import Session
from substrate.client.target import Credential
from substrate_identity import Grant, Key
from substrate_identity.grants import Link

app = Commands(help="Pass a part of an agent's rights to another, for a while.")

_File = Annotated[str, argument("FILE", "The grant's file, its text, or - for standard input.")]


@app.command()
def create(
    session: Session,
    holder: Annotated[str, typer.Argument(help="Who is to use it: a DID, or an agent whose key is in the home.")],
    allow: Annotated[list[str], option("PATTERN", "As in rights. May be repeated.")],
    ttl: Annotated[str, option("DURATION", "How long it lasts.")] = "1h",
    when: Annotated[str | None, option("CEL", "Such as 'args.amount <= 50'.")] = None,
    budget: Annotated[str | None, option("AMOUNT", "What all its calls may cost.")] = None,
    onward: Annotated[bool, option("--onward", "Let the holder pass it on.")] = False,
    parent: Annotated[str | None, option("FILE", "Pass on a part of this grant of yours.")] = None,
    broker: Annotated[str | None, option("DID", "Default: the parent's, or the home's.")] = None,
) -> Answer:
    """Sign a grant, and print it and nothing else. No broker need be running."""
    from substrate.policy.grants.chain import check_terms  # it loads CEL and the config's model

    above = read_grant(parent) if parent else None
    if above and (ended_ms := above.links[-1].expires_ms) <= now_ms():
        raise misuse(f"The parent expired at {rfc3339(ended_ms)}. Ask for a new one.")
    key, holder_did = _own_key(session), _did_of(session, holder)
    broker = broker or (None if above else _broker_did(session))
    try:
        check_terms(allow, when)
        lasts = parse_duration(ttl)
        grant = Grant.issue(
            key, holder_did, allow, broker=broker, parent=above, ttl=lasts, when=when, budget=budget, onward=onward
        )
    except SubstrateError as error:
        raise misuse(error.message) from None
    except ValueError as error:
        raise misuse(f"{str(error).rstrip('.')}.") from None
    expires = rfc3339(grant.links[-1].expires_ms)
    advice = Remark(f"It lasts until {expires}. To end it sooner: substrate grant revoke {grant.id}")
    return Answer({"id": grant.id, "expires": expires, "grant": grant.text}, grant.text, advice)


@app.command()
def show(session: Session, file: _File) -> Answer:
    """Verify a grant's signatures, and print its links. No broker is asked whether it still stands."""
    links = read_grant(file).links
    text = "\n\n".join([f"broker   {links[0].broker}", *map(_described, links)])
    return Answer([asdict(link) for link in links], text)


@app.command()
def accept(session: Session, file: _File) -> Answer:
    """Leave a grant with the broker, as its holder. Its tools can then be listed and called on every door."""
    kept = session.ask("substrate.grant_accept", grant=read_grant(file).text)
    rights = " ".join(kept["allow"])
    return Answer(kept, f"{kept['holder']} has {rights} from {kept['issuers'][-1]} until {kept['expires']}.")


@app.command("list")
def list_grants(session: Session) -> Answer:
    """List your grants that have been used or deposited. An operator sees everybody's."""
    grants = session.listing(session.widest("grant_list"), "grants")
    grants.sort(key=lambda grant: [*grant["issuers"], grant["holder"]])
    rows = ([g["id"], " > ".join([*g["issuers"], g["holder"]]), g["state"], g["expires"], _terms(g)] for g in grants)
    empty = "The broker knows of no grant. It learns of one when that is first used or accepted."
    return Answer(grants, Table(["id", "chain", "state", "expires", "allows"], rows, empty))


@app.command()
def revoke(session: Session, grant: Annotated[str, argument("ID|FILE", "The grant's id, or its file.")]) -> Answer:
    """End a grant, with all below it and their running calls."""
    if re.fullmatch("[0-9a-fA-F]{1,64}", grant) and len(grant) != 32 and not Path(grant).exists():
        raise misuse("A grant's id has 32 digits. `substrate grant list` shows them.")
    named = grant if re.fullmatch("[0-9a-fA-F]{32}", grant) else read_grant(grant).text
    revoked = session.ask(session.widest("grant_revoke"), grant=named)
    if known := revoked["grant"]:
        return Answer(revoked, f"Revoked the grant from {known['issuers'][-1]} to {known['holder']}, and all below it.")
    doubt = Remark("warning: No grant with this id has been used or accepted. Check the id, or give the grant's file.")
    return Answer(revoked, f"Revoked {revoked['id']}, if it is yours to revoke.", doubt)


def _own_key(session: Session) -> Key:
    key = Credential.choose(session.acting_as, session.key, None, session.home).key
    if key is None:
        raise misuse("A token cannot sign a grant. Give --as NAME or --key FILE.")
    return key


def _did_of(session: Session, holder: str) -> str:
    if holder.startswith("did:"):
        return holder
    if not session.home.key_path(holder).exists():
        raise misuse(f"There is no key for {holder} in the home. Give its DID, which `substrate agent list` shows.")
    return session.home.key(holder).did


def _broker_did(session: Session) -> str:
    if session.url or os.environ.get("SUBSTRATE_URL"):
        return session.client.info().broker
    if announced := session.home.announcement():
        return announced.did
    raise misuse(f"No broker has run in {session.home.path}. Give --broker DID, which `substrate status` shows.")


def _described(link: Link) -> str:
    lines = {
        "id": link.id,
        "issuer": link.issuer,
        "holder": link.holder,
        "allows": " ".join(link.allow),
        "when": link.when and " ".join(link.when.split()),
        "budget": link.budget,
        "expires": rfc3339(link.expires_ms) + " (expired)" * (link.expires_ms <= now_ms()),
        "onward": "yes" if link.onward else "no",
    }
    return "\n".join(f"{name:8} {printable(value)}" for name, value in lines.items() if value)


def _terms(grant: JsonObject) -> str:
    limits = [f"{name} {grant[name]}" for name in ("when", "budget") if grant[name]]
    return ", ".join([" ".join(grant["allow"]), *limits, *(name for name in ("onward", "deposited") if grant[name])])
