"""`substrate key`. These need no broker."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import Home, read_key
from substrate.cli.options import HomeOption, JsonOption
from substrate.cli.output import print_json, remark, say
from substrate.cli.store import StoreOption, store_of
from substrate_identity import IdentityError, Key, save_key

app = typer.Typer(help="Make a key that the broker never sees, or rotate the broker's own.")


@app.command()
def new(file: Annotated[Path, typer.Argument(help="Where to write the key.")]) -> None:
    """Write a new key and print its DID, which an operator enrols with `substrate agent add NAME --did DID`."""
    key = Key.generate()
    try:
        save_key(key, file)
    except IdentityError as error:
        raise SubstrateError(Reason.BAD_FILE, str(error)) from None
    say(key.did)


@app.command()
def show(file: Annotated[Path, typer.Argument(help="A key file.")]) -> None:
    """Print a key's DID."""
    say(read_key(file).did)


@app.command()
def rotate_broker(
    store: StoreOption = None,
    home: HomeOption = None,
    json: JsonOption = False,
) -> None:
    """Give the broker a new key and DID, by a signed hand-over in its ledger. Every node must be stopped."""
    from substrate.daemon.rotation import rotate  # late, so that other commands never load a database driver

    place = Home.find(home)
    done = asyncio.run(rotate(place, store_of(place, store)))
    if json:
        return print_json({"broker": done.successor, "retired": done.broker, "position": done.position})
    say(f"The broker is now {done.successor}.\nEntry {done.position} of its ledger retires {done.broker}.")
    return remark(
        f"Copy {place.broker_key} to every other node, and start them. Give the new DID to whoever pins the old.\n"
        f"Only backups from before now need {place.retired_broker_key(done.broker)}. Take a new one."
    )
