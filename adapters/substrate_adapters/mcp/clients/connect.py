"""`substrate connect`: the lines that lead a client to the broker."""

import json
import re
from pathlib import Path
from typing import Annotated

import typer

from substrate.adapter import JsonObject, Reason, Session, SubstrateError, load_config, remark, say, with_session
from substrate_adapters.mcp.clients import dialects
from substrate_adapters.mcp.clients.dialects import CODEX, DIALECTS, Dialect
from substrate_adapters.mcp.clients.pointers import http_pointer, stdio_pointer


@with_session
def connect(
    session: Session,
    client: Annotated[str, typer.Argument(metavar="CLIENT", help=", ".join(DIALECTS) + ".")],
    server: Annotated[
        str | None, typer.Option(metavar="PROVIDER", help="Only this server, with its tools' own names.")
    ] = None,
    http: Annotated[bool, typer.Option("--http", help="By URL and token, as for a client on another machine.")] = False,
) -> None:
    """Print the lines that let an MCP client use the broker. Needs --as NAME."""
    dialect, agent = dialects.named(client), session.agent
    if agent is None:
        raise SubstrateError(Reason.BAD_USAGE, f"Say which agent {dialect.title} acts as: --as NAME.")
    pointer, advice = (_by_url if http else _by_command)(session, dialect, agent, server)
    snippet: JsonObject = {str(dialect.roots[0][0]): {server or "substrate": pointer}}
    if dialect is CODEX and not session.json:
        import tomlkit

        say(tomlkit.dumps(snippet).strip())
    else:
        say(json.dumps(snippet, indent=2, ensure_ascii=False))
    if not session.json:
        remark(f"\nAdd this to {dialect.usual_file}, and restart {dialect.title}. {advice}")


def _by_command(session: Session, dialect: Dialect, agent: str, server: str | None) -> tuple[JsonObject, str]:
    if session.key is None:
        session.home.key(agent)
    options = ["--home", str(session.home.path), *(["--url", session.url] if session.url else [])]
    for flag, path in (("--key", session.key), ("--ca", session.ca)):
        options += [flag, str(path.absolute())] if path else []
    return stdio_pointer(dialect, agent, server, options), f"It holds no secret: the command signs with {agent}'s key."


def _by_url(session: Session, dialect: Dialect, agent: str, server: str | None) -> tuple[JsonObject, str]:
    if dialect.url_key is None:
        raise SubstrateError(Reason.BAD_USAGE, f"{dialect.title}'s file can only name commands. Leave out --http.")
    # Not SUBSTRATE_TOKEN, which would make every `substrate` command in that shell act as this agent.
    variable = "SUBSTRATE_TOKEN_" + re.sub(r"\W", "_", agent).upper()
    url = f"{_http_url(session)}/mcp" + (f"/{server}" if server else "")
    create = f"substrate token create {agent}"
    if dialect.variables or dialect is CODEX:
        advice = f"Start it with the token in its environment:\n  export {variable}=$({create})"
    else:
        advice = f"It has no variables: replace TOKEN by what `{create}` prints, and keep the file private."
    return http_pointer(dialect, url, variable), advice


def _http_url(session: Session) -> str:
    if session.url and session.url.startswith(("http://", "https://")):
        return session.url.rstrip("/").removesuffix("/mcp")
    said = session.home.announcement()
    if session.url or said is None:
        raise SubstrateError(
            Reason.BAD_USAGE,
            "The broker's HTTP address is not known. Start it with `substrate serve`, or give --url https://HOST:PORT.",
        )
    settings = load_config(Path(said.config)).settings
    if url := settings.public_url or said.http_url:
        return url
    raise SubstrateError(Reason.BROKER_UNREACHABLE, "No broker is running. Start one with `substrate serve`.")
