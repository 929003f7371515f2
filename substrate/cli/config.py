"""`substrate config`. These need no broker."""

import json
from pathlib import Path
from typing import Annotated

import typer

from substrate.cli.output import say
from substrate.cli.session import HomeOption
from substrate.home import Home

app = typer.Typer(help="Check a config file.")


@app.command()
def check(
    file: Annotated[Path | None, typer.Argument(help="Default: substrate.yaml in the home.")] = None,
    home: HomeOption = None,
) -> None:
    """Check a config's keys and values without starting anything."""
    from substrate.config.load import load_config

    config = load_config((file or Home.find(home).config).absolute())
    say(f"{config.source.path} is valid. Its hash is {config.hash}.")


@app.command()
def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    from substrate.config.load import config_schema

    print(json.dumps(config_schema(), indent=2))
