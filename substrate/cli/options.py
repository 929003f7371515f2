"""Makes a function into a command, with the options that say which broker it speaks to, and as whom."""

import functools
import inspect
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated, Any

import typer

from substrate.base.home import Home
from substrate.cli.output import Answer, View, show
from substrate.cli.session import Session

STORE_VARIABLE = "SUBSTRATE_STORE"


def option(spelling: str, help: str, **settings: Any) -> Any:
    """`spelling` is as the help shows it, such as `--limit -n N`. With no name, it takes that of its parameter."""
    names = [word for word in spelling.split() if word.startswith("-")]
    metavar = " ".join(spelling.split()[len(names) :]) or None
    return typer.Option(*names, metavar=metavar, help=help, **settings)


def argument(metavar: str, help: str, **settings: Any) -> Any:
    return typer.Argument(metavar=metavar, help=help, **settings)


HomeOption = Annotated[
    Path | None, option("--home DIR", "The broker's folder. Default: $SUBSTRATE_HOME or ~/.substrate.")
]
JsonOption = Annotated[bool, option("--json", "Print data only, as JSON.")]
StoreOption = Annotated[str | None, option("--store URL", f"Default: ${STORE_VARIABLE}, or the home's store.")]
ClientOption = Annotated[str | None, option("NAME", "Whose file it is, such as cursor. Default: detected.")]
OutputOption = Annotated[Path | None, option("--output -o FILE", "Write to this file.")]


class Commands(typer.Typer):
    """A group of commands, each of which is a function as `as_command` takes it."""

    def command(self, name: str | None = None, **settings: Any) -> Callable[[Any], Any]:
        register = super().command(name, **settings)
        return lambda function: register(as_command(function))


def as_command(function: Callable[..., Answer | View]) -> Callable[..., None]:
    """Have what a function returns shown. A first parameter `session` stands for the shared options.

    A command that streams gives each answer to `session.show` as it comes.
    """
    own = inspect.signature(function, eval_str=True).parameters
    shared = _shared_options(function.__doc__ or "") if "session" in own else {}
    parameters = [parameter for name, parameter in own.items() if name != "session"]
    parameters += [
        inspect.Parameter(f"{name}_", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in shared.items()
    ]

    @functools.wraps(function)
    def run(**arguments: Any) -> None:
        given = {name: arguments.pop(f"{name}_") for name in shared}
        as_json = bool(given.pop("json", None) or arguments.get("json"))
        with ExitStack() as stack:
            if shared:
                session = Session(Home.find(given.pop("home")), as_json, **given)
                arguments["session"] = stack.enter_context(closing(session))
            answer = function(**arguments)
            show(answer, as_json=as_json)
        if isinstance(answer, Answer) and answer.failed:
            raise typer.Exit(1)

    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _shared_options(help: str) -> dict[str, Any]:
    """A command whose help says "Needs --as" refuses to act as the operator by omission, and shows no such default."""
    remote = functools.partial(option, rich_help_panel="Connection")
    default = "" if "Needs --as" in help else " Default: operator."
    return {
        "agent": Annotated[str | None, remote("--as NAME", f"Act as this agent.{default}")],
        "home": HomeOption,
        "url": Annotated[str | None, remote("--url URL", "HOST:PORT, or grpcs://HOST:PORT for TLS.")],
        "key": Annotated[Path | None, remote("--key FILE", "Sign with this key.")],
        "ca": Annotated[Path | None, remote("--ca FILE", "Trust this certificate.")],
        "json": Annotated[bool | None, option("--json", "Print data only, as JSON.")],
    }
