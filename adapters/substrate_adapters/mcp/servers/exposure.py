"""Notices a server that is handed the folder with the broker's keys."""

import os.path
from pathlib import Path

from substrate_adapters.mcp.servers.server import Command


def exposure_warnings(command: Command, home: Path) -> list[str]:
    home = home.resolve()
    return [
        f"The argument {arg} contains the broker's home, {home}, so an agent that may call this server could read "
        "the keys or rewrite the config. Give it a narrower path, or confine it with `user` or `launcher`."
        for arg in command.args
        if any(home.is_relative_to(path) or home / "keys" == path for path in _paths_in(arg, command.cwd))
    ]


def _paths_in(arg: str, cwd: Path) -> list[Path]:
    readings = {arg, arg.partition("=")[2]} - {""}
    # Unlike Path's own methods, these do not raise for an unknown user or a loop of links.
    return [Path(os.path.realpath(cwd / os.path.expanduser(text))) for text in readings if "\0" not in text]  # noqa: PTH111
