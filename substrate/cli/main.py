"""The program's entry point. It imports nothing until it knows which command is wanted."""

import gc
import os
import sys

_SHARED_OPTIONS = {"--as": 1, "--home": 1, "--url": 1, "--key": 1, "--ca": 1, "--json": 0}


def main() -> None:
    arguments = _with_shared_options_last(sys.argv[1:])
    if arguments[:1] == ["stdio"]:  # before anything is added to the environment, which it hands over
        from substrate.doors.relay.command import relay_if_local

        relay_if_local(arguments)
    _leave_ascii()
    # Set before gRPC loads. It would otherwise write its own notes to the terminal, and guard each fork for nothing.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    if arguments[:1] != ["serve"]:
        gc.set_threshold(100_000)  # loading modules makes no garbage, and looking for it takes a tenth of a call's time
    from substrate.cli.commands import run

    run(arguments)


def _leave_ascii() -> None:
    """Starts again in Python's UTF-8 mode, without which no argument, path or variable could have an accent."""
    if sys.getfilesystemencoding() == "ascii" and "utf8" not in sys._xoptions:
        os.environ.setdefault("PYTHONIOENCODING", "ascii:surrogateescape")  # the terminal stays what it is
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


def _with_shared_options_last(arguments: list[str]) -> list[str]:
    """Lets `substrate --as bob call ...` mean `substrate call ... --as bob`."""
    count = 0
    while count < len(arguments) and (option := arguments[count].partition("="))[0] in _SHARED_OPTIONS:
        count += 1 if option[1] else 1 + _SHARED_OPTIONS[option[0]]
    rest = arguments[count:]
    end = rest.index("--") if "--" in rest else len(rest)
    return [*rest[:end], *arguments[:count], *rest[end:]]
