"""`substrate demo --console`: the shop, left running."""

import itertools
import shlex
import shutil
import time
from contextlib import suppress

import httpx2

from substrate.base.errors import SubstrateError
from substrate.base.names import OPERATOR
from substrate.cli.demo.bridges import missing_extras
from substrate.cli.demo.narrator import heading, outcome, prose, verbatim
from substrate.cli.demo.shop import Shop
from substrate.cli.demo.stage import SCRIPTS, Stage, expect, open_stage
from substrate.cli.output import open_in_browser

_PAUSE = 1.5
_ERRANDS = 2400
"""An hour's worth, so that a forgotten demo does not fill the disk."""


def show(*, browser: bool) -> None:
    with open_stage() as stage:
        heading("A small shop's agents get to work")
        shop = Shop(stage)
        for scene in shop.scenes():
            outcome("ready", scene())
        if advice := missing_extras():
            prose(advice)
        _invite(stage, browser)
        for errand in itertools.islice(shop.errands(), _ERRANDS):
            _pause(stage)
            with suppress(SubstrateError, httpx2.HTTPError):  # the visitor may have revoked its agent
                errand()
        prose("The agents have stopped calling. The console stays open.")
        while True:
            _pause(stage)


def _invite(stage: Stage, browser: bool) -> None:
    url = stage.client(OPERATOR).call("substrate.console_link").value["url"]
    command = "substrate" if shutil.which("substrate") else str(SCRIPTS / "substrate")
    heading("Open the console")
    verbatim(url)
    prose("The link works once, within two minutes. For another:")
    verbatim(shlex.join([command, "console", "--home", str(stage.home.path)]))
    prose("Ctrl-C stops the broker and deletes its folder.")
    if browser:
        open_in_browser(url)


def _pause(stage: Stage) -> None:
    time.sleep(_PAUSE)
    expect(stage.is_running, "its broker has stopped.")
