"""`substrate wrap`: put a server behind the broker without opening an editor."""

from pathlib import Path
from typing import Annotated

from substrate.adapter import JsonObject
from substrate.cli.arguments import misuse, pairs
from substrate.cli.edits import add_provider
from substrate.cli.options import Commands, argument, option
from substrate.cli.output import Answer
from substrate.cli.session import Session
from substrate_adapters.mcp.bridge.command import stdio
from substrate_adapters.mcp.clients.commands import connect, import_file
from substrate_adapters.mcp.oauth.commands import login, logout
from substrate_adapters.mcp.servers.entry import SECTION

app = Commands()
app.command("import")(import_file)
app.command()(connect)
app.command()(login)
app.command()(logout)
app.command()(stdio)


@app.command()
def wrap(
    session: Session,
    name: Annotated[str, argument("NAME", "Its tools will be called NAME.TOOL.")],
    target: Annotated[list[str], argument("(-- COMMAND... | URL)", "How to reach the server.")],
    env: Annotated[list[str] | None, option("--env K=V", "A variable for the command. V may be '${NAME}'.")] = None,
    header: Annotated[list[str] | None, option("--header 'K: V'", "A header for the URL. V may be '${NAME}'.")] = None,
    shared: Annotated[bool, option("--shared", "One process or session for all agents.")] = False,
    replace: Annotated[bool, option("--replace", "Overwrite a server of the same name.")] = False,
) -> Answer:
    """Add an MCP server to the config, and start it."""
    entry = _entry(target, env or [], header or []) | ({"isolation": "shared"} if shared else {})
    return add_provider(session, SECTION, name, entry, replace=replace)


def _entry(target: list[str], env: list[str], headers: list[str]) -> JsonObject:
    first, *args = target
    if first.lower().startswith(("http://", "https://")):
        if args or env:
            raise misuse("A URL takes neither arguments nor --env. Credentials go in --header.")
        entry: JsonObject = {"url": first, "headers": pairs(headers, ":", "--header 'Name: value'")}
    else:
        if headers:
            raise misuse("--header is for a URL. Give a command its credentials with --env.")
        entry = {
            "command": str(Path(first).absolute()) if "/" in first and first[0] not in "~$" else first,
            "args": args,
            "env": pairs(env, "=", "--env NAME=value"),
            # There is no telling which words are paths, so the command runs where they were typed.
            "cwd": str(Path.cwd()) if args or env else None,
        }
    return {key: value for key, value in entry.items() if value}
