"""`substrate key`. These need no broker."""

from pathlib import Path
from typing import Annotated

import typer

from substrate.cli.output import say
from substrate.errors import Reason, SubstrateError
from substrate.home import read_key
from substrate_identity import IdentityError, Key, save_key

app = typer.Typer(help="Make a key that the broker never sees.")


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
