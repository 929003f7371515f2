"""`substrate demo`: a `story` in chapters, played on a `stage` with a real broker, and printed by the `narrator`.

With `--console`, a `shop` runs on that stage instead. Both cross `bridges`, and use the `props`.
"""

from typing import Annotated

import typer

from substrate.cli.options import Commands, option

app = Commands()


@app.command()
def demo(
    console: Annotated[
        bool, option("--console", "Leave a busy broker running until Ctrl-C, and log in to its web console.")
    ] = False,
    browser: Annotated[bool, typer.Option(help="Open the console's link, where there is a desktop.")] = True,
) -> None:
    """Watch a real broker at work. It runs in a throw-away folder and leaves nothing behind.

    With --console, a small shop's agents keep calling for about an hour. A2A and DIDComm take part if their extras are
    installed.
    """
    from substrate.cli.demo import shop, story

    if console:
        shop.show(browser=browser)
    else:
        story.tell()
