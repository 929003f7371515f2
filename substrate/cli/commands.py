"""Finds the command that was asked for, and loads only that."""

from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

from substrate.version import __version__

# Each command's module, in the order of the help. A module with no command of that name is a group.
_COMMANDS = {
    "demo": "tour",
    "serve": "daemon",
    "start": "background",
    "stop": "background",
    "service": "service",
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
    from substrate.base.installed import installed

    groups = (typer.main.get_group(entry.load()) for entry in installed("commands"))
    return {name: command for group in groups for name, command in group.commands.items()}


app = typer.Typer(cls=_LazyGroup, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback(invoke_without_command=True)
def _root(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    """A broker that gives AI agents signed identities and lets them reach each other and their tools."""
    if version:
        print(f"substrate {__version__}")
        raise typer.Exit
