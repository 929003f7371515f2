"""`substrate connect`: the lines that lead a client to the broker."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from substrate.adapter import Home, JsonObject, Reason, SubstrateError
from substrate.base.names import fit_name
from substrate.cli.arguments import misuse
from substrate.cli.output import Remark, View
from substrate.cli.session import Session
from substrate.client.doors import door_is_off
from substrate.daemon.config import load_config
from substrate_adapters.mcp.clients import dialects
from substrate_adapters.mcp.clients.dialects import CODEX, COPILOT, DIALECTS, Dialect
from substrate_adapters.mcp.clients.pointers import http_pointer, stdio_pointer
from substrate_adapters.mcp.door.app import PATH


def connect(
    session: Session,
    client: Annotated[str, typer.Argument(metavar="CLIENT", help=", ".join(DIALECTS) + ".")],
    server: Annotated[
        str | None, typer.Option(metavar="PROVIDER", help="Only this server, with its tools' own names.")
    ] = None,
    http: Annotated[bool, typer.Option("--http", help="By URL and token, as for a client on another machine.")] = False,
) -> View:
    """Print the lines that let an MCP client use the broker. Needs --as NAME."""
    dialect, agent = dialects.named(client), session.agent
    if agent is None:
        raise misuse(f"Say which agent {dialect.title} acts as: --as NAME.")
    if not session.url and _is_off(session.home):
        raise door_is_off("mcp")
    provider = fit_name(server) if server and server not in ("admin", "substrate") else server
    pointer, advice = (_by_url if http else _by_command)(session, dialect, agent, provider)
    if dialect is COPILOT:
        pointer["tools"] = ["*"]
    snippet: JsonObject = {str(dialect.roots[0][0]): {server or "substrate": pointer}}
    text = json.dumps(snippet, indent=2, ensure_ascii=False)
    if session.json:
        return text
    if dialect is CODEX:
        import tomlkit

        text = tomlkit.dumps(snippet).strip()
    return text, Remark(f"\nAdd this to {dialect.usual_file}, and restart {dialect.title}. {advice}")


def _by_command(session: Session, dialect: Dialect, agent: str, server: str | None) -> tuple[JsonObject, str]:
    if session.key is None:
        session.home.key(agent)
    options = ["--home", str(session.home.path), *(["--url", session.url] if session.url else [])]
    for flag, path in (("--key", session.key), ("--ca", session.ca)):
        options += [flag, str(path.absolute())] if path else []
    return stdio_pointer(dialect, agent, server, options), f"It holds no secret: the command signs with {agent}'s key."


def _by_url(session: Session, dialect: Dialect, agent: str, server: str | None) -> tuple[JsonObject, str]:
    if dialect.url_key is None:
        raise misuse(f"{dialect.title}'s file can only name commands. Leave out --http.")
    # Not SUBSTRATE_TOKEN, which would make every `substrate` command in that shell act as this agent.
    variable = "SUBSTRATE_TOKEN_" + re.sub(r"\W", "_", agent).upper()
    url, caution = _door_url(session)
    create = f"substrate token create {agent}"
    if dialect.variables or dialect is CODEX:
        advice = f"Start it with the token in its environment:\n  export {variable}=$({create})"
    else:
        advice = f"It has no variables: replace TOKEN by what `{create}` prints, and keep the file private."
    return http_pointer(dialect, f"{url}/{server}" if server else url, variable), advice + caution


def _door_url(session: Session) -> tuple[str, str]:
    """The URL, and any caution that goes with it."""
    if session.url and session.url.startswith(("http://", "https://")):
        return session.url.rstrip("/").removesuffix(PATH) + PATH, ""
    said = session.home.announcement()
    if session.url or said is None:
        raise misuse(
            "The broker's HTTP address is not known. Start it with `substrate start`, or give --url https://HOST:PORT.",
        )
    settings = load_config(Path(said.config)).settings
    if settings.public_url:
        own = settings.doors.get("mcp")
        caution = f"\nThe MCP door listens on {own} alone, so {settings.public_url}{PATH} must lead there."
        return settings.public_url + PATH, caution if own else ""
    if said.doors is None:
        raise SubstrateError(Reason.BROKER_UNREACHABLE, "No broker is running. Start one with `substrate start`.")
    return said.doors["mcp"], ""


def _is_off(home: Home) -> bool:
    """In the broker that runs, or else in the config that it last had."""
    said = home.announcement()
    if said and said.doors is not None:
        return "mcp" not in said.doors
    with suppress(SubstrateError):
        return said is not None and load_config(Path(said.config)).settings.doors.get("mcp") == "off"
    return False
