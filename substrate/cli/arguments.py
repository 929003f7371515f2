"""Values as commands are given them: durations, times and pairs, and JSON in an argument, a file or standard input."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from substrate.base import strictjson, textfile
from substrate.base.errors import Reason, SubstrateError
from substrate.base.units import parse_duration
from substrate_identity import Grant, IdentityError
from substrate_identity.grants import PREFIX

WHEN_HELP = "A time such as 2026-03-01T09:00 (UTC unless it has an offset), or an age such as 15m."


def misuse(message: str) -> SubstrateError:
    return SubstrateError(Reason.BAD_USAGE, message)


@contextmanager
def misusing(form: str = "{}") -> Iterator[None]:
    """A ValueError in the block is the user's mistake. Its text takes the place of the {} in `form`."""
    try:
        yield
    except ValueError as error:
        raise misuse(form.format(error)) from None


def duration(text: str | None, flag: str) -> float | None:
    with misusing(f"{flag}: {{}}."):
        return None if text is None else parse_duration(text)


def seconds(text: str | None, flag: str) -> float | None:
    """A duration that may also be zero, which is the same as none."""
    return None if text in ("0", "0s", "0ms") else duration(text, flag)


def parse_moment(option: str, text: str | None) -> str | None:
    if text is None:
        return None
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).isoformat()
    if not text.strip().isdigit():  # A bare number could be a year, an age or a Unix time.
        with suppress(ValueError):
            return (datetime.now(UTC) - timedelta(seconds=parse_duration(text))).isoformat()
    raise misuse(f"{option} cannot be {text!r}. {WHEN_HELP}")


def pairs(given: Iterable[str] | None, separator: str, form: str) -> dict[str, str]:
    split = [text.partition(separator) for text in given or ()]
    if not all(name.strip() and found for name, found, _ in split):
        raise misuse(f"Write it like {form}.")
    return {name.strip(): value.strip() if separator == ":" else value for name, _, value in split}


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
        raise misuse("The argument is not UTF-8. Convert it, or use base64.") from None


def read_arguments(given: str, advice: str = """Write the arguments like '{"name": "value"}'.""") -> bytes:
    """The text goes as it was written, so that the broker's strict reading is the only one."""
    source, text = read_given(given)
    try:
        json.loads(text, parse_int=len)
        return text.strip().encode()
    except RecursionError:
        return text.encode()  # the broker names its limit
    except ValueError as error:
        raise misuse(f"{source} is not JSON: {error}. {advice}") from None


def read_value(given: str | None) -> Any:
    if given is None:
        return None
    with misusing("That is not valid JSON: {}."):
        text = read_arguments(given, """Write an object like '{"name": "value"}', and text like '"some text"'.""")
        return strictjson.parse(text, max_depth=strictjson.DEEPEST)


def read_grant(given: str) -> Grant:
    is_file = given != "-" and not (given.startswith(PREFIX) and len(given) > 255)
    source, text = read_given(f"@{given}" if is_file else given)
    try:
        return Grant.find(text)
    except IdentityError as error:
        raise SubstrateError(Reason.BAD_FILE, f"{source}: {error}") from None
