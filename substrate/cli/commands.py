"""Finds the command that was asked for, loads only that, and turns its errors into a sentence and an exit status."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperGroup

from substrate.base.errors import Reason, SubstrateError
from substrate.cli.output import Answer, escape_what_the_locale_lacks, show
from substrate.version import __version__

# Each command's module, in the order of the help. A module with no command of that name is a group.
_COMMANDS = {
    "demo": "demo",
    **dict.fromkeys(("serve", "start", "stop"), "broker"),
    "service": "service",
    **dict.fromkeys(("status", "reload"), "broker"),
    "doctor": "doctor",
    "console": "broker",
    **dict.fromkeys(("tools", "call"), "tools"),
    **{name: name for name in ("calls", "trace", "memory")},
    **dict.fromkeys(("provide", "directory"), "provide"),
    **dict.fromkeys(("send", "receive", "publish", "subscribe", "unsubscribe"), "mail"),
    **{name: name for name in ("mail", "conversation", "protocol", "workflow")},
    **dict.fromkeys(("approvals", "approve", "deny"), "approvals"),
    **{name: name for name in ("usage", "agent", "group", "token", "grant", "key", "provider", "pins")},
    **{name: name for name in ("audit", "store", "policy", "config")},
}


class _PlainValues:
    """Stands in for typer's converter, which loads pydantic and so would make `substrate call` a third slower.

    It answers for a value that needs no converting or checking, and leaves any other to typer.
    """

    @classmethod
    def serve(cls, parameters: list[Any]) -> None:
        for parameter in parameters:
            parameter.get_runtime_param = cls

    def coerce(self, value: Any, param: Any, ctx: Any) -> Any:
        kind = param.type_descriptor.annotation
        if param.nargs == 1 and not param.multiple:
            if value is None or (kind in (str, bool) and type(value) is kind):
                return value
            if kind is Path and os.access(value, os.R_OK):
                return Path(value)
        return type(param).get_runtime_param(param).coerce(value, param=param, ctx=ctx)


class _LazyGroup(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _PlainValues.serve(self.get_params(ctx))
        return super().parse_args(ctx, args)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        _PlainValues.serve(command.get_params(ctx) if command else [])
        return name, command, rest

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
    from substrate.base.installed import installed

    groups = (typer.main.get_group(entry.load()) for entry in installed("commands"))
    return {name: command for group in groups for name, command in group.commands.items()}


app = typer.Typer(cls=_LazyGroup, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback(invoke_without_command=True)
def _root(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    """A broker that gives AI agents signed identities and lets them reach each other and their tools."""
    if version:
        show(f"substrate {__version__}")
        raise typer.Exit


def run(arguments: list[str]) -> None:
    escape_what_the_locale_lacks()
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
    show(Answer({"error": error.to_json()}, alerts=[f"error: {error.message} [{error.reason}]"]), as_json=as_json)
    sys.exit(2 if error.reason in (Reason.BAD_USAGE, Reason.BAD_CONFIG, Reason.BAD_FILE) else 1)
