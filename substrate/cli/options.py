"""The options that say which broker a command speaks to, and as whom."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import typer

from substrate.base.home import Home
from substrate.cli.session import Session

_PANEL = "Connection"
HomeOption = Annotated[
    Path | None,
    typer.Option("--home", metavar="DIR", help="The broker's folder. Default: $SUBSTRATE_HOME or ~/.substrate."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print data only, as JSON.")]
_NO_DEFAULT_AGENT = {
    "agent_": Annotated[
        str | None, typer.Option("--as", metavar="NAME", help="Act as this agent.", rich_help_panel=_PANEL)
    ]
}
_OPTIONS: dict[str, Any] = {
    "agent_": Annotated[
        str | None,
        typer.Option("--as", metavar="NAME", help="Act as this agent. Default: operator.", rich_help_panel=_PANEL),
    ],
    "home_": HomeOption,
    "url_": Annotated[
        str | None,
        typer.Option("--url", metavar="URL", help="HOST:PORT, or grpcs://HOST:PORT for TLS.", rich_help_panel=_PANEL),
    ],
    "key_": Annotated[
        Path | None, typer.Option("--key", metavar="FILE", help="Sign with this key.", rich_help_panel=_PANEL)
    ],
    "ca_": Annotated[
        Path | None, typer.Option("--ca", metavar="FILE", help="Trust this certificate.", rich_help_panel=_PANEL)
    ],
    "json_": Annotated[bool | None, typer.Option("--json", help="Print data only, as JSON.")],
}


def with_session(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the shared options, gathered into its first parameter.

    One whose help says "Needs --as" refuses to act as the operator by omission, so it is shown no such default.
    """
    options = _OPTIONS | _NO_DEFAULT_AGENT if "Needs --as" in (command.__doc__ or "") else _OPTIONS
    hints = get_type_hints(command, include_extras=True)
    _, *own = inspect.signature(command).parameters.values()
    parameters = [parameter.replace(annotation=hints[parameter.name]) for parameter in own] + [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in options.items()
    ]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        shared = {name.rstrip("_"): arguments.pop(name) for name in _OPTIONS}
        session = Session(Home.find(shared.pop("home")), bool(shared.pop("json")), **shared)
        try:
            command(session, **arguments)
        finally:
            session.close()

    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
