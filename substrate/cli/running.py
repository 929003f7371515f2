"""Runs a command, and turns its errors into a sentence and an exit status."""

import os
import sys

from substrate.base.errors import Reason, SubstrateError
from substrate.cli import quick
from substrate.cli.output import escape_what_the_locale_lacks, print_json, remark

_USAGE_REASONS = (Reason.BAD_USAGE, Reason.BAD_CONFIG, Reason.BAD_FILE)


def run(arguments: list[str]) -> None:
    escape_what_the_locale_lacks()
    try:
        if plain := quick.read(arguments):
            quick.run(plain)
        else:
            from substrate.cli.commands import app

            app(arguments, prog_name="substrate")
    except SubstrateError as error:
        _fail(error, as_json="--json" in arguments)
    except Exception as error:
        if os.environ.get("SUBSTRATE_DEBUG"):
            raise
        advice = "" if isinstance(error, OSError) else " This is a bug; SUBSTRATE_DEBUG=1 shows where."
        _fail(SubstrateError(Reason.INTERNAL, f"{type(error).__name__}: {error}.{advice}"), as_json=False)


def _fail(error: SubstrateError, *, as_json: bool) -> None:
    if as_json:
        print_json({"error": error.to_json()})
    remark(f"error: {error.message} [{error.reason}]")
    sys.exit(2 if error.reason in _USAGE_REASONS else 1)
