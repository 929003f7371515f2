"""`substrate login` and `substrate logout`."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from subprocess import DEVNULL, PIPE, Popen
from typing import Annotated
from urllib.parse import parse_qs, urlsplit

import typer

from substrate.adapter import JsonObject, SubstrateError, __version__
from substrate.base import strictjson
from substrate.base.names import fit_name
from substrate.base.network.url import Url
from substrate.base.printable import remark
from substrate.cli.options import argument, option
from substrate.cli.output import Answer, Remark, View, open_in_browser, plural
from substrate.cli.session import Session
from substrate.daemon.config import config_path, load_config
from substrate_adapters.mcp.oauth.flow import seal
from substrate_adapters.mcp.oauth.redirect import Listener, wait_for_redirect
from substrate_adapters.mcp.servers.entry import SECTION
from substrate_adapters.mcp.servers.workspace import takes_workspace

_HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "substrate", "version": __version__},
}


@contextmanager
def visiting(session: Session, name: str, holder: str | None) -> Iterator[None]:
    """Its address, its client's secret and the proxy to it may be known only to a session, so this opens one.

    The bridge does that, and starts the broker if none is running. Its answer is no matter: the login will say more.
    """
    if (agent := _importer(session, name, holder)) is None:
        yield
        return
    options = ["--home", str(session.home.path), "--as", agent, "--server", name]
    command = [sys.executable, "-P", "-m", "substrate", "stdio", *options]
    with Popen(command, bufsize=0, stdin=PIPE, stdout=PIPE, stderr=DEVNULL) as bridge:
        assert bridge.stdin and bridge.stdout
        try:
            with suppress(BrokenPipeError):
                request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": _HELLO}
                bridge.stdin.write(strictjson.dump(request) + b"\n")
            bridge.stdout.readline()
            yield
        finally:
            bridge.terminate()


def _importer(session: Session, name: str, holder: str | None) -> str | None:
    """An agent whose sessions give this server their variables, if the command may act as one."""
    if session.url or os.environ.get("SUBSTRATE_URL"):
        return None
    try:
        entries = load_config(config_path(session.home, running=True)).sections.get(SECTION) or {}
    except SubstrateError:  # the broker may be running on an earlier config
        return None
    entry = next((entry for spelt, entry in entries.items() if fit_name(spelt) == name), None)
    agents = entry.imported_for if entry and entry.url and takes_workspace(entry) else ()
    return next((one for one in agents if holder in (None, one) and session.home.key_path(one).exists()), None)


_Provider = Annotated[str, argument("PROVIDER", "An MCP server with a url.")]
_For = Annotated[str | None, option("--for NAME", "As an operator, on this agent's behalf.")]
_Shared = Annotated[bool, option("--shared", "The login that all agents share, whoever you act as.")]


def login(
    session: Session,
    provider: _Provider,
    scope: Annotated[list[str] | None, option("--scope SCOPE", "Ask for this too.")] = None,
    no_browser: Annotated[bool, option("--no-browser", "Only print the address to open.")] = False,
    for_: _For = None,
    shared: _Shared = False,
) -> Answer:
    """Log in to an MCP server with OAuth: for all agents, or with --as for one."""
    with ExitStack() as stack:
        stack.enter_context(visiting(session, fit_name(provider), for_ or (None if shared else session.agent)))
        family, agent = _whose(session, for_, shared)
        whom = {"provider": fit_name(provider), "agent": agent}
        free = stack.enter_context(Listener())
        started = session.ask(f"{family}.login_start", **whom, port=free.port, scopes=scope)
        listener = _listen(Url.parse(started["redirect_uri"]), free, stack)
        address = f"Open this address to log in:\n\n  {started['url']}\n"
        session.show(Remark(address) if session.json else address)
        remark("If the browser ends on a page that does not load, paste that page's address here.")
        if not no_browser:
            threading.Thread(target=open_in_browser, args=[started["url"]], daemon=True).start()
        state = parse_qs(urlsplit(started["url"]).query)["state"][-1]
        query = wait_for_redirect(listener, state, started["expires_in"])
        done = session.ask(f"{family}.login_finish", **whom, redirect=seal(query, started["public_key"]))
    return Answer(done, _logged_in(done), failed=done["state"] == "failed")


def logout(session: Session, provider: _Provider, for_: _For = None, shared: _Shared = False) -> Answer:
    """End the login that all agents share, or with --as one agent's."""
    with visiting(session, fit_name(provider), for_ or (None if shared else session.agent)):
        family, agent = _whose(session, for_, shared)
        done = session.ask(f"{family}.logout", provider=fit_name(provider), agent=agent)
    whose = f"login of {done['agent']}" if done["agent"] else "shared login"
    if not done["existed"]:
        return Answer(done, f"There was no {whose} to {done['provider']}.")
    fate = "revoked" if done["revoked"] else "deleted here, but their issuer did not confirm a revocation"
    return Answer(done, f"Ended the {whose} to {done['provider']}. Its tokens were {fate}.")


def _whose(session: Session, for_: str | None, shared: bool) -> tuple[str, str | None]:
    """Whose tools to call, and the agent to name to them. Whoever says who they are means their own login."""
    if for_ is not None and shared:
        raise typer.BadParameter("Give --for or --shared, not both.")
    if for_ is not None or shared or not (session.agent or session.key or os.environ.get("SUBSTRATE_TOKEN")):
        return "admin", for_
    if (agent := session.agent) and not session.key and not session.home.key_path(agent).exists():
        # Refusals say `--as` to every agent, also to one that has only a token.
        session.agent = None
        if session.client.info().agent != agent:
            return "admin", agent
    return "substrate", None


def _listen(redirect: Url, free: Listener, stack: ExitStack) -> Listener | None:
    origin = redirect.origin
    if origin.scheme != "http" or not origin.is_loopback:
        return None
    try:
        host = "127.0.0.1" if origin.host == "localhost" else origin.host
        return free if origin.port == free.port else stack.enter_context(Listener(host, origin.port))
    except OSError as error:
        remark(f"Cannot listen on {origin.authority} ({error.strerror}), so you will have to paste the address.")
        return None


def _logged_in(done: JsonObject) -> Iterator[View]:
    name = done["provider"]
    yield f"Logged in to {name} for {done['agent'] or 'every agent that may use it'}."
    if done["state"] == "ready":
        yield f"It is ready, with {plural(done['tools'], 'tool')}."
    else:
        yield done["cause"] or f"But {name} is not ready. An operator can see why with `substrate status`."
    if not done["renewable"]:
        yield Remark(f"{done['issuer']} gave no refresh token, so this login lasts only until its token expires.")
