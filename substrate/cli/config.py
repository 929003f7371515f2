"""`substrate config`. These need no broker."""

import json
from pathlib import Path
from typing import Annotated

import typer

from substrate import textfile
from substrate.cli.output import remark, say
from substrate.cli.session import HomeOption
from substrate.home import Home

app = typer.Typer(help="Check a config file.")


@app.command()
def check(
    file: Annotated[Path | None, typer.Argument(help="Default: substrate.yaml in the home.")] = None,
    client: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose file it is, such as cursor. Default: detected.")
    ] = None,
    home: HomeOption = None,
) -> None:
    """Check a config, or an MCP client's file, without starting anything."""
    from substrate.config.load import parse_config, review_included
    from substrate.providers.adapters import installed_adapters

    path = (file or Home.find(home).config).absolute()
    config = parse_config(textfile.read_bytes(path), path, client)
    for adapter in installed_adapters():
        adapter.check(config)
    for included in config.included:
        say(f"Read {included.source.path} as the file of {included.owner}.")
    for note in review_included(config, Home.find(home)):
        remark(f"warning: {note}")
    say(f"{config.source.path} is valid. Its hash is {config.hash}.")


@app.command()
def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    from substrate.config.load import config_schema

    print(json.dumps(config_schema(), indent=2))
