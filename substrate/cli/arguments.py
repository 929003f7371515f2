"""Values that commands are given, read from the argument itself, a file or standard input."""

import json
import sys
from pathlib import Path
from typing import Any

from substrate.base import strictjson, textfile
from substrate.base.errors import Reason, SubstrateError
from substrate.base.units import parse_duration
from substrate_identity import Grant, IdentityError
from substrate_identity.grants import PREFIX


def duration(text: str | None, flag: str) -> float | None:
    try:
        return None if text is None else parse_duration(text)
    except ValueError as error:
        raise SubstrateError(Reason.BAD_USAGE, f"{flag}: {error}.") from None


def read_given(given: str, *, files: bool = True, exact: bool = False) -> tuple[str, str]:
    """Where an argument's text comes from, and the text: standard input for `-`, a file for `@FILE`, or itself.

    `exact` is for text that is itself the value. Any other is about to be parsed, and is read as a saved file is.
    """
    decode = textfile.verbatim if exact else textfile.decode
    if given == "-":
        return "standard input", decode(sys.stdin.buffer.read(), "standard input")
    if files and given.startswith("@"):
        return given[1:], decode(textfile.read_bytes(Path(given[1:]).expanduser()), given[1:])
    try:
        # In an ASCII locale, Python hands over each byte beyond ASCII as a surrogate.
        return "the argument", given.encode(errors="surrogateescape").decode()
    except UnicodeError:
        raise SubstrateError(Reason.BAD_USAGE, "The argument is not UTF-8. Convert it, or use base64.") from None


def read_arguments(given: str, advice: str = """Write the arguments like '{"name": "value"}'.""") -> bytes:
    """The text goes as it was written, so that the broker's strict reading is the only one."""
    source, text = read_given(given)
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
    is_file = given != "-" and not (given.startswith(PREFIX) and len(given) > 255)
    source, text = read_given(f"@{given}" if is_file else given)
    try:
        return Grant.find(text)
    except IdentityError as error:
        raise SubstrateError(Reason.BAD_FILE, f"{source}: {error}") from None
