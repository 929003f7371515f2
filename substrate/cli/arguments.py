"""Values that commands are given, read from the argument itself, a file or standard input."""

import json
import sys
from pathlib import Path
from typing import Any

from substrate import strictjson, textfile
from substrate.errors import Reason, SubstrateError
from substrate.units import parse_duration
from substrate_identity import Grant, IdentityError
from substrate_identity.grants import PREFIX


def duration(text: str | None, flag: str) -> float | None:
    try:
        return None if text is None else parse_duration(text)
    except ValueError as error:
        raise SubstrateError(Reason.BAD_USAGE, f"{flag}: {error}.") from None


def read_arguments(given: str, advice: str = """Write the arguments like '{"name": "value"}'.""") -> bytes:
    """The text goes as it was written, so that the broker's strict reading is the only one."""
    if given == "-":
        source, text = "standard input", textfile.decode(sys.stdin.buffer.read(), "standard input")
    elif given.startswith("@"):
        source, text = given[1:], textfile.read_text(Path(given[1:]).expanduser())
    else:
        source, text = "the argument", given
    try:
        json.loads(text, parse_int=len)
        return text.strip().encode()
    except RecursionError:
        return text.encode()  # the broker names its limit
    except ValueError as error:
        raise SubstrateError(Reason.BAD_USAGE, f"{source} is not JSON: {error}. {advice}") from None


def read_value(given: str | None) -> Any:
    if given is None:
        return None
    try:
        text = read_arguments(given, """Write an object like '{"name": "value"}', and text like '"some text"'.""")
        return strictjson.parse(text, max_depth=strictjson.DEEPEST)
    except ValueError as error:
        raise SubstrateError(Reason.BAD_USAGE, f"That is not valid JSON: {error}.") from None


def read_grant(given: str) -> Grant:
    if given == "-":
        source, text = "standard input", textfile.decode(sys.stdin.buffer.read(), "standard input")
    elif given.startswith(PREFIX) and len(given) > 255:
        source, text = "the argument", given
    else:
        source, text = given, textfile.read_text(Path(given).expanduser())
    try:
        return Grant.find(text)
    except IdentityError as error:
        raise SubstrateError(Reason.BAD_FILE, f"{source}: {error}") from None
