"""`substrate config`. `check` and `schema` need no broker."""

import difflib
import io
import json
import os
from pathlib import Path
from typing import Annotated

import typer

from substrate.base import textfile
from substrate.base.errors import Reason, SubstrateError
from substrate.base.home import Home
from substrate.base.printable import remark
from substrate.base.strictjson import JsonObject
from substrate.cli.options import STORE_VARIABLE, ClientOption, Commands, HomeOption, argument, option
from substrate.cli.output import Answer, Remark, Table, View
from substrate.cli.session import Session

app = Commands(help="Check a config file, and look back at those that were loaded.")

_Version = Annotated[int | None, argument("[VERSION]", "As `history` numbers them.", min=1)]


@app.command()
def check(
    file: Annotated[Path | None, typer.Argument(help="Default: substrate.yaml in the home.")] = None,
    client: ClientOption = None,
    home: HomeOption = None,
) -> View:
    """Check a config, or an MCP client's file, without starting anything."""
    from substrate.cli.doctor.config import foreseen
    from substrate.daemon.config import parse_config, review_included
    from substrate.kernel.adapter import installed_adapters

    path = (file or Home.find(home).config).absolute()
    config = parse_config(textfile.read_bytes(path), path, client)
    for adapter in installed_adapters():
        adapter.check(config)
    unmatched = foreseen(config, Home.find(home), os.environ.get(STORE_VARIABLE))
    for name in unmatched:
        if not name.fatal:
            remark(f"warning: {name.message}")
    if faults := [name.message for name in unmatched if name.fatal]:
        raise SubstrateError(Reason.BAD_CONFIG, "\n".join(faults))
    return [
        (f"Read {included.source.path} as the file of {included.owner}." for included in config.included),
        (Remark(f"warning: {note}") for note in (*config.warnings, *review_included(config, Home.find(home)))),
        f"{config.source.path} is valid. Its hash is {config.hash}.",
    ]


@app.command()
def schema() -> View:
    """Print the config's JSON Schema, for editors."""
    from substrate.daemon.config import config_schema

    return json.dumps(config_schema(), indent=2)


@app.command()
def history(session: Session, limit: Annotated[int, option("--limit -n", "The latest N.", min=1)] = 50) -> Answer:
    """List the configs that were loaded, oldest first, with who loaded each and what changed."""
    loads = session.listing("admin.config_history", "loads", limit, limit=min(limit, 200))
    rows = (
        [load["version"], load["time"], _loader(load), load["config_hash"][:12], ", ".join(load["changed"])]
        for load in reversed(loads)
    )
    return Answer(loads[::-1], Table(["version", "time", "by", "hash", "changed"], rows, "No config has been loaded."))


@app.command()
def show(session: Session, version: _Version = None) -> Answer:
    """Print a config that was loaded, by default the last, without its secrets."""
    kept = session.ask("admin.config_get", version=version)
    return Answer(kept, f"# {_title(kept)}", _lines(kept["config"]))


@app.command()
def diff(
    session: Session,
    a: Annotated[int | None, argument("[A]", "Default: the one before the last.", min=1)] = None,
    b: Annotated[int | None, argument("[B]", "Default: the last.", min=1)] = None,
) -> Answer:
    """Show what changed between two versions. A secret shows only whether it changed."""
    new = session.ask("admin.config_get", version=b)
    old = session.ask("admin.config_get", version=a or max(new["version"] - 1, 1))
    lines = list(
        difflib.unified_diff(_lines(old["config"]), _lines(new["config"]), _title(old), _title(new), n=5, lineterm="")
    )
    if not a and new["version"] == 1:
        unchanged = "Only one config has been loaded. `substrate config show` prints it."
    else:
        unchanged = f"Versions {old['version']} and {new['version']} say the same."
    return Answer({"from": old, "to": new, "diff": lines}, lines or Remark(unchanged))


def _loader(load: JsonObject) -> str:
    return str(load["agent"] or f"({load['how']} on {load['host']})")


def _title(kept: JsonObject) -> str:
    return f"version {kept['version']}, {kept['time']}, {_loader(kept)}"


def _lines(config: JsonObject) -> list[str]:
    """As YAML with sorted keys, so that a key that has only moved is no change."""
    from ruamel.yaml import YAML

    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width = False, 4096
    yaml.dump(config, text)
    return text.getvalue().splitlines() if config else []
