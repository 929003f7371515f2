"""`substrate stdio`: its options. Where the home's socket will do, `substrate.doors.relay` has run instead."""

import os
from contextlib import closing
from functools import partial
from typing import Annotated
from urllib.parse import quote

from substrate.adapter import Reason, SubstrateError
from substrate.cli.options import option
from substrate.cli.session import Session
from substrate.client.doors import check_url
from substrate.client.target import Credential, Target
from substrate.doors.relay.pump import run_relay
from substrate_adapters.mcp.bridge.client import DoorClient
from substrate_adapters.mcp.bridge.connection import OverHttp


def stdio(
    session: Session,
    server: Annotated[str | None, option("PROVIDER", "Only this server, with its tools' own names.")] = None,
    search: Annotated[bool, option("--search", "List two tools, which find and call the rest.")] = False,
) -> None:
    """Be the MCP server of a client that only launches commands. Needs --as NAME.

    Here --url may also be the broker's HTTP address.
    """
    # Other commands fall back to the operator, whose rights no model should get by an omission.
    if not session.has_identity:
        raise SubstrateError(Reason.BAD_USAGE, "Say which agent the client acts as: --as NAME, or SUBSTRATE_TOKEN.")
    if server is not None and (search or not server):
        raise SubstrateError(Reason.BAD_USAGE, "Give either --server with a provider's name, or --search.")
    target = Target(session.home, session.url or os.environ.get("SUBSTRATE_URL"), session.ca, None)
    credential = partial(Credential.choose, session.agent, session.key, None, session.home)
    check_url(target)
    credential()
    path = f"/{quote(server, safe='')}" if server else "?tools=search" if search else ""
    with closing(OverHttp(DoorClient(target, credential, path))) as connector:
        run_relay(connector, server)
