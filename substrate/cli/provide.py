"""`provide` and `directory`."""

import asyncio
import signal
import sys
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from substrate.base.errors import Reason, SubstrateError
from substrate.base.units import parse_duration
from substrate.cli.arguments import misuse, misusing, pairs
from substrate.cli.options import Commands, argument, option
from substrate.cli.output import Answer, Table
from substrate.cli.session import Session
from substrate.client.asynchronous import AsyncClient

if TYPE_CHECKING:
    from substrate.client.offer import Build

app = Commands()


@app.command()
def provide(
    session: Session,
    target: Annotated[list[str], argument("(FILE.py | -- COMMAND...)", "Python functions, or an MCP server.")],
    concurrency: Annotated[int, option("N", "How many calls it takes at once.", min=1)] = 16,
    drain: Annotated[str, option("30s", "How long running calls get when it is stopped.")] = "30s",
    env: Annotated[list[str] | None, option("--env K=V", "A variable for the command. V may be '${NAME}'.")] = None,
    shared: Annotated[bool, option("--shared", "One process of the command for all callers.")] = False,
) -> None:
    """Serve tools from this machine, under an agent's name and with no open port. Needs --as NAME."""
    from substrate.daemon.logs import set_up_logs

    if not session.has_identity:
        raise misuse("Say which agent provides the tools: --as NAME, --key FILE or SUBSTRATE_TOKEN.")
    with misusing("--drain: {}."):
        timeout = parse_duration(drain)
    # Typer drops the dashes, and they alone tell a server that is a Python script from a file of functions.
    build = _of_command(target, env or [], session, shared) if "--" in sys.argv else _of_file(target, env or [])
    set_up_logs("json" if session.json else "text", "info")

    def ready(tools: list[str]) -> None:
        sentence = f"Providing {', '.join(tools) or 'no tools yet'}. Ctrl-C stops."
        session.show(Answer({"tools": tools}, sentence, line=True))

    async def serve() -> None:
        async with AsyncClient(
            session.agent, home=session.home.path, url=session.url, key=session.key, ca=session.ca
        ) as client:
            await client.provide_from(build, concurrency=concurrency, drain=timeout, on_ready=ready)

    asyncio.run(_until_signalled(serve()))


@app.command()
def directory(
    session: Session,
    name: Annotated[str, argument("[PATTERN]", "A glob of agents' names.")] = "*",
    online: Annotated[bool, option("--online", "Only those that are connected.")] = False,
) -> Answer:
    """List the agents that you can reach: who is online, and what each offers."""
    agents = session.ask("substrate.directory", name=name, online=online or None)["agents"]
    empty = "No agent that you have a right to fits that."
    return Answer(agents, Table(["agent", "state", "instances", "tools", "did"], map(_row, agents), empty))


def _row(agent: dict[str, Any]) -> list[object]:
    tools = "\n".join(tool["name"] for tool in agent["tools"])
    return [agent["name"], "online" if agent["online"] else "offline", agent["instances"] or None, tools, agent["did"]]


def _of_file(words: list[str], env: list[str]) -> "Build":
    if len(words) > 1 or not words[0].endswith(".py"):
        raise misuse("Give one Python file of functions, or put -- in front of an MCP server's command.")
    if env:
        raise misuse("--env is for a command. Functions run in this process, and have its environment.")
    return partial(_source("file"), Path(words[0]).absolute())


def _of_command(words: list[str], env: list[str], session: Session, shared: bool) -> "Build":
    variables = pairs(env, "=", "--env NAME=value")
    return partial(_source("command"), words, variables, home=session.home, key=session.key, shared=shared)


def _source(kind: str) -> Any:
    from substrate.base.installed import installed

    for entry in installed("provide"):
        if entry.name == kind:
            return entry.load()
    raise SubstrateError(Reason.CANNOT_START, f"No adapter provides from a {kind}. Install substrate-broker again.")


async def _until_signalled(work: Awaitable[None]) -> None:
    """The first signal lets running calls finish, and another stops waiting for them."""
    task = asyncio.ensure_future(work)
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with suppress(asyncio.CancelledError):
        await task
