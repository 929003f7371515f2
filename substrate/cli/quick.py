"""`substrate call` without typer, which with the pydantic that it loads would be a third of the command's time.

Only a plainly correct command line is read here. Help, mistakes and all other commands are typer's.
"""

import os
import sys
from pathlib import Path
from typing import Any

from substrate.base.home import Home
from substrate.cli.making import make_call
from substrate.cli.session import Session

_FLAGS = {"--no-wait": "no_wait", "--json": "json"}
_TEXTS = {
    "--idempotency-key": "idempotency_key",
    "--timeout": "timeout",
    "--grant": "grant",
    "--as": "agent",
    "--url": "url",
}
_PATHS = {"--home": "home", "--key": "key", "--ca": "ca"}


def read(arguments: list[str]) -> dict[str, Any] | None:
    if arguments[:1] != ["call"]:
        return None
    given: dict[str, Any] = dict.fromkeys([*_TEXTS.values(), *_PATHS.values()]) | dict.fromkeys(_FLAGS.values(), False)
    words, positional = iter(arguments[1:]), []
    for word in words:
        option, joined, rest = word.partition("=")
        if word in _FLAGS:
            given[_FLAGS[word]] = True
        elif option in _TEXTS and (value := rest if joined else next(words, "")):
            given[_TEXTS[option]] = value
        elif option in _PATHS and (value := rest if joined else next(words, "")):
            given[_PATHS[option]] = Path(value)
        elif word == "-" or not word.startswith("-"):
            positional.append(word)
        else:
            return None
    if len(positional) not in (1, 2):
        return None
    return given | {"tool": positional[0], "arguments": [*positional, "{}"][1]}


def run(given: dict[str, Any]) -> None:
    """It ends as a typer command does on Ctrl-C, and when its reader has gone."""
    shared = {name: given.pop(name) for name in ("json", "agent", "url", "key", "ca")}
    session = Session(Home.find(given.pop("home")), **shared)
    try:
        try:
            make_call(session, **given)
        finally:
            session.close()
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail too
        sys.exit(1)
