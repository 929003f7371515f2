"""Finds the command that was asked for, loads only that, and turns its errors into a sentence and an exit status."""

import os
import sys
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

from substrate.cli.output import print_json, remark
from substrate.errors import Reason, SubstrateError
from substrate.version import __version__

# Each command's module, in the order of the help. A module with no command of that name is a group.
_COMMANDS = {
    "demo": "tour",
    "serve": "daemon",
    "status": "daemon",
    "reload": "daemon",
    "doctor": "doctor",
    "console": "console",
    "tools": "calling",
    "call": "calling",
    "calls": "calls",
    "trace": "trace",
    "memory": "memory",
    "provide": "providing",
    "directory": "providing",
    "send": "mail",
    "receive": "mail",
    "publish": "topic",
    "subscribe": "topic",
    "unsubscribe": "topic",
    "mail": "mail",
    "conversation": "conversation",
    "protocol": "protocol",
    "workflow": "workflow",
    "approvals": "deciding",
    "approve": "deciding",
    "deny": "deciding",
    "usage": "usage",
    "agent": "agent",
    "group": "group",
    "token": "token",
    "grant": "grant",
    "key": "key",
    "provider": "provider",
    "pins": "pins",
    "audit": "audit",
    "store": "store",
    "policy": "policy",
    "config": "config",
}
_SHARED_OPTIONS = {"--as": 1, "--home": 1, "--url": 1, "--key": 1, "--ca": 1, "--json": 0}
_USAGE_REASONS = (Reason.BAD_USAGE, Reason.BAD_CONFIG, Reason.BAD_FILE)


class _LazyGroup(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return [*_COMMANDS, *_adapters_commands()]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in _COMMANDS:
            # Typer suggests a near miss from `commands`.
            self.commands = dict.fromkeys(_COMMANDS) | (found := _adapters_commands())  # type: ignore[assignment]
            return found.get(cmd_name)
        group = typer.main.get_group(import_module(f"substrate.cli.{_COMMANDS[cmd_name]}").app)
        if cmd_name in group.commands:
            return group.commands[cmd_name]
        group.commands = {
            name: one for name, one in group.commands.items() if _COMMANDS.get(name) != _COMMANDS[cmd_name]
        }
        group.name, group.no_args_is_help = cmd_name, not group.invoke_without_command
        return group


def _adapters_commands() -> dict[str, Any]:
    from importlib.metadata import entry_points

    groups = (typer.main.get_group(entry.load()) for entry in entry_points(group="substrate.commands"))
    return {name: command for group in groups for name, command in group.commands.items()}


app = typer.Typer(cls=_LazyGroup, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback(invoke_without_command=True)
def _root(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    """A broker that gives AI agents signed identities and lets them reach each other and their tools."""
    if version:
        print(f"substrate {__version__}")
        raise typer.Exit


def main() -> None:
    # Set before gRPC loads. It would otherwise write its own notes to the terminal, and guard each fork for nothing.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    arguments = _with_shared_options_last(sys.argv[1:])
    try:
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


def _with_shared_options_last(arguments: list[str]) -> list[str]:
    """Lets `substrate --as bob call ...` mean `substrate call ... --as bob`."""
    count = 0
    while count < len(arguments) and (option := arguments[count].partition("="))[0] in _SHARED_OPTIONS:
        count += 1 if option[1] else 1 + _SHARED_OPTIONS[option[0]]
    rest = arguments[count:]
    end = rest.index("--") if "--" in rest else len(rest)
    return [*rest[:end], *arguments[:count], *rest[end:]]
