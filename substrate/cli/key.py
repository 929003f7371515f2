"""`substrate key`. These need no broker."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import Home, read_key
from substrate.cli.options import Commands, HomeOption, JsonOption, StoreOption
from substrate.cli.output import Answer, Remark, View
from substrate.cli.store import store_of
from substrate_identity import IdentityError, Key, save_key

app = Commands(help="Make a key that the broker never sees, or rotate the broker's own.")


@app.command()
def new(file: Annotated[Path, typer.Argument(help="Where to write the key.")]) -> View:
    """Write a new key and print its DID, which an operator enrols with `substrate agent add NAME --did DID`."""
    key = Key.generate()
    try:
        save_key(key, file)
    except IdentityError as error:
        raise SubstrateError(Reason.BAD_FILE, str(error)) from None
    return key.did


@app.command()
def show(file: Annotated[Path, typer.Argument(help="A key file.")]) -> View:
    """Print a key's DID."""
    return read_key(file).did


@app.command()
def rotate_broker(store: StoreOption = None, home: HomeOption = None, json: JsonOption = False) -> Answer:
    """Give the broker a new key and DID, by a signed hand-over in its ledger. Every node must be stopped."""
    from substrate.daemon.rotation import rotate  # late, so that other commands never load a database driver

    place = Home.find(home)
    done = asyncio.run(rotate(place, store_of(place, store)))
    return Answer(
        {"broker": done.successor, "retired": done.broker, "position": done.position},
        f"The broker is now {done.successor}.\nEntry {done.position} of its ledger retires {done.broker}.",
        Remark(
            f"Copy {place.broker_key} to every other node, and start them. Give the new DID to whoever pins the old."
        ),
        Remark(f"Only backups from before now need {place.retired_broker_key(done.broker)}. Take a new one."),
    )
