"""`substrate console`."""

import os
import sys
import webbrowser
from typing import Annotated

import typer

from substrate.base.errors import Reason, SubstrateError
from substrate.cli.options import with_session
from substrate.cli.output import print_json, remark, say
from substrate.cli.session import Session

app = typer.Typer()


@app.command()
@with_session
def console(
    session: Session, browser: Annotated[bool, typer.Option(help="Open the link, where there is a desktop.")] = True
) -> None:
    """Print a link that logs you in to the web console, and open it. It works once, within two minutes."""
    url = session.ask("substrate.console_link")["url"]
    if "#link=" not in url:
        raise SubstrateError(Reason.CONFLICT, "The connection broke before the link arrived. Run this again.")
    if session.json:
        return print_json({"url": url})
    say(url)
    if not (browser and open_in_browser(url)):
        remark("Open this link within two minutes. It works once.")
    return None


def open_in_browser(url: str) -> bool:
    """Without a desktop, `webbrowser` would start one that takes over the terminal and cannot run the page."""
    has_desktop = sys.platform == "darwin" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
    return has_desktop and webbrowser.open(url)
